"""The store on a machine where other processes are busy, suspended or flooding it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from crystal_host import Deadline
from crystal_records.storage.folder import database, indexer
from crystal_records.storage.folder.queries import SqliteIndex
from crystal_records.storage.folder.store import Store
from support import eventually, write

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")

WRITER = """
import sys
from crystal_host import Caller, Host

with Host() as host:
    host.call("list_contexts", {}, Caller())
    print(flush=True)
    sys.stdin.read()
    for number in range(25):
        note = {"agent": "a", "title": f"Note {number}", "content": "otter"}
        result = host.call("save_context", note, Caller())
        assert not result.is_error, result.text
"""

# Stops itself, as Ctrl-Z would, the first time that it calls the named function.
STOPPING = """
import pkgutil, signal, sys
from crystal_host import Caller, Host

owner, name = pkgutil.resolve_name(sys.argv[1]), sys.argv[2]
real = getattr(owner, name)

def stop_once(*arguments):
    setattr(owner, name, real)
    signal.raise_signal(signal.SIGSTOP)
    return real(*arguments)

setattr(owner, name, stop_once)
with Host() as host:
    host.call("list_contexts", {}, Caller())
    host.call("save_context", {"agent": "a", "title": "Late", "content": "badger"}, Caller())
    print(host.call("search_memory", {"query": "otter"}, Caller()).text)
"""

WATCHING = """
import sys
from pathlib import Path
from crystal_records.storage.folder.store import Store

store = Store(Path(sys.argv[1]), Path(sys.argv[2]))
store.watch()
sys.stdin.read()
"""


@pytest.fixture
def vault(box):
    box.configure(settings={"vault": {"path": "notes", "semantic": False}})
    return box.home / "notes"


@pytest.fixture
def store(vault, tmp_path):
    vault.mkdir(parents=True, exist_ok=True)
    store = Store(vault, tmp_path / "cache")
    yield store
    store.close()


@contextmanager
def running(box, program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=box.workspace, env=box.environment(), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def stopped_in(box, owner, function):
    with running(box, STOPPING, f"crystal_records.storage.folder.{owner}", function) as process:
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        yield process


def record(key, text, namespace="default"):
    return f"---\nid: {key}\nkind: note\nnamespace: {namespace}\ntitle: T\n---\n{text}\n"


def save(box, content):
    return box.ok("save_context", agent="a", title="Note", content=content).split()[-1]


def texts(store):
    return [text.strip() for (text,) in store.database.rows("SELECT content FROM texts")]


def test_eight_writers_on_busy_cores_are_never_refused(box, vault):
    with ExitStack() as stack:
        writers = [stack.enter_context(running(box, WRITER)) for _ in range(8)]
        for writer in writers:
            writer.stdout.readline()
        for _ in range(min(os.cpu_count(), 8)):
            stack.enter_context(running(box, "while True: pass"))
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait(120) for writer in writers] == [0] * 8
    assert len(list(vault.glob("*/note/*.md"))) == 200


@posix
@pytest.mark.parametrize("place", [("indexer", "understand"), ("tables", "insert")])
def test_others_go_on_while_a_process_is_suspended_in_indexing(box, vault, place):
    earlier = save(box, "otter")
    write(vault / "default/note/hand.md", record("by-hand", "heron"))
    with stopped_in(box, *place) as process:
        later = save(box, "otter")
        found = box.ok("search_memory", query="otter")
        assert earlier in found
        assert later in found
        assert "by-hand" in box.ok("search_memory", query="heron")
        psutil.Process(process.pid).resume()
        assert later in process.stdout.read()
    assert "Late" in box.ok("search_memory", query="badger")


@posix
def test_a_suspended_writer_stops_no_reader_and_is_named_to_writers(box, vault):
    key = save(box, "otter")
    with stopped_in(box, "tables", "insert") as process:
        assert key in box.run("call", "search_memory", "query=otter").stdout
        refusal = box.error("save_context", agent="a", title="Blocked", content="heron")
        assert f"process {process.pid} " in refusal
        assert "suspended" in refusal


def test_a_file_that_changes_after_it_was_parsed_is_read_again(store, vault, monkeypatch):
    file = vault / "default/note/a.md"
    write(file, record("a", "old"))
    understand = indexer.understand

    def edited_meanwhile(*arguments):
        monkeypatch.setattr(indexer, "understand", understand)
        write(file, record("a", "newer"))
        return understand(*arguments)

    monkeypatch.setattr(indexer, "understand", edited_meanwhile)
    store.catch_up(Deadline())
    assert texts(store) == ["newer"]


@posix
def test_edits_that_overflow_the_watcher_are_found(box, store, vault, tmp_path):
    write(vault / "default/note/a.md", record("a", "old"))
    with running(box, WATCHING, vault, tmp_path / "cache") as process:
        eventually(lambda: texts(store) == ["old"])
        psutil.Process(process.pid).suspend()
        # Linux queues 16,384 events, and each of these makes two or more.
        for number in range(9000):
            (vault / f"{number % 300}.txt").write_text("edit")
        write(vault / "other/note/b.md", record("b", "lost", "other"))
        psutil.Process(process.pid).resume()
        eventually(lambda: "lost" in texts(store))
        write(vault / "other/note/b.md", record("b", "watched", "other"))
        eventually(lambda: "watched" in texts(store))


def test_index_notes_list_the_namespaces_once_for_all_folders(store, vault, monkeypatch):
    names = [f"n{number}" for number in range(20)]
    for name in names:
        write(vault / name / "note/a.md", record(name, "text", name))
    listings, namespaces = [], SqliteIndex.namespaces
    monkeypatch.setattr(SqliteIndex, "namespaces", lambda i: listings.append(i) or namespaces(i))
    store.notes_are_stale(names)
    store.write_notes()
    assert len(listings) == 1
    assert all(f"# {name}\n" in (vault / name / f"{name}.md").read_text() for name in names)


def test_an_index_note_that_missed_its_turn_is_written_later(store, vault):
    write(vault / "default/note/a.md", record("a", "text"))
    store.notes_are_stale(["default"])
    with store.disk.lock(Deadline()):
        store.write_notes(0.1)
    assert not (vault / "default/default.md").exists()
    store.write_notes()
    assert (vault / "default/default.md").exists()


@pytest.mark.parametrize("fault", ["is too old", "was built without FTS5"])
def test_an_sqlite_that_will_not_do_is_named(box, vault, monkeypatch, fault):
    if "old" in fault:
        monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    else:
        monkeypatch.setitem(database._EXTENSIONS, "FTS5", "CREATE VIRTUAL TABLE t USING absent")
    database.require_sqlite.cache_clear()
    write(vault / "default/note/a.md", record("a", "otter"))
    refusal = box.error("search_memory", query="otter")
    assert "needs SQLite 3.24 or later" in refusal
    assert fault in refusal
    assert "disk" not in refusal
