"""Private and personal text stays on its machine, and no machine loses any by that."""

import re

import pytest

from crystal_host import HostError
from support import write
from syncing import everything_in, git, hook, names_at_tip, posix, settle, tip_of


def save_private(side, *content, **more):
    key = side.save(*content, **more)
    side.ok("update_memory", id=key, visibility="private")
    return key


def both(a, b):
    return "\n".join(side.sync() for side in (a, b, a, b))


def test_private_and_user_wide_records_go_only_to_the_remote_that_was_told(box, shared, remote):
    a, b, _ = shared
    save_private(a, "aardvark", title="Aardvark")
    a.ok("remember", title="Buffalo", content="I like buffalo", is_global=True)
    write(
        a.vault / "default/note/broken.md", "---\nagent-written: true\nvisibility: private\ncamel"
    )
    assert "Kept 3 private or personal" in a.run("vault", "sync").stdout
    assert not re.search(b"aardvark|buffalo|camel", everything_in(remote))
    (a.vault / "default/note/broken.md").unlink()
    a.run("vault", "sync", "--personal")
    save_private(a, "dingo")
    settle(a, b)
    assert "dingo" in tip_of(remote)

    git(box.root, "init", "-q", "--bare", "team.git")
    git(a.vault, "remote", "set-url", "origin", box.root / "team.git")
    a.run("vault", "sync")
    assert len(names_at_tip(box.root / "team.git")) == 1
    assert not re.search(b"aardvark|buffalo|dingo", everything_in(box.root / "team.git"))


def test_switching_personal_off_takes_them_off_the_remote_and_off_no_machine(shared, remote):
    a, b, _ = shared
    for _ in range(3):
        save_private(a, "aardvark")
    a.ok("remember", title="Buffalo", content="I like buffalo", is_global=True)
    a.sync(personal=True)
    b.sync()
    before = a.files()
    a.run("vault", "sync", "--no-personal")
    both(a, b)
    assert len(names_at_tip(remote)) == 1 and a.files() == b.files() == before


@pytest.mark.parametrize("shared_again_on", ["a", "b"])
def test_a_record_made_private_is_hidden_elsewhere_until_it_is_shared_again(
    shared, remote, shared_again_on
):
    a, b, _ = shared
    keys = [a.save("aardvark", title="Aardvark") for _ in range(3)]
    settle(a, b)
    for key in keys:
        a.ok("update_memory", id=key, visibility="private")
    a.ok("update_memory", id=keys[0], content="buffalo")
    assert "3 record(s) were made private" in both(a, b)
    assert "aardvark" not in tip_of(remote).lower() and b"buffalo" not in everything_in(remote)
    assert keys[0] not in b.ok("search_memory", query="aardvark")
    assert keys[0] in b.ok("search_memory", query="aardvark", include_private=True)
    b.sync(personal=True)
    assert len(names_at_tip(remote)) == 1

    first, second = (a, b) if shared_again_on == "a" else (b, a)
    key = keys[0] if first is a else keys[1]
    first.ok("update_memory", id=key, visibility="internal")
    assert "Conflict" not in both(first, second)
    assert a.records()[key].content == b.records()[key].content
    for side in (a, b):
        assert not side.records()[key].private and len(side.records()) == 4
        assert git(side.vault, "status", "--porcelain", "-uno") == ""


@pytest.mark.parametrize("edited", ["and pushed", "before", "after"])
def test_an_edit_on_another_machine_survives_a_withdrawal(shared, remote, edited):
    a, b, key = shared
    a.ok("update_memory", id=key, visibility="private")
    if edited == "after":
        both(a, b)
    b.ok("update_memory", id=key, content="aardvark")
    if edited == "and pushed":
        b.sync()
    both(a, b)
    assert names_at_tip(remote) == [] and b.records()[key].private
    a.ok("update_memory", id=key, visibility="internal")
    both(a, b)
    [edit] = [record for record in b.records().values() if record.content == "aardvark"]
    assert edit.private == (edited != "and pushed") == (b"aardvark" not in everything_in(remote))


def test_the_copies_of_a_private_record_leave_with_it(shared, remote):
    a, b, key = shared
    task = a.save("aardvark", kind="task")
    settle(a, b)
    for side, word in ((a, "aardvark one"), (b, "aardvark two")):
        side.ok("update_memory", id=key, content=word)
    b.ok("task-write", id=task, status="completed", force=True)
    settle(a, b)
    assert len(names_at_tip(remote)) == 4
    for file in (a.file(key), a.file(task)):
        write(file, file.read_bytes().replace(b"visibility: internal", b"visibility: Private"))
    both(a, b)
    assert names_at_tip(remote) == []
    assert [record.private for record in b.records().values()] == [True] * 4


def test_a_record_with_text_between_private_tags_stays_here(shared, remote):
    a, b, _ = shared
    key = a.save("Invoice monthly. <private>aardvark</private>")
    both(a, b)
    assert b"aardvark" not in everything_in(remote) and key in a.records()


