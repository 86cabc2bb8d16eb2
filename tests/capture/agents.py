"""Agents that leave transcripts as the real clients do, and whose hooks run in this process."""

import json
import os
import re
import subprocess
import uuid
from datetime import UTC, datetime, timedelta
from itertools import chain

from click.testing import CliRunner

from crystal_host import Caller, ClientEvent, Deadline
from crystal_host.cli.root import root
from support import write


def turn_on(box, **capture):
    box.configure(settings={"vault": {"semantic": False, "capture": {"enabled": True, **capture}}})


def git(box, *arguments):
    identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com")
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=box.workspace, check=True, capture_output=True
    )
    return done.stdout.decode().strip()


def start_repository(box):
    git(box, "init", "-q", "-b", "main")
    git(box, "commit", "-q", "--allow-empty", "-m", f"Begin {box.workspace}")


def command(*arguments, exit_code=0):
    result = CliRunner().invoke(root, arguments, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def listed(*options):
    return json.loads(command("sessions", "list", "--json", *options))


def stopped(briefing):
    """The section "Where work stopped", or nothing."""
    return briefing.partition("== Where work stopped ==\n")[2].partition("\n\n")[0]


def files_holding(box, text):
    files = (path for path in box.home.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes() or text in path.name]


class Agent:
    client = ""

    def __init__(self, box, minutes_ago=5, folder=None):
        self.box, self.id, self.folder = box, str(uuid.uuid4()), folder or box.workspace
        self.now = datetime.now(UTC) - timedelta(minutes=minutes_ago)

    def append(self, **record):
        self.now += timedelta(seconds=1)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"timestamp": self.now.isoformat(), **record}) + "\n")
        return self

    def age_transcript(self):
        os.utime(self.path, (self.now.timestamp(),) * 2)

    def hook(self, name, **given):
        """What the handlers of the event tell the model."""
        host, caller = self.box.host, Caller(self.client, self.id, approval="client")
        event = ClientEvent(caller, 10_000, len, Deadline(60), transcript=self.path, **given)
        handlers = chain.from_iterable(host.plugins.each("crystal_client_events"))
        texts = [handler.handle(host, event) for handler in handlers if handler.event == name]
        return "\n\n".join(filter(None, texts))


class Claude(Agent):
    client = "claude-code"
    branch = "main"

    @property
    def path(self):
        slug = re.sub("[^A-Za-z0-9]", "-", str(self.folder))
        return self.box.user / ".claude" / "projects" / slug / f"{self.id}.jsonl"

    def _message(self, kind, content, **more):
        place = {"sessionId": self.id, "cwd": str(self.folder), "gitBranch": self.branch}
        return self.append(type=kind, message={"content": content}, **place, **more)

    def asked(self, words):
        return self._message("user", words)

    def says(self, words):
        return self._message("assistant", [{"type": "text", "text": words}])

    def calls(self, tool, **arguments):
        self.call_id = uuid.uuid4().hex
        call = {"type": "tool_use", "id": self.call_id, "name": tool, "input": arguments}
        return self._message("assistant", [call])

    def gets(self, output="", failed=False):
        result = {"type": "tool_result", "tool_use_id": self.call_id, "content": output}
        return self._message("user", [result | {"is_error": failed}])

    def edits(self, name):
        write(self.folder / name, line := uuid.uuid4().hex)
        return self.calls("Edit", file_path=str(self.folder / name), new_string=line).gets()

    def runs(self, line, error=None):
        self.calls("Bash", command=line)
        return self.gets(f"Exit code 1\n{error}", failed=True) if error else self.gets("fine")

    def plans(self, **steps):
        todos = [{"content": step, "status": status} for step, status in steps.items()]
        return self.calls("TodoWrite", todos=todos).gets()

    def hits_quota(self):
        return self._message("assistant", [], isApiErrorMessage=True, error="rate_limit")


class Gemini(Agent):
    client = "gemini"

    def __init__(self, box, minutes_ago=5):
        super().__init__(box, minutes_ago)
        project = box.user / ".gemini" / "tmp" / "workspace"
        write(project / ".project_root", str(self.folder))
        self.path = project / "chats" / f"session-{self.id[:8]}.jsonl"
        self.append(sessionId=self.id, startTime=self.now.isoformat(), kind="main")

    def asked(self, words):
        return self.append(id=uuid.uuid4().hex, type="user", content=[{"text": words}])

    def says(self, words):
        return self.append(id=uuid.uuid4().hex, type="gemini", content=words)

    def edits(self, name):
        write(self.folder / name, uuid.uuid4().hex)
        call = {"id": uuid.uuid4().hex, "name": "replace", "status": "success"}
        call["args"] = {"file_path": name}
        return self.append(id=uuid.uuid4().hex, type="gemini", content="", toolCalls=[call])

    def compacts(self):
        self.asked("<state_snapshot>So far so good.</state_snapshot>")
        return self.append(**{"$patch": {"removeIds": ["old"]}})
