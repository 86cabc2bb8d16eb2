"""Reads Crystal Code's sessions, each a JSON file that is rewritten whole. Items have no times."""

import re
from collections.abc import Iterator
from pathlib import Path

from crystal_agents import events
from crystal_agents.events import Event, Unreadable
from crystal_agents.readers import command_events, outcomes, refusal, todo_list
from crystal_agents.reading import Record, json_object, tables, text
from crystal_agents.whole_sessions import WholeReader, json_file, named_by_content


def header(path: Path) -> tuple[str, str, str]:
    return text(json_object(json_file(path)), "workspace"), path.stem, ""


class Reader(WholeReader):
    def records(self) -> Iterator[tuple[str, Record]]:
        session = json_object(json_file(self.source.path))
        # A compaction shortens the items, but not the archive.
        yield from named_by_content(tables(session, "archive") or tables(session, "items"))
        if todos := tables(session, "todos"):
            yield "todos", {"kind": "todos", "todos": todos}

    def events_in(self, record: Record) -> Iterator[Event]:
        kind, words, call_id = text(record, "kind"), text(record, "text"), text(record, "callId")
        yield events.Activity()
        if kind == "message" and record.get("role") == "user":
            yield self.request(words)
        elif kind == "message" and record.get("role") == "assistant":
            yield events.Message(role="agent", text=words)
            yield events.TurnState(ending="answered")
        elif kind == "tool_call":
            self.calls[call_id] = record
            yield events.TurnState(ending="mid-turn")
        elif kind == "tool_result":
            yield from self._outcome(self.calls.get(call_id, {}), record)
        elif kind == "todos":
            yield todo_list(tables(record, "todos"))
        elif kind not in ("message", "reasoning"):
            raise Unreadable(f"an unknown record '{kind}'")

    def _outcome(self, call: Record, result: Record) -> Iterator[Event]:
        tool, output = text(call, "name"), text(result, "text")
        arguments = json_object(call.get("arguments")) or {"input": call.get("arguments")}
        if output.startswith("The user declined this action."):
            yield refusal(tool, arguments)
        elif tool == "bash" and (code := re.match(r"exit (-?\d+)\n?", output)):
            command, output = text(arguments, "command"), output[code.end() :]
            yield from command_events("", command, output, code[1] != "0", self.source.folder)
        elif tool != "todowrite" and text(result, "status").lower() in ("", "success"):
            yield from outcomes(tool, arguments)