def test_no_link_gives_away_a_private_title_and_the_links_here_stay_whole(shared, remote):
    a, b, key = shared
    secret = save_private(a, title="Aardvark", supersedes=[key])
    path = a.records()[secret].path
    links = f"[[{path[:-3]}|Aardvark]], [[Aardvark]] and [Aardvark](../../{path})"
    links += f' and [x](<../../{path}>) and [y](../../{path} "t")'
    linking = a.save(f"See {links}.")
    both(a, b)
    assert b.records()[key].superseded and "0 file(s) committed" in a.sync()
    b.ok("update_memory", id=linking, content=b.records()[linking].content + " More.")
    assert "Conflict" not in both(b, a)
    assert a.records()[linking].content == f"See {links}. More."
    assert b"aardvark" not in everything_in(remote).lower()
    a.ok("update_memory", id=secret, visibility="internal")
    settle(a, b)
    assert b.records()[linking].content == f"See {links}. More."


@posix
def test_what_a_failed_sync_committed_is_not_sent_once_it_is_private(shared, remote):
    a, b, old = shared
    key = a.save("aardvark")
    a.ok("update_memory", id=old, visibility="private")
    hook(a.vault / ".git", "pre-push", 'rm "$0"; exit 1')
    with pytest.raises(HostError, match="rejected"):
        a.sync()
    a.ok("update_memory", id=key, visibility="private")
    b.ok("update_memory", id=old, content="Edited")
    assert "Conflict" not in both(b, a) + b.sync()
    assert b"aardvark" not in everything_in(remote) and names_at_tip(remote) == []
    assert sorted(record.content for record in a.records().values()) == ["Edited", "aardvark"]


def commit_like_release_0_2(side):
    git(side.vault, "add", "--", *side.files())
    git(side.vault, "commit", "-qm", "Sync 1 vault file(s)")


@pytest.mark.parametrize("personal", [None, True])
def test_an_upgrade_loses_no_private_record_and_sends_no_unpushed_one(shared, remote, personal):
    a, b, _ = shared
    keys = [save_private(a, "aardvark") for _ in range(3)]
    commit_like_release_0_2(a)
    git(a.vault, "push", "-q")
    git(b.vault, "pull", "-q")
    save_private(a, "buffalo")
    a.ok("update_memory", id=keys[0], content="buffalo")
    commit_like_release_0_2(a)
    for side in (a, b):
        git(side.vault, "config", "--unset", "remote.origin.crystalChosen")
    assert "The remote has 3 of them" in a.run("vault", "sync").stdout
    b.sync(personal=personal)
    both(a, b)
    assert b"buffalo" not in everything_in(remote) and len(names_at_tip(remote)) == 4
    assert (len(a.records()), len(b.records())) == (5, 4)
    assert "Conflict" not in settle(a, b, personal=True)
    assert b.records()[keys[0]].content == "buffalo" and len(b.records()) == 5


@pytest.mark.parametrize("adopted_by", ["this release", "0.2"])
def test_adopted_personal_files_and_what_they_import_stay_here(machine, remote, adopted_by):
    a = machine()
    git(a.workspace, "init", "-q")
    slug = re.sub(r"[^A-Za-z0-9]", "-", str(a.workspace))
    write(a.user / ".claude/projects" / slug / "memory/mine.md", "aardvark memory")
    for name, text in {
        ".gitignore": "GEMINI.md\n",
        "CLAUDE.md": "Team rule\n\n@both.md\n\n## Style\n\nTabs",
        "AGENTS.md": "Agents rule",
        "both.md": "Common rule",
        "CLAUDE.local.md": "@one.md\n@both.md\n@AGENTS.md\n\n## Aardvark\n\naardvark local",
        "one.md": "aardvark imported\n\n@docs/two.md",
        "docs/two.md": "aardvark nested",
        "GEMINI.md": "aardvark ignored",
    }.items():
        write(a.workspace / name, text)
    a.host.trust.give()
    a.run("adopt")
    assert sum(b"aardvark" in data for data in a.files().values()) == 5
    if adopted_by == "0.2":
        for path, data in a.files().items():
            write(a.vault / path, re.sub(rb"adopted_personal.*\n", b"", data))
    else:
        next(a.home.rglob("adopted/*.json")).unlink()
    a.sync()
    assert b"aardvark" not in everything_in(remote).lower()
    assert all(text in tip_of(remote) for text in ("Team rule", "Agents rule", "Common rule"))
    a.sync(personal=True)
    assert names_at_tip(remote) == sorted(a.files())


@pytest.mark.parametrize(
    "lines", ["visibility: private\nvisibility: internal", "visibility: privat"]
)
def test_a_record_made_private_by_an_unsteady_hand_stays_here(machine, remote, lines):
    side = machine()
    side.save("Shared")
    file = side.file(side.save("aardvark"))
    write(file, file.read_text().replace("visibility: internal", lines))
    side.sync()
    assert b"aardvark" not in everything_in(remote)
