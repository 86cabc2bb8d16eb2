"""Reads OpenCode's database. A record is a message with its parts, which change in place."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from crystal_agents import events
from crystal_agents.cleaning import without_injected
from crystal_agents.events import Ending, Event, Transcript, Unreadable
from crystal_agents.readers import command_events, outcomes, refusal
from crystal_agents.reading import Record, json_object, table, tables, text, time_at
from crystal_agents.settings import dig
from crystal_agents.whole_sessions import Query, WholeReader, database

# A session's own time lags behind its last message. Looking at more would read the whole file.
_SESSIONS = """
    SELECT s.id, coalesce(directory, '') || '', coalesce(parent_id, ''), count(p.id),
        coalesce(max(s.time_updated, m.time_updated, coalesce(max(p.time_updated), 0)), 0) / 1000.0
    FROM session s
    JOIN message m ON m.id = (
        SELECT id FROM message WHERE session_id = s.id ORDER BY time_created DESC, id DESC LIMIT 1
    )
    LEFT JOIN part p ON p.message_id = m.id
    WHERE ?1 IN ('', s.id) GROUP BY s.id
"""
_PARTS = "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id"
_MESSAGES = """
    SELECT id, time_created, data FROM message
    WHERE session_id = ? AND time_created BETWEEN ? AND ? ORDER BY time_created, id
"""
_BOOKKEEPING = (
    *("text", "reasoning", "file", "agent", "subtask", "retry"),
    *("step-start", "step-finish", "snapshot", "patch"),
)


def sessions_in(file: Path, name: str) -> Iterator[Transcript]:
    with database(file) as query:
        rows = query(_SESSIONS, name)
    for session, folder, parent, parts, modified in rows:
        yield Transcript("opencode", file / session, parts + 1, modified, folder, session, parent)


def _messages(query: Query, session: str, start: float = 0, end: float = 2**62) -> list[Record]:
    parts = defaultdict(list)
    # Messages first, so that one that is complete has all its parts.
    messages = query(_MESSAGES, session, start, end)
    for message_id, data in query(_PARTS, session):
        parts[message_id].append(json_object(data))
    return [
        json_object(data) | {"id": key, "session": session, "at": time, "parts": parts[key]}
        for key, time, data in messages
    ]


def _subagents_messages(query: Query, message: Record) -> Iterator[Record]:
    """Only once their tasks are over, so that no record is ever put before a settled one."""
    if end := dig(message, ["time"], dict).get("completed"):
        for part in message["parts"]:
            child = dig(part, ("state", "metadata"), dict).get("sessionId")
            if child and part.get("tool") == "task":
                yield from _messages(query, str(child), message["at"], end)


class Reader(WholeReader):
    command_files = (".opencode/command*/**/*.md",)

    def records(self) -> Iterator[tuple[str, Record]]:
        with database(self.source.path.parent) as query:
            for message in _messages(query, self.source.session):
                for one in (message, *_subagents_messages(query, message)):
                    yield str(one["id"]), one

    def events_in(self, record: Record) -> Iterator[Event]:
        self.time = time_at(record["at"])
        if record["session"] != self.source.session:
            self.session, self.parent = record["session"], self.source.session
        yield events.Activity()
        role, parts = text(record, "role"), tables(record, "parts")
        if role not in ("user", "assistant"):
            raise Unreadable(f"an unknown record '{role}'")
        if role == "user" and (words := _typed(parts)):
            yield self.request(words)
        # The agent's summary for a compaction is no answer to the person.
        is_answer = role == "assistant" and not record.get("summary")
        for part in parts:
            kind = text(part, "type")
            if kind == "tool":
                yield from self._call(text(part, "callID"), text(part, "tool"), part)
            elif kind == "text" and is_answer:
                if table(part, "time").get("end") or table(record, "time").get("completed"):
                    yield events.Message(role="agent", text=text(part, "text"))
            elif kind == "compaction":
                yield events.Compaction()
            elif kind not in _BOOKKEEPING:
                yield events.Problem(reason=f"an unknown part '{kind}'")
        if is_answer:
            yield events.TurnState(ending=_ending(record))

    def _call(self, call_id: str, tool: str, part: Record) -> Iterator[Event]:
        state = table(part, "state")
        arguments, details = dig(state, ["input"], dict), table(state, "metadata")
        status, output, error = text(state, "status"), text(state, "output"), text(state, "error")
        is_stopped = details.get("interrupted") or "User aborted the command" in output[-200:]
        if status in ("pending", "running") or is_stopped:
            if tool == "bash" and (command := text(arguments, "command")):
                yield events.CallStarted(call_id=call_id, kind="command", subject=command)
            return
        if status != "completed":
            if error.startswith("The user rejected permission"):
                yield refusal(tool, arguments, error.partition("feedback: ")[2])
        elif tool == "bash":
            folder = os.path.join(self.source.folder, text(arguments, "workdir"))
            failed = details.get("exit", 0) != 0
            # What our plugin added is not the command's.
            output = output.partition("\n\n<hook_context>\ncrystal-host")[0]
            yield from command_events(call_id, text(arguments, "command"), output, failed, folder)
        elif tool == "task" and not details.get("background"):
            report = output.partition("<task_result>")[2].partition("</task_result>")[0]
            yield events.Report(text=report or output)
        elif tool == "question":
            answers = dig(details, ["answers"], list)
            for question, chosen in zip(tables(arguments, "questions"), answers, strict=False):
                if chosen and isinstance(chosen, list):
                    words = ", ".join(map(str, chosen))
                    yield events.Answer(question=text(question, "question"), words=words)
        else:
            yield from outcomes(tool, arguments)
        yield events.CallEnded(call_id=call_id)


def _typed(parts: list[Record]) -> str:
    own = (part for part in parts if not (part.get("synthetic") or part.get("ignored")))
    texts = (text(part, "text") for part in own if part.get("type") == "text")
    words = without_injected("\n".join(texts)).strip()
    # `opencode run` puts an argument with spaces in quotes.
    if words[:1] == words[-1:] == '"' and '"' not in words[1:-1].replace('\\"', ""):
        return words[1:-1].replace('\\"', '"')
    return words


def _ending(message: Record) -> Ending:
    if error := table(message, "error"):
        if error.get("name") == "MessageAbortedError":
            return "interrupted"
        return "quota" if table(error, "data").get("statusCode") in (402, 429) else "error"
    return "mid-turn" if message.get("finish") in (None, "tool-calls", "unknown") else "answered"
