"""What a merge must keep: a machine's knowledge that a record is private or read, and indents."""

import pytest

from crystal_records.storage.folder.disk import OtherHomes
from support import write
from syncing import settle


def test_an_archive_from_another_machine_is_as_private_as_its_task(machine):
    a, b = machine(), machine()
    key = a.save("Zebra", kind="task")
    settle(a, b, personal=True)
    a.ok("update_memory", id=key, visibility="private")
    b.ok("task-write", id=key, status="completed", force=True)
    settle(a, b)
    for tool in ("search_memory", "recall", "agent-context"):
        assert "Completed Task" not in a.ok(tool, query="zebra")
    assert "Completed Task" in a.ok("search_memory", query="zebra", include_private=True)


@pytest.mark.parametrize("comes_back_by", ["edit", "restore"])
def test_a_forgotten_record_comes_back_private_and_read(machine, comes_back_by):
    a, b = machine(), machine()
    key = a.ok("create_handoff", to="you", summary="Go", context="On").split()[-1]
    settle(a, b, personal=True)
    a.ok("read_handoff", agent="you")
    a.ok("update_memory", id=key, visibility="private")
    a.ok("forget_record", id=key)
    if comes_back_by == "edit":
        b.ok("update_memory", id=key, title="Edited")
    else:
        settle(a, b)
        b.ok("restore_record", id=key)
    b.sync()
    settle(a, b)
    assert (b.records()[key].private, b.records()[key].pending) == (True, False)


@pytest.mark.parametrize("kind", ["note", "task"])
def test_an_indented_first_line_stays_indented(machine, kind):
    a, b = machine(), machine()
    key = a.save(kind=kind)
    settle(a, b)
    write(a.file(key), a.file(key).read_bytes().replace(b"\n---\n", b"\n---\n    code\n\n"))
    if kind == "task":
        b.ok("task-write", id=key, comment="Noted")
    else:
        b.ok("update_memory", id=key, title="Later")
    settle(a, b)
    assert b"\n---\n    code\n\nText" in b.file(key).read_bytes()


@pytest.mark.parametrize("forgetter_first", [True, False])
def test_a_stale_copy_does_not_outlive_a_record_forgotten_elsewhere(shared, forgetter_first):
    a, b, key = shared
    file, public = b.file(key), b.file(key).read_bytes()
    a.ok("update_memory", id=key, visibility="private")
    settle(a, b, personal=True)
    write(file.with_stem(f"{file.stem} (conflicted copy)"), public)
    a.ok("forget_record", id=key)
    settle(*((a, b) if forgetter_first else (b, a)))
    assert a.files() == {}
    assert public in [trashed.read_bytes() for trashed in b.vault.glob(".trash/**/*.md")]


def test_another_home_on_the_folder_is_told_that_sync_wrote(shared, tmp_path):
    a, b, _ = shared
    a.save()
    a.sync()
    other_home = OtherHomes(b.vault, tmp_path)
    before = other_home.marks()
    b.sync()
    assert other_home.marks() != before
