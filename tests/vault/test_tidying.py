"""`vault trash`, `forget`, `restore`, `namespaces`, `move` and `purge`."""

import json
import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crystal_records import Vault
from crystal_records.markdown.links import retargeted
from support import COMMAND, write
from vault.helpers import ALL_FEATURES, by_hand, configure, save


@pytest.fixture
def root(box):
    return configure(box, features=ALL_FEATURES, semantic=False)


def vault(box, *arguments, **more):
    return box.run("vault", *arguments, **more)


def file_of(root, record_id):
    [path] = root.rglob(f"*-{record_id[:8]}*.md")
    return path


def link(root, record_id):
    return file_of(root, record_id).relative_to(root).as_posix()[:-3]


def holding(box, needle):
    files = [path for top in (box.home, box.user) for path in top.rglob("*") if path.is_file()]
    return [p for p in files if needle in p.read_bytes().lower() or needle in bytes(p).lower()]


def task(box, title, **more):
    return re.match(r"Created \[(.+?)\]", box.ok("task-write", title=title, **more))[1]


def test_records_and_notes_are_forgotten_listed_and_restored(box, root):
    record = save(box, "Kiln")
    before = file_of(root, record).read_bytes()
    hand_written = "\ufeff# Tea\r\n\r\nGreen.".encode("utf-16-le")
    note = write(box.home / "data/tools/memory/notes/tea.md", hand_written)
    box.ok("memory_write", name="tea", title="Tea", body="Black.")
    vault(box, "forget", record, "global/tea")
    listed = json.loads(vault(box, "trash", "--json").stdout)
    assert [row["id"] for row in listed["records"]] == [record]
    assert [row["name"] for row in listed["notes"]] == ["tea", "tea"]
    vault(box, "restore", record, "global/tea")
    assert file_of(root, record).read_bytes() == before
    assert note.read_bytes() == b"# Tea\n\nBlack.\n"
    assert "now in the trash" in vault(box, "restore", listed["notes"][1]["id"]).stdout
    assert note.read_bytes() == hand_written
    assert "not found" in vault(box, "forget", "global/../x", check=False).stderr


def test_a_namespace_merges_into_another_with_its_links(box, root):
    old = save(box, "Old", namespace="a")
    new = save(box, "New", namespace="a", supersedes=[old])
    wrong = save(box, "Wrong", namespace="a", supersedes=[new])
    box.ok("forget_record", id=wrong)
    save(box, "There", namespace="b")
    box.ok("update_companion", namespace="a", threads="Glaze")
    page = "[[{0}#Top|it]]  and [it]({0}.md)\r\n`[[{1}]]`\r\n```\r\n[[{1}]]\r\n```\r\n[[{2}]]"
    was, name = link(root, old), file_of(root, old).stem
    mine = write(root / "mine.md", page.format(was, was, name).encode("utf-16"))
    vault(box, "move", "--from", "a", "--to", "b")
    assert json.loads(vault(box, "namespaces", "--json").stdout) == [
        {"namespace": "b", "records": 3}
    ]
    assert mine.read_bytes() == page.format(link(root, old), was, name).encode("utf-16")
    assert f"[[{link(root, new)}]]" in file_of(root, old).read_text()
    assert f"[[{link(root, old)}]]" in file_of(root, new).read_text()
    assert "Glaze" in box.ok("get_companion", namespace="b")
    vault(box, "restore", wrong)
    assert link(root, wrong).startswith("b/")
    assert f"Superseded by [[{link(root, wrong)}|" in file_of(root, new).read_text()


def test_a_moved_file_whose_name_is_taken_keeps_its_links_and_bytes(box, root):
    by_hand(root, "x", "# mine\n", "  See [[../../plan]].")
    other = write(root / "b/note/x.md", "---\nid: y\nkind: note\nnamespace: b\n---\nOther\n")
    plan = write(root / "plan.md", "[[default/note/x]]")
    vault(box, "move", "x", "--to", "b")
    assert (root / "b/note/x-2.md").read_text() == (
        "---\nid: x\nkind: note\nnamespace: b\nrevision: 2\n# mine\n---\n  See [[plan]].\n"
    )
    assert plan.read_text() == "[[b/note/x-2]]"
    assert other.read_text().endswith("Other\n")


def test_tasks_move_with_their_ties_and_codes_cannot_clash(box, root):
    parent = task(box, "Parent", code="T-1", description="Text", repo="one")
    child = task(box, "Child", parent_id=parent, repo="one")
    box.ok("task-write", code=child, status="completed", comment="Done", force=True, repo="one")
    task(box, "Rival", code="t-1", description="Text", repo="two")
    clash = vault(box, "move", "--from", "project/one", "--to", "project/two", check=False)
    assert "would have the code" in clash.stderr
    assert len(list(root.glob("project-one/*/*.md"))) == 3
    alone = vault(box, "move", child, "--to", "project/three", check=False)
    parent_id = alone.stderr.split("Name them too: ")[1].strip()
    assert "Moved 3" in vault(box, "move", child, parent_id, "--to", "project/three").stdout
    assert "Child" in box.ok("task-read", code="T-1", repo="three")


