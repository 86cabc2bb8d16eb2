"""Hooks as a client runs them: the one at a session's start, and the quick ones."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.checkout import REPO
from benchmarks.corpus import sample
from benchmarks.wire import ours
from crystal_agents.hook_input import RESUMED_AFTER_SECONDS
from crystal_clients.launch import own_command
from crystal_records.sessions.state import Bookmark, Offered, Presence, State

EARLIER_SESSIONS = 10
SESSIONS, ROUNDS = 3000, 15
BARE = [sys.executable, "-c", "import json, sqlite3"]


def hook_run(home: Path, capture: bool) -> Callable[[], None]:
    """Each call starts a new Claude Code session. With `capture`, it is told of unfinished work."""
    settings = {"vault": {"semantic": False, "capture": {"enabled": capture}}}
    (home / "host.json").write_text(json.dumps({"settings": settings}))
    clients, workspace = home / "clients", (home / REPO).resolve()
    transcripts = clients / "projects" / re.sub("[^A-Za-z0-9]", "-", str(workspace))
    folders = dict.fromkeys(("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"), str(clients))
    command = ours(home, "hook", "session-start", "--client=claude-code")
    sessions = map("session-{}".format, count())
    expected = "Where work stopped" if capture else "Relevant Memories"

    def run() -> None:
        session = next(sessions)
        transcript = transcripts / f"{session}.jsonl"
        given = {"session_id": session, "transcript_path": str(transcript), "cwd": str(workspace)}
        done = subprocess.run(
            command, input=json.dumps(given).encode(), capture_output=True, env=os.environ | folders
        )
        # A hook never fails, and one that did nothing would look quick.
        if expected.encode() not in done.stdout:
            raise RuntimeError(f"The hook gave no whole briefing: {done.stderr.decode()}")

    for number in range(EARLIER_SESSIONS if capture else 0):
        _write_unfinished(transcripts / f"earlier-{number}.jsonl", workspace)
    run()
    return run


def _write_unfinished(transcript: Path, workspace: Path) -> None:
    edit = {"file_path": str(workspace / "host.py"), "new_string": "host = Reworked()"}
    messages = [
        ("user", f"Rework the host, as agreed in {transcript.stem}."),
        ("assistant", [{"type": "tool_use", "id": "1", "name": "Edit", "input": edit}]),
        ("user", [{"type": "tool_result", "tool_use_id": "1", "content": "Done."}]),
    ]
    now = datetime.now(UTC).isoformat()
    place = {"sessionId": transcript.stem, "cwd": str(workspace), "timestamp": now}
    lines = ({"type": kind, "message": {"content": content}, **place} for kind, content in messages)
    transcript.parent.mkdir(parents=True, exist_ok=True)
    transcript.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def process_timings(home: Path) -> Iterator[dict[str, Any]]:
    """Gemini CLI's hooks in turn with a bare Python, on the vault that `unasked.timings` leaves."""
    workspace = home / REPO
    cited = sorted(workspace.rglob("*.py"))[0]
    uncited = workspace / "notes.txt"
    uncited.touch()
    prompts = Path(__file__).with_name("prompts.txt").read_text(encoding="utf-8").splitlines()
    # These name words that the vault has, which takes longer than a prompt about something else.
    near = [f"{prompts[n]} {sample(n).keywords(3)}" for n in range(ROUNDS)]
    cases = {
        "Prompt, unrelated": [{"prompt": prompt} for prompt in prompts[:ROUNDS]],
        "Prompt, weak matches": [{"prompt": prompt} for prompt in near],
        "Prompt, matching": [{"prompt": f"fix {sample(n).title}"} for n in range(ROUNDS)],
        "File, not cited": [{"tool_input": {"file_path": str(uncited)}}] * ROUNDS,
        "File, cited": [{"tool_input": {"file_path": str(cited)}}] * ROUNDS,
    }
    sessions = iter(_captured_sessions(home))

    def run(fields: dict[str, Any]) -> tuple[float, str]:
        event = "session-start" if "prompt" in fields else "file-touch"
        command = [*own_command(), "hook", event, "--client", "gemini", "--home", str(home)]
        place = {"hook_event_name": "BeforeAgent", "cwd": str(workspace)}
        return cpu_ms(command, json.dumps(place | next(sessions) | fields))

    # The first hook of a session is the full host's, which leaves the snapshot.
    run({"prompt": "hello"})
    for name, inputs in cases.items():
        rounds = [(*run(fields), cpu_ms(BARE, "")[0]) for fields in inputs]
        times, replies, bare = zip(*rounds, strict=True)
        yield {
            "Hook": name,
            "Told": f"{sum(map(bool, replies))} of {len(replies)}",
            "Ours": median(times),
            "Slowest": max(times),
            "Bare": median(bare),
            "Ratio": median(ms / bare_ms for ms, _, bare_ms in rounds),
        }


def _captured_sessions(home: Path) -> list[dict[str, str]]:
    """Sessions as their last turn's hook left them. A quick hook reads no session's record."""
    state, transcripts, found = State(home), home / "transcripts", []
    transcripts.mkdir(exist_ok=True)
    thread = {"compactions": 0, "changed_files": [], "actions_since_save": 3, "turns": "x" * 2000}
    with state.transaction():
        for number in range(SESSIONS):
            session, transcript = f"{time.time_ns()}-{number}", transcripts / f"{number}.jsonl"
            transcript.touch()
            modified = transcript.stat().st_mtime
            state.keep(Bookmark(str(transcript), 0, modified, progress={"thread": thread}))
            state.note_presence("gemini", session, Presence(os.getpid()))
            found.append({"session_id": session, "transcript_path": str(transcript)})
    for given in found[:100]:
        state.note_activity(given["session_id"], RESUMED_AFTER_SECONDS)
        Offered(home, given["session_id"]).add_briefed(f"MEM-{number}" for number in range(20))
    return found


def cpu_ms(command: list[str], given: str) -> tuple[float, str]:
    """Unlike the time on the clock, this holds on a busy machine. It includes git's."""
    import resource  # Not on Windows.

    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=True)
    return 1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before), done.stdout
