"""Unplugged drives, cloud drives, several homes, and text that a person wrote."""

import hashlib
import json
import shutil

import pytest

from crystal_host import Caller, Host, Remote, atomic_write
from crystal_records import Vault
from support import eventually, write
from vault.helpers import by_hand, configure, hand, save

STRANGER = Caller(remote=Remote("guest", read_only=False, private=False))
SECRET = "api_key=Zq8kLm2Xv9Rt4Wp7"


@pytest.fixture(autouse=True)
def root(box):
    return configure(box, semantic=False)


def file_of(box, key):
    vault = Vault(box.host.context("vault"))
    return vault.root / vault.get(key).path


def conflicted_copy(path):
    return write(path.with_name(f"{path.stem} (conflicted copy).md"), path.read_bytes())


@pytest.mark.parametrize("serving", [False, True])
@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_a_missing_vault_is_an_error_until_it_is_back(box, root, serving, mount_point_stays):
    if serving:
        box.host.serve()
    key = save(box, content="otter")
    away = root.rename(box.root / "away")
    if mount_point_stays:
        root.mkdir()
    for tool, arguments in [
        ("recall", {"query": "otter"}),
        ("agent-context", {}),
        ("read_record", {"id": key}),
        ("remember", {"title": "New", "content": "Something new"}),
        ("save_context", {"agent": "a", "title": "New", "content": "New"}),
    ]:
        assert "is missing" in box.error(tool, **arguments)
    assert not list(root.glob("*"))
    shutil.rmtree(root, ignore_errors=True)
    away.rename(root)
    assert key in box.ok("recall", query="otter")


def test_a_clone_that_was_only_read_is_missed_once_its_last_record_goes(box, root):
    files = [by_hand(root, name) for name in ("first", "second")]
    box.ok("list_contexts")
    for file in files:
        away = file.rename(box.root / file.name)
        box.ok("list_contexts")
        away.rename(file)
    shutil.rmtree(root)
    assert "is missing" in box.error("list_contexts")


def test_a_write_to_a_drive_that_has_just_gone_leaves_its_mount_point_empty(root):
    root.mkdir(parents=True, exist_ok=True)
    with pytest.raises(FileNotFoundError):
        atomic_write(root / "default/default.md", b"Index", staging=root / "gone")
    assert not list(root.iterdir())


def test_doctor_and_the_hook_report_a_missing_vault_and_init_starts_anew(box, root):
    by_hand(root, "only-read")
    box.ok("list_contexts")
    shutil.rmtree(root)
    doctor = box.run("doctor", check=False)
    assert doctor.returncode == 1 and "vault init" in doctor.stdout
    assert "is missing" in box.run("hook", "session-start").stdout
    assert "with 0 record(s)" in box.run("vault", "init").stdout
    assert box.ok("list_contexts") == "No saved context yet."


def test_another_vault_in_its_place_is_refused_but_a_clone_is_not(box, root):
    key = save(box)
    [own] = (root / ".agent-mem-vault/identity").iterdir()
    own.rename(own.with_name("another"))
    assert "Another vault" in box.error("list_contexts")
    shutil.rmtree(root / ".agent-mem-vault")
    assert key in box.ok("list_contexts")


def test_a_variable_in_the_path_is_expanded_or_refused(box):
    configure(box, path="$HOME/notes")
    assert file_of(box, save(box)).is_relative_to(box.user / "notes")
    configure(box, path="${NOT_SET}/notes")
    assert "${NOT_SET}, which is not set" in box.error("list_contexts")
    by_hand(box.home / "${NOT_SET}/notes", "from-the-last-release")
    assert "from-the-last-release" in box.ok("list_contexts")


def test_an_older_copy_brings_back_no_text_and_serves_nothing_private(box):
    key = save(box, "Zebra", "old text")
    copy = conflicted_copy(file_of(box, key))
    box.ok("update_memory", id=key, content="new text", visibility="private")
    assert "new text" in box.ok("read_record", id=key)
    assert f"{copy.name}: duplicate id" in box.ok("list_issues")
    for tool in ("list_contexts", "list_issues", "agent-context"):
        assert "zebra" not in box.call(tool, STRANGER).text.lower()
    box.ok("forget_record", id=key)
    assert box.ok("list_contexts", include_private=True) == "No saved context yet."
    box.ok("restore_record", id=key)
    assert "new text" in box.ok("read_record", id=key)


def test_private_or_read_on_an_older_copy_counts_too(box):
    note, handoff = save(box, "Zebra"), hand(box)
    copies = []
    for key, old, new in [(note, "internal", "private"), (handoff, "read: false", "read: true")]:
        copies.append(copy := conflicted_copy(file_of(box, key)))
        copy.write_text(copy.read_text().replace(old, new))
        file_of(box, key).write_text(file_of(box, key).read_text().replace("sion: 1", "sion: 5"))
    assert box.call("read_record", STRANGER, id=note).text == "Memory not found."
    assert "Zebra" not in box.ok("recall", query="zebra").replace('"zebra"', "")
    assert box.ok("read_handoff", agent="codex") == "No pending handoff."
    assert "Remove it first" in box.error("reopen_handoff", id=handoff)
    for copy in copies:
        copy.unlink()
    assert "Zebra" in box.call("read_record", STRANGER, id=note).text
    assert "Sum" in box.ok("read_handoff", agent="codex")


