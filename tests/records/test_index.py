"""The index follows the files, whatever happens to either."""

import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crystal_host import Caller, Deadline, Host
from crystal_records import Vault
from crystal_records.storage.folder.store import Store
from support import Sandbox, eventually, write

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot remove an open file")

NOTHING = "No matching memory found."


@pytest.fixture
def vault(box):
    box.configure(settings={"vault": {"path": "notes"}})
    return box.home / "notes"


def record(word, key=None):
    return f"---\nid: {key or word}\nkind: note\nnamespace: default\ntitle: T\n---\n{word} [[a]]\n"


def finds(box, word):
    return not box.ok("search_memory", query=word).startswith(NOTHING)


def contents(store):
    queries = [
        "SELECT path, issue, checksum FROM files",
        "SELECT * FROM tallies WHERE amount",
        "SELECT path, id, duplicate, current, weights FROM records LEFT JOIN files USING (n)",
        "SELECT path, title, fields, content FROM texts LEFT JOIN files USING (n)",
        "SELECT path, terms FROM search LEFT JOIN files ON n = search.rowid JOIN texts USING (n)",
        "SELECT path, target FROM links LEFT JOIN files USING (n)",
    ]
    return [sorted(store.database.rows(query), key=repr) for query in queries]


def equals_a_rebuild(home):
    with (
        tempfile.TemporaryDirectory() as cache,
        closing(Store(home / "notes", Path(cache))) as rebuilt,
        closing(Store(home / "notes", home / "cache" / "vault")) as live,
    ):
        rebuilt.catch_up(Deadline())
        return contents(live) == contents(rebuilt)


