"""Reads Gemini CLI's transcripts.

A transcript is a log of changes, in which a message is written again as it grows. What the log
takes back is read all the same. After Ctrl-C it drops the whole turn, but the files that the turn
changed are still changed.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from crystal_agents import events
from crystal_agents.cleaning import without_injected
from crystal_agents.events import Event
from crystal_agents.json_lines import (
    LineReader,
    Record,
    Unreadable,
    is_saving_tool,
    lines_added,
    opening_record,
    prose,
    table,
    tables,
    text,
    time_of,
)
from crystal_agents.settings import small_file

_SHELL = "run_shell_command"
_EDITORS = ("replace", "write_file")
# In case the line that ends the repeated turns never comes.
_LONGEST_REPEAT = timedelta(seconds=5)
_QUOTA = r"(?i)quota|usage limit|RESOURCE_EXHAUSTED|\b429\b"
# The report's last lines. That of a command which passed has neither an exit code nor a signal.
_FAILURE = (
    r"\n(Exit Code|Signal): (?!0)-?\w+(?=\n(Signal|Background PIDs|Process Group|</untrusted)|\Z)"
)


def header(path: Path) -> tuple[str, str, str]:
    header = opening_record(path, '"sessionId"')
    chats, parent = path.parent, ""
    if header.get("kind") == "subagent":
        # Its file is in a folder that is named after the session that started it.
        chats, parent = chats.parent, chats.name
    return _project_root(chats.parent), text(header, "sessionId"), parent


def _project_root(project: Path) -> str:
    return small_file(project / ".project_root").decode("utf-8-sig", "replace").strip()


class Reader(LineReader):
    def events_in(self, record: Record) -> Iterator[Event]:
        if "$rewindTo" in record:
            yield events.Rewind()
        elif "$patch" in record:
            if table(record, "$patch").get("removeIds"):
                self.repeating_since = None
        elif "sessionId" in record:
            self.session = text(record, "sessionId")
            self.time = time_of(text(record, "startTime"))
            yield events.Activity()
        elif "$set" not in record:
            self.time = time_of(text(record, "timestamp"))
            yield events.Activity()
            since = self.repeating_since
            if since and self.time and self.time - since >= _LONGEST_REPEAT:
                self.repeating_since = None
            if not self.repeating_since:
                yield from self._message(record)

    def _message(self, message: Record) -> Iterator[Event]:
        kind, words = text(message, "type"), prose(message, "content")
        if kind == "user":
            if self.is_new(text(message, "id")):
                yield from self._request(words)
        elif kind == "gemini":
            calls = tables(message, "toolCalls")
            if words.strip() and self.is_new(text(message, "id") + words):
                yield events.Message(role="agent", text=words)
                if not calls:
                    yield events.TurnState(ending="answered")
            for call in calls:
                if self.is_new(text(call, "id") + text(call, "status")):
                    yield from _call(call)
        elif kind == "error":
            yield events.TurnState(ending="quota" if re.search(_QUOTA, words) else "error")
        elif kind not in ("info", "warning"):
            raise Unreadable(f"an unknown record '{kind}'")

    def _request(self, words: str) -> Iterator[Event]:
        if "<state_snapshot>" in words:
            self.repeating_since = self.time or datetime.fromtimestamp(self.source.modified, UTC)
            yield events.Compaction()
        elif without_injected(words).strip():
            yield events.Message(role="user", text=words)


def _call(call: Record) -> Iterator[Event]:
    call_id, tool, status = text(call, "id"), text(call, "name"), text(call, "status")
    arguments = table(call, "args")
    yield events.TurnState(ending="interrupted" if status == "cancelled" else "mid-turn")
    if status == "success":
        yield from _outcome(tool, arguments, call)
    if status in ("success", "error"):
        yield events.CallEnded(call_id=call_id)
    elif tool == _SHELL:
        command = text(arguments, "command")
        yield events.CallStarted(call_id=call_id, kind="command", subject=command)


def _outcome(tool: str, arguments: Record, call: Record) -> Iterator[Event]:
    if tool == _SHELL:
        yield from _command(text(arguments, "command"), call)
    elif tool in _EDITORS:
        new = arguments.get("new_string") or arguments.get("content")
        added = lines_added(arguments.get("old_string"), new)
        removed = lines_added(new, arguments.get("old_string"))
        yield events.Edit(
            path=text(arguments, "file_path"), added_lines=added, removed_lines=removed
        )
    elif tool == "write_todos":
        todos = tables(arguments, "todos")
        yield events.Plan(
            steps=[(text(todo, "description"), text(todo, "status")) for todo in todos]
        )
    elif tool == "update_topic":
        # Newer models have no list of todos, and say here what they are about to do.
        words = text(arguments, "summary") or text(arguments, "strategic_intent")
        yield events.Message(role="agent", text=words)
    elif is_saving_tool(tool):
        yield events.Save()


def _command(command: str, call: Record) -> Iterator[Event]:
    responses = (table(part, "functionResponse") for part in tables(call, "result"))
    report = "\n".join(text(table(response, "response"), "output") for response in responses)
    _, has_ended, output = report.partition("Output: ")
    if failure := re.search(_FAILURE, output):
        output = output[: failure.start()].removesuffix("(empty)")
    if has_ended:
        yield events.Command(text=command, output=output, failed=bool(failure))
