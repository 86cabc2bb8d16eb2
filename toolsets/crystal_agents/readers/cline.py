"""Reads the sessions of Cline's command-line program, each a JSON file that is rewritten whole."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from crystal_agents import events
from crystal_agents.cleaning import without_elements, without_injected
from crystal_agents.events import Event, Unreadable
from crystal_agents.readers import command_events, outcomes
from crystal_agents.reading import Record, json_object, prose, tables, text, time_at
from crystal_agents.settings import dig, first_text
from crystal_agents.whole_sessions import WholeReader, json_file

_TYPED = r"(?s)<(user_input|user_command)\b[^<>]{0,200}>(.*)</\1>"
_EXIT_CODE = r"\A\[Command exited with code -?\d+\]\s*(\[stderr\]\n)?"
_ABORTED = "Command failed: Command was aborted"
_BLOCKS = ("text", "thinking", "redacted_thinking", "image", "file", "media")


def header(path: Path) -> tuple[str, str, str]:
    session = path.parent.name
    manifest = json_object(json_file(path.with_name(f"{session}.json")))
    return text(manifest, "cwd"), session, ""


class Reader(WholeReader):
    command_files = (".clinerules/workflows/*", ".cline/workflows/*")

    def records(self) -> Iterator[tuple[str, Record]]:
        messages = tables(json_object(json_file(self.source.path)), "messages")
        return ((str(one.get("id", place)), one) for place, one in enumerate(messages))

    def events_in(self, record: Record) -> Iterator[Event]:
        self.time = time_at(record.get("ts"))
        yield events.Activity()
        role, words = text(record, "role"), prose(record, "content")
        blocks = [] if isinstance(record.get("content"), str) else tables(record, "content")
        if role == "assistant":
            if words.strip():
                yield events.Message(role="agent", text=words)
            has_calls = any(block.get("type") == "tool_use" for block in blocks)
            yield events.TurnState(ending="mid-turn" if has_calls else "answered")
        elif role != "user":
            raise Unreadable(f"an unknown record '{role}'")
        elif typed := _typed(without_injected(words).strip(), record):
            yield self.request(typed)
        for block in blocks:
            kind = text(block, "type")
            if kind == "tool_use":
                yield from self._started(block)
            elif kind == "tool_result":
                call_id, results = text(block, "tool_use_id"), _results(block)
                if any(result.get("error") == _ABORTED for result in results):
                    yield events.TurnState(ending="interrupted")
                    continue
                if not block.get("is_error"):
                    yield from self._outcome(self.calls.get(call_id, {}), results)
                yield events.CallEnded(call_id=call_id)
            elif kind not in _BLOCKS:
                yield events.Problem(reason=f"an unknown block '{kind}'")

    def _started(self, call: Record) -> Iterator[Event]:
        call_id = text(call, "id")
        self.calls[call_id] = call
        if call.get("name") == "run_commands":
            command = "; ".join(map(str, dig(call, ("input", "commands"), list)))
            yield events.CallStarted(call_id=call_id, kind="command", subject=command)

    def _outcome(self, call: Record, results: list[Record]) -> Iterator[Event]:
        tool, arguments = text(call, "name"), dig(call, ["input"], dict)
        if tool == "run_commands":
            given = dig(arguments, ["commands"], list)
            for place, result in enumerate(results):
                # The result's copy of a long command is cut short.
                own = given[place] if len(given) == len(results) else None
                command = own if isinstance(own, str) else text(result, "query")
                output = re.sub(_EXIT_CODE, "", first_text(result, "result", "error"))
                failed, folder = not result.get("success"), self.source.folder
                yield from command_events(text(call, "id"), command, output, failed, folder)
        elif tool == "submit_and_exit":
            yield events.Message(role="agent", text=text(arguments, "summary"))
            yield events.TurnState(ending="answered")
        elif all(result.get("success", True) for result in results):
            yield from outcomes(tool, arguments)


def _typed(words: str, message: Record) -> str:
    if tagged := re.match(_TYPED, words):
        return without_elements(tagged[2], "mode_notice").strip()
    # Reminders, summaries and the results of tools come as the user's too.
    has_results = any("tool_use_id" in str(block) for block in dig(message, ["content"], list))
    return "" if has_results or message.get("metadata") else words


def _results(block: Record) -> list[Record]:
    """One for each thing that the call was to do. They may be written as text."""
    content = block.get("content")
    if isinstance(content, str):
        with suppress(ValueError, RecursionError):
            content = json.loads(content)
    results = content if isinstance(content, list) else [content]
    return [result for result in results if isinstance(result, dict) and "query" in result]