def other_version(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("DELETE FROM records; PRAGMA user_version = 99")


DAMAGE = {
    "garbage": lambda path: path.write_bytes(b"garbage " * 20_000),
    "emptied": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, 5000),
    "deleted": Path.unlink,
    "folder-deleted": lambda path: shutil.rmtree(path.parent),
    "other-version": other_version,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_rebuilt(box, vault, damage):
    write(vault / "default/note/a.md", record("otter"))
    assert finds(box, "otter")
    box.close()
    DAMAGE[damage](max(box.home.glob("cache/vault/*/text/*/*.db")))
    assert finds(box, "otter")


@posix
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_server_outlives_damage_to_its_index(box, vault, damage):
    write(vault / "default/note/a.md", record("otter"))
    box.host.serve()
    assert finds(box, "otter")
    path = max(box.home.glob("cache/vault/*/text/*/*.db"))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    DAMAGE[damage](path)
    assert "otter" in box.run("vault", "search", "otter").stdout
    assert finds(box, "otter")
    box.ok("save_context", agent="a", title="T", content="heron")
    assert finds(box, "heron")


def test_what_a_server_has_only_queued_is_found_by_another_at_once(box, vault, monkeypatch):
    def deaf(root, stop, is_there):
        yield None
        stop.wait()

    monkeypatch.setattr("crystal_records.storage.folder.store._changes", deaf)
    write(vault / "default/note/a.md", record("otter"))
    with closing(Host(box.home, box.workspace)) as other:
        stores = [Vault(host.context("vault")).store for host in (box.host, other)]
        for store in stores:
            store.watch()
        eventually(lambda: all(store.is_fresh for store in stores))
        box.ok("save_context", agent="a", title="T", content="heron")
        assert len(stores[1].database.rows("SELECT path FROM queued")) == 1
        assert "heron" in other.call("read_latest_context", {}, Caller()).text
        assert stores[1].database.rows("SELECT path FROM queued") == []


def test_the_first_answer_waits_for_the_whole_index(box, vault):
    for n in range(600):
        write(vault / f"default/note/{n:03}.md", record(f"word{n}"))
    box.host.serve()
    assert finds(box, "word0")


def test_an_index_replaced_in_the_middle_of_a_call_is_not_taken_for_empty(box, vault):
    write(vault / "default/note/a.md", record("otter"))
    source = '''
        from crystal_host import Context
        from crystal_records import Settings, Vault, Where, open_store

        def count_twice(call: Context) -> str:
            """Count around a replacement of the index."""
            vault = Vault(call)
            before = vault.count(Where("default"))
            vault.store.database.replace()
            return f"{before} {vault.count(Where('default'))}"
    '''
    box.add_set("vault", source, tools={"count_twice": {}})
    assert box.ok("count_twice") == "1 1"


@pytest.mark.parametrize("line", ['x: "\\ud800"', "importance: " + "9" * 30, "created: 0001-01-01"])
def test_one_odd_file_does_not_stop_the_index(box, vault, line):
    write(vault / "default/note/a.md", record("otter"))
    write(vault / "default/note/b.md", record("heron").replace("title", f"{line}\ntitle"))
    assert finds(box, "otter")


@pytest.mark.parametrize("polling", [False, True], ids=["watching", "polling"])
def test_a_server_follows_outside_changes(box, vault, monkeypatch, polling):
    if polling:
        monkeypatch.setitem(sys.modules, "watchfiles", None)
    box.host.serve()
    assert not finds(box, "otter")
    notes = vault / "default/note"

    def shows(word, gone):
        eventually(lambda: finds(box, word) and not finds(box, gone))

    write(notes / "a.md", record("otter"))
    shows("otter", "heron")
    write(notes / "a.md", record("heron"))
    shows("heron", "otter")
    notes.rename(vault / "away")
    eventually(lambda: not finds(box, "heron"))
    (vault / "away").rename(notes)
    shows("heron", "otter")
    write(notes / "b.md", record("stoat"))
    (notes / "a.md").unlink()
    shows("stoat", "heron")
    notes.rename(box.root / "outside")
    write(notes, "now a file")
    eventually(lambda: not finds(box, "stoat"))
    for word, remove in [("vole", shutil.rmtree), ("wren", lambda p: p.rename(box.root / "old"))]:
        remove(vault)
        write(notes / "a.md", record(word))
        shows(word, "stoat")
        write(notes / "a.md", record("stoat"))
        shows("stoat", word)


def test_a_folder_that_becomes_a_link_leaves_the_index(box, vault):
    write(vault / "default/note/a.md", record("otter"))
    assert finds(box, "otter")
    (vault / "default").rename(box.root / "outside")
    (vault / "default").symlink_to(box.root / "outside")
    assert not finds(box, "otter")


def test_edits_are_seen_in_a_folder_that_links_lead_to(box, vault):
    path = write(vault / "default/note/a.md", record("otter"))
    for name in "abcxyz":
        (vault / name).symlink_to(path.parent)
    box.host.serve()
    for word in ("heron", "stoat", "vole"):
        write(path, record(word))
        eventually(lambda word=word: finds(box, word))
    eventually(lambda: equals_a_rebuild(box.home))


def test_a_file_saved_while_it_is_being_read_gets_the_time_of_that_save(box, vault, monkeypatch):
    path = write(vault / "default/note/a.md", record("otter"))
    os.utime(path, (0, 0))

    def open_after_a_save(name, mode):
        write(path, record("heron"))
        return open(name, mode)

    with monkeypatch.context() as patch:
        patch.setattr("crystal_records.storage.folder.disk.open", open_after_a_save, raising=False)
        assert finds(box, "heron")
    assert equals_a_rebuild(box.home)


ACTIONS = [
    "save",
    "supersede",
    "update",
    "forget",
    "restore",
    "write",
    "copy",
    "break",
    "delete",
    "move",
]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 3)), min_size=4, max_size=15))
def test_the_index_equals_a_rebuild_after_any_calls_and_edits(steps):
    with tempfile.TemporaryDirectory() as root, closing(Sandbox(Path(root))) as box:
        box.configure(settings={"vault": {"path": "notes"}})
        notes, ids = box.home / "notes/default/note", ["word0"]
        write(notes / "first.md", record("word0"))
        for step, (action, n) in enumerate(steps):
            key, files = ids[n % len(ids)], sorted(notes.glob("*.md"))
            file = files[n % len(files)] if files else write(notes / "a.md", record("word0"))
            note = {"agent": "a", "kind": "note", "title": "T", "content": f"word{step}"}
            match action:
                case "save":
                    ids.append(box.ok("save_memory", **note).split()[-1])
                case "supersede":
                    box.call("save_memory", **note, supersedes=[key])
                case "update":
                    box.call("update_memory", id=key, content=f"word{step}")
                case "forget" | "restore":
                    box.call(f"{action}_record", id=key)
                case "write":
                    write(file, record(f"word{step}", key))
                case "copy":
                    write(notes / f"copy{step}.md", file.read_bytes())
                case "break":
                    write(file, "---\n[\n---\n")
                case "delete":
                    file.unlink()
                case "move":
                    file.rename(notes / f"moved{step}.md")
        box.ok("list_issues")
        assert equals_a_rebuild(box.home)