@pytest.mark.anyio
async def test_a_purge_leaves_no_byte_and_closes_the_chain(box, root):
    first = save(box, "First")
    middle = save(box, "Zyzzyva plan", "The quokka is hidden. " * 500, supersedes=[first])
    last = save(box, "Last", supersedes=[middle])
    alone = save(box, "Zyzzyva alone", namespace="other")
    for body in ("quokka one", "quokka two"):
        box.ok("memory_write", name="pet", title="Pet", body=body)
    box.close()
    [cache] = (box.home / "cache/vault").iterdir()
    write(cache / "text/v1/1.db", "an earlier release's quokka")
    write(root / ".agent-mem-vault/undone/1/default/note/x.md", file_of(root, middle).read_bytes())
    async with box.connect() as running:
        await running.call_tool("search_memory", {"query": "hidden"})
        assert "--yes" in vault(box, "purge", middle, check=False).stderr
        assert any(".db" in path.name for path in holding(box, b"zyzzyva"))
        done = vault(box, "purge", middle, alone, "global/pet", "--yes")
        assert "Git history" in done.stdout
        assert holding(box, b"zyzzyva") == holding(box, b"quokka") == []
        assert not (await running.call_tool("read_record", {"id": last})).is_error
    assert f"Superseded by [[{link(root, last)}|Last]]" in file_of(root, first).read_text()
    assert f"Supersedes [[{link(root, first)}|First]]" in file_of(root, last).read_text()
    box.ok("forget_record", id=last)
    assert "superseded_by" not in file_of(root, first).read_text()


def test_purging_the_trash_erases_vectors_and_keeps_what_is_live(box, root):
    vectors = pytest.importorskip("crystal_records.storage.folder.vectors")
    kept, gone = save(box, "Kept"), save(box, "Zyzzyva")
    opened = Vault(box.host.context("vault"))
    stored = vectors.Vectors(opened.store.cache / "vectors" / "model")
    for record, text in ((kept, b"keptvector"), (gone, b"gonevector")):
        stored.add(opened.get(record).digest, vectors.np.frombuffer(text * 8, "<f2")[None])
    assert holding(box, b"gonevector")
    box.ok("forget_record", id=gone)
    for body in ("quokka", "cat"):
        box.ok("memory_write", name="pet", title="Pet", body=body)
    vault(box, "purge", "--all", "--yes")
    assert [holding(box, word) for word in (b"gonevector", b"zyzzyva", b"quokka")] == [[]] * 3
    assert holding(box, b"keptvector")
    stored.database.close()
    assert "cat" in box.ok("memory_read", name="pet")
    assert vault(box, "trash").stdout == "The trash is empty.\n"


def test_a_purged_task_takes_its_archive_along(box, root):
    code = task(box, "Zyzzyva")
    box.ok("task-write", code=code, status="completed", comment="Done", force=True)
    assert "Purged 2 record(s)" in vault(box, "purge", code, "--yes").stdout
    assert holding(box, b"zyzzyva") == []


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("answer", "is_kept"), [(b"\n", True), (b"y\n", False)])
def test_a_purge_asks_at_a_terminal(box, root, answer, is_kept):
    record = by_hand(root, "x")
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    subprocess.run([*COMMAND, "vault", "purge", "x"], stdin=terminal, timeout=120, check=False)
    os.close(keyboard)
    os.close(terminal)
    assert record.exists() == is_kept


def test_a_chain_that_spans_batches_is_moved_whole(box, root):
    for number in range(120):
        older = f'supersedes: ["[[default/note/n{number - 1}]]"]\n' if number else ""
        by_hand(root, f"n{number}", f'{older}superseded_by: "[[default/note/n{number + 1}]]"\n')
    assert "Moved 120" in vault(box, "move", "--from", "default", "--to", "b").stdout
    assert [path.name for path in root.glob("b/*/*") if "default/" in path.read_text()] == [
        "n119.md"  # Its successor never existed.
    ]


@given(st.text("[]()<>`~|#!: \r\n\\ab/.", max_size=60), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_retargeting_changes_only_the_link_that_it_is_asked_to(text, encoding):
    page = "[[old/x|X]]\n" + text
    changed = retargeted(page.encode(encoding), {"old/x": "new/x.md"}.get)
    assert changed == page.replace("old/x", "new/x").encode(encoding)
