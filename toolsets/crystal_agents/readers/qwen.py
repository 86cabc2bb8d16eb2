"""Reads Qwen Code's transcripts."""

import os
from collections.abc import Iterator
from pathlib import Path

from crystal_agents import events
from crystal_agents.cleaning import without_elements, without_injected
from crystal_agents.clients.qwen import shell_result
from crystal_agents.events import Event, Unreadable
from crystal_agents.json_lines import LineReader, opening_record
from crystal_agents.readers import REFERENCED_FILES, command_events, outcomes, refusal
from crystal_agents.reading import Record, prose, table, tables, text, time_of

_SHELL = "run_shell_command"


def header(path: Path) -> tuple[str, str, str]:
    return text(opening_record(path, '"cwd"'), "cwd"), path.stem, ""


class Reader(LineReader):
    command_files = (".qwen/commands/**/*.md", ".qwen/commands/**/*.toml")

    def events_in(self, record: Record) -> Iterator[Event]:
        kind, message = text(record, "type"), table(record, "message")
        self.time = time_of(text(record, "timestamp"))
        yield events.Activity(folder=text(record, "cwd"), branch=text(record, "gitBranch"))
        if kind == "user":
            yield from self._prompt(record)
        elif kind == "assistant":
            calls = _parts(record, "functionCall")
            yield events.Message(role="agent", text=prose(message, "parts"))
            yield events.TurnState(ending="mid-turn" if calls else "answered")
            for call in calls:
                if call.get("name") == _SHELL:
                    command = text(table(call, "args"), "command")
                    yield events.CallStarted(
                        call_id=text(call, "id"), kind="command", subject=command
                    )
        elif kind == "tool_result":
            status = text(table(record, "toolCallResult"), "status")
            for result in _parts(record, "functionResponse"):
                yield from self._result(text(result, "id"), table(result, "response"), status)
        elif kind == "system":
            yield from self._notice(record)
        else:
            raise Unreadable(f"an unknown record '{kind}'")

    def _prompt(self, record: Record) -> Iterator[Event]:
        is_typed = record.get("subtype") in (None, "mid_turn_user_message")
        if is_typed and record.get("provenance") in (None, "real_user"):
            sent = prose(table(record, "message"), "parts").partition(REFERENCED_FILES)[0]
            words = text(table(record, "systemPayload"), "displayText") or sent
            if words := without_elements(without_injected(words), r"qwen:[\w-]+").strip():
                yield self.request(words, text(record, "parentUuid") or "first")

    def _notice(self, record: Record) -> Iterator[Event]:
        kind, logged = record.get("subtype"), table(table(record, "systemPayload"), "uiEvent")
        # A side request, such as for a title, may fail without ending the turn.
        is_of_turn = text(logged, "prompt_id").startswith(f"{self.session}########")
        if kind == "chat_compression":
            yield events.Compaction()
        elif kind == "rewind":
            # It follows the same record as the first request that it takes back.
            yield events.Rewind(requests=self.take_back(text(record, "parentUuid") or "first"))
        elif logged.get("event.name") == "qwen-code.api_error" and is_of_turn:
            yield events.TurnState(ending="quota" if logged.get("status_code") == 429 else "error")

    def _call(self, call_id: str) -> Record:
        """It is looked up again, so that no cursor has to hold a command."""
        records = self.earlier_records('"functionCall"')
        calls = (call for record in records for call in _parts(record, "functionCall"))
        return next((call for call in calls if call.get("id") == call_id), {})

    def _result(self, call_id: str, response: Record, status: str) -> Iterator[Event]:
        call = self._call(call_id)
        tool, arguments = text(call, "name"), table(call, "args")
        output = text(response, "output") or text(response, "error")
        if status == "cancelled":
            yield events.TurnState(ending="interrupted")
            if "User did not allow" not in output:
                return
            yield refusal(tool, arguments)
        elif tool == _SHELL and (ended := shell_result(output)):
            folder = os.path.join(self.source.folder, text(arguments, "directory"))
            yield from command_events(call_id, text(arguments, "command"), *ended, folder)
        elif "error" not in response:
            yield from _outcome(tool, arguments, output)
        yield events.CallEnded(call_id=call_id)


def _parts(record: Record, kind: str) -> list[Record]:
    return [table(part, kind) for part in tables(table(record, "message"), "parts") if kind in part]


def _outcome(tool: str, arguments: Record, output: str) -> Iterator[Event]:
    if tool == "exit_plan_mode":
        is_approved = output.startswith("User approved")
        yield events.Proposal(text=text(arguments, "plan"), is_approved=is_approved)
    elif tool in ("agent", "task") and not arguments.get("run_in_background"):
        yield events.Report(text=output)
    else:
        yield from outcomes(tool, arguments)
