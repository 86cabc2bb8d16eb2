"""Sessions in another program's database, and in files that are rewritten."""

import json
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from capture.agents import files_holding, listed, start_repository, turn_on
from capture.test_every_reader import ANSWER, ERROR, REQUEST, conversation, warnings
from capture.test_recordings import recording
from capture.writers import cline, crystal_code, cursor, opencode
from clients.steps import Signal
from crystal_agents import whole_sessions
from crystal_agents.whole_sessions import WholeReader
from crystal_history import keeping
from support import write

# In a process of its own, since SQLite shares its locks and its log's index within one.
USES_DATABASE = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript(sys.argv[2])
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def history_on(box, monkeypatch):
    turn_on(box, history=True)
    start_repository(box)
    monkeypatch.setattr(keeping, "start_indexer", lambda context: None)
    monkeypatch.setattr(whole_sessions, "CHANGING_RECORDS", 3)


def in_use(agent, script):
    """The client, which runs until its input is closed."""
    command = [sys.executable, "-c", USES_DATABASE, agent.path.parent, script]
    client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert client.stdout.readline()
    return client


def files_beside(agent):
    files = agent.path.parent.parent.iterdir()
    return {file.name: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def recent(box, name, minutes_ago=30):
    """A recording of OpenCode 1.19.5 or Cline 3.0.76, as if it had been made today."""
    text, milliseconds = recording(box, name), r"\b1\d{12}\b"
    shift = int(time.time() - 60 * minutes_ago) * 1000 - int(re.search(milliseconds, text)[0])
    return re.sub(milliseconds, lambda found: str(int(found[0]) + shift), text)


@pytest.mark.parametrize(("client", "ending"), [(opencode, "mid-turn"), (cline, "interrupted")])
def test_real_runs_of_which_one_was_stopped(box, client, ending):
    if client is opencode:
        with closing(sqlite3.connect(write(opencode.Writer(box).path.parent, ""))) as db:
            db.executescript(recent(box, "opencode.sql"))
    else:
        for name, age in (("answer", 30), ("ctrl-c", 20)):
            write(cline.Writer(box).asked("").path, recent(box, f"cline.{name}.json", age))
    answered, stopped = sorted(listed(), key=lambda session: session["title"])
    assert answered["title"] == "Add retries to the answer code."
    assert (answered["ending"], answered["changed_files"]) == ("answered", ["upload.py"])
    summary = box.command("sessions", "show", answered["code"])
    assert "FAILED test_timeout" in summary
    assert "The backoff is in." in summary
    assert (stopped["ending"], warnings(box)) == (ending, [])
    assert f"Had started: {Signal.command}" in box.ok("agent-context")


@pytest.mark.parametrize("state", ["closed", "open", "killed"])
def test_a_database_is_read_without_a_trace(box, state):
    agent = opencode.Writer(box).asked("Draft").says(ANSWER)
    script = f"UPDATE part SET data = replace(data, 'Draft', '{REQUEST}'); BEGIN IMMEDIATE"
    with in_use(agent, script) as client:
        if state != "open":
            client.kill() if state == "killed" else client.stdin.close()
            client.wait()
        before = files_beside(agent)
        assert REQUEST in conversation(box)
        assert files_beside(agent) == before


def test_a_locked_database_is_read_later(box, monkeypatch):
    monkeypatch.setattr(whole_sessions, "LOCK_SECONDS", 0)
    agent = cursor.Writer(box).asked(REQUEST)
    with in_use(agent, "BEGIN EXCLUSIVE"):
        assert listed() == []
    assert [session["title"] for session in listed()] == [REQUEST]


def test_a_damaged_database_is_reported(box):
    write(opencode.Writer(box).path.parent, "Not a database. " * 100)
    assert listed() == []
    assert "opencode.db" in str(warnings(box))


def test_only_the_session_that_changed_is_read(box, monkeypatch):
    first, _ = (opencode.Writer(box).asked(words) for words in (REQUEST, "Another"))
    elsewhere = opencode.Writer(box, folder=box.user).asked("Not of this project")
    assert len(listed()) == 2
    read, original = [], WholeReader._read_on

    def noted(reader, *rest):
        read.append(reader.source.session)
        return original(reader, *rest)

    monkeypatch.setattr(WholeReader, "_read_on", noted)
    first.says(ANSWER)
    elsewhere.says(ANSWER)
    assert len(listed()) == 2
    assert set(read) == {first.id}


@pytest.mark.parametrize("client", [opencode, cursor, cline, crystal_code])
def test_private_text_stays_so_long_after_it_was_read(box, client):
    agent = client.Writer(box).asked(f"{REQUEST} <private>for Ottoline Marsh</private>")
    for number in range(5):
        agent.says(f"Step {number}, with Ottoline in mind.")
        conversation(box)
    agent.fails("echo TOKEN=plumtree > .env", ERROR)
    whole = conversation(box)
    assert [whole.count(f"Step {number}") for number in range(5)] == [1] * 5
    assert set(files_holding(box, "Ottoline") + files_holding(box, "plumtree")) <= {agent.path}


def test_a_record_that_changes_counts_once(box):
    agent = opencode.Writer(box).asked(REQUEST)
    agent.calls("bash", {"command": "pytest -x"}, status="running")
    assert "Had started: pytest -x" in box.ok("agent-context")
    agent.fails("pytest -x", ERROR, again=True)
    agent.message("assistant", {"type": "text", "text": ANSWER[:9]}, time={})
    assert ANSWER[:9] not in conversation(box)
    agent.says(ANSWER, again=True)
    whole = conversation(box)
    assert [whole.count(words) for words in (REQUEST, ERROR, ANSWER[:9])] == [1, 1, 1]
    assert "Had started" not in box.ok("agent-context")


def test_a_session_that_is_cut_back_repeats_nothing(box):
    agent = cline.Writer(box).asked(REQUEST).says(ANSWER)
    kept = agent.messages
    agent.asked("Second").says("One").asked("Third").says("Two")
    conversation(box)
    agent.messages = kept
    agent.asked("Fourth").says("Three")
    whole = conversation(box)
    assert [whole.count(words) for words in (REQUEST, ANSWER, "Fourth")] == [1, 1, 1]
    assert box.command("sessions", "show", listed()[0]["code"]).count(ANSWER) == 1


def test_without_times_what_happens_twice_is_kept_twice(box):
    agent = crystal_code.Writer(box).asked(REQUEST)
    for count in (1, 2):
        agent.fails("pytest -x", ERROR)
        assert conversation(box).count(ERROR) == count
    agent.items = agent.items[:1]
    agent.says(ANSWER)
    assert conversation(box).count(REQUEST) == 1


def test_an_opencode_subagent_is_part_of_its_session(box):
    agent, helper = opencode.Writer(box).asked(REQUEST), opencode.Writer(box)
    agent.calls("task", {}, status="running")
    helper.parent, helper.now = agent.id, agent.now
    agent.now = helper.asked("Look around").writes("retry.py", "WAIT = 2").now
    report = "<task_result>I added a wait.</task_result>"
    agent.calls("task", {}, again=True, output=report, metadata={"sessionId": helper.id})
    [session] = listed()
    assert (session["title"], session["changed_files"]) == (REQUEST, ["retry.py"])
    assert "I added a wait." in conversation(box)


@pytest.mark.parametrize("has_table_of_heads", [True, False])
def test_cursors_login_is_never_selected(box, monkeypatch, has_table_of_heads):
    agent = cursor.Writer(box)
    agent.has_table_of_heads = has_table_of_heads
    agent.asked(REQUEST).says(ANSWER)
    connect, statements = sqlite3.connect, []

    def traced(name, *rest, **options):
        connection = connect(name, *rest, **options)
        if "state.vscdb" in str(name):
            connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    assert ANSWER in conversation(box)
    assert statements
    with closing(connect(agent.path.parent)) as db:
        for sql in statements:
            assert cursor.LOGIN not in str(db.execute(sql).fetchall())
            plan = str(db.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall())
            assert not re.search("SCAN (TABLE )?(ItemTable|cursorDiskKV)", plan)


def cursor_transcript(box, chat):
    project = re.sub("[^A-Za-z0-9]+", "-", str(box.workspace)).strip("-")
    call = {"type": "tool_use", "name": "Write", "input": {"path": "up.py", "contents": "N = 3"}}
    lines = [
        ("user", {"type": "text", "text": f"<user_query>\n{REQUEST}\n</user_query>"}),
        ("assistant", call),
        ("assistant", {"type": "text", "text": f"{ANSWER}\n\n[REDACTED]"}),
    ]
    records = [{"role": role, "message": {"content": [block]}} for role, block in lines]
    records.append({"type": "turn_ended", "status": "success"})
    folder = box.user / ".cursor" / "projects" / project / "agent-transcripts" / chat
    write(folder / f"{chat}.jsonl", "\n".join(map(json.dumps, records)))


def test_a_transcript_of_cursors_cli(box):
    cursor_transcript(box, "a-chat")
    [session] = listed()
    assert (session["title"], session["ending"]) == (REQUEST, "answered")
    assert (session["changed_files"], warnings(box)) == (["up.py"], [])
    assert ANSWER in conversation(box)


def test_a_chat_that_cursor_keeps_twice_is_read_once(box):
    cursor_transcript(box, cursor.Writer(box).asked(REQUEST).says(ANSWER).id)
    assert (conversation(box).count(ANSWER), warnings(box)) == (1, [])


@pytest.mark.parametrize("column", ["directory", "time_updated"])
def test_a_session_with_an_empty_column_costs_no_other(box, column):
    odd, _ = (opencode.Writer(box).asked(words) for words in ("Another", REQUEST))
    with closing(sqlite3.connect(odd.path.parent)) as db, db:
        db.execute(f"UPDATE session SET {column} = NULL WHERE id = ?", [odd.id])
    assert [session["title"] for session in listed()] == [REQUEST]