def test_only_our_own_journal_is_undone_and_undoing_destroys_nothing(box, root):
    path = file_of(box, save(box))
    data, name = path.read_bytes(), path.relative_to(root).as_posix()
    journal = json.dumps(
        [{"path": name, "before": None, "after": hashlib.sha256(data).hexdigest()}]
    )
    for foreign in ("journal.json", "journal-0123456789abcdef.json"):
        write(root / ".agent-mem-vault" / foreign, journal)
    save(box)
    assert path.read_bytes() == data
    write(Vault(box.host.context("vault")).store.disk._journal, journal)
    save(box)
    [kept] = (root / ".agent-mem-vault/undone").rglob("*.md")
    assert kept.read_bytes() == data and not path.exists()


def test_of_two_homes_on_one_vault_only_one_gets_a_task_code(box):
    write(box.root / "second/host.json", (box.home / "host.json").read_bytes())
    save(box)
    box.close()
    with Host(box.root / "second", box.workspace) as second:
        for host in (box.host, second):
            host.serve()
            eventually(lambda host=host: Vault(host.context("vault")).store.is_fresh)
        for number in range(6):
            task = {"code": f"T-{number}", "title": "Task", "description": "Do it", "phase": "a"}
            first, other = (box.host, second)[:: 1 if number % 2 else -1]
            assert not first.call("task-write", task, Caller()).is_error
            assert "is taken" in other.call("task-write", task, Caller()).text


MINE = f"""    indented first line
My example: {SECRET}

```md
## Rationale
## History
```
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("kind", "ours", "tool", "given", "becomes"),
    [
        ("task", "## History\n\n- 2026-01-01T00:00:00Z a: Began", "task-write", "comment", ": {}"),
        ("decision", "## Rationale\n\nOld reason", "remember", "rationale", "\n\n{}"),
    ],
)
def test_only_the_comment_or_section_changes(box, root, newline, kind, ours, tool, given, becomes):
    block = "<!-- avm:related:start -->\n## Related\n- [[x]]\n<!-- avm:related:end -->"
    before, after = f"\n{MINE}\n", f"\n\n## Mine too\n\n{SECRET}  \n\n{block}\n\nA last word\n"
    text = f"---\nid: mine\nkind: {kind}\nnamespace: default\n---\n{before}{ours}{after}"
    path = write(root / f"default/{kind}/mine.md", text.replace("\n", newline))
    box.ok(tool, id="mine", **{given: "New, with password=Hn4Jd8Qw2Zx6Bv1K"})
    now = path.read_bytes().decode()
    assert "\n" not in now.replace(newline, "")
    body = now.replace(newline, "\n").split("---\n", 2)[2]
    assert body.startswith(before + ours[:12])
    assert body.endswith(becomes.format("New, with password=[REDACTED_SECRET]") + after)
    assert "Old reason" not in body


def test_fixing_a_typo_redacts_only_what_is_new(box, root):
    path = by_hand(root, "mine", f"tags: ['{SECRET}']\n", f"Teh plan\n{SECRET}")
    new = f"The plan\n{SECRET}\ntoken=Hn4Jd8Qw2Zx6Bv1K"
    box.ok("update_memory", id="mine", content=new, tags=[SECRET, "more"])
    assert path.read_text().count(SECRET) == 2 and "Hn4Jd8" not in path.read_text()


def test_a_copy_that_arrives_after_forgetting_brings_nothing_back(box):
    key = save(box, "Apple", "old text")
    path = file_of(box, key)
    old = path.read_bytes()
    box.ok("update_memory", id=key, content="new text", visibility="private")
    box.ok("forget_record", id=key)
    copy = write(path.with_name(f"{path.stem} (conflicted copy).md"), old)
    assert box.ok("list_contexts", include_private=True) == "No saved context yet."
    assert "a copy of a record that was forgotten" in box.ok("list_issues")
    box.ok("restore_record", id=key)
    assert "new text" in box.ok("read_record", id=key)
    box.close()  # Windows cannot erase an index that is open.
    box.run("vault", "purge", key, "--yes")
    assert not copy.exists()


def test_a_record_that_a_copy_made_private_is_restored_as_private(box):
    key = save(box, "Apple")
    copy = conflicted_copy(file_of(box, key))
    box.ok("update_memory", id=key, content="newer")
    copy.write_text(copy.read_text().replace("internal", "private"))
    for tool in ("forget_record", "restore_record"):
        box.ok(tool, id=key)
    assert box.call("read_record", STRANGER, id=key).text == "Memory not found."
    assert "an old copy of a record that stays" in box.run("vault", "trash").stdout
    box.close()
    assert "Purged 0 record(s)" in box.run("vault", "purge", "--all", "--yes").stdout
