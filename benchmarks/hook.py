"""The session-start hook as a client runs it, beside the floor's start."""

import json
import os
import re
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from benchmarks.checkout import REPO
from benchmarks.wire import ours

EARLIER_SESSIONS = 10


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
    edit = {"file_path": str(workspace / "host.py"), "old_string": "a", "new_string": "b"}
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
