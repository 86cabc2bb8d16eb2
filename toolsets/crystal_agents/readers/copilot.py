"""Reads GitHub Copilot CLI's logs of events. A subagent's events are among its session's."""

from collections.abc import Iterator
from pathlib import Path

from crystal_agents import events
from crystal_agents.clients.copilot import shell_result
from crystal_agents.events import Event, Unreadable
from crystal_agents.json_lines import LineReader, opening_record
from crystal_agents.readers import command_events, is_saving_tool, lines_added, patch_edits, refusal
from crystal_agents.reading import Record, table, text, time_of
from crystal_agents.settings import dig

_SHELLS = ("bash", "powershell")
_EDITORS = ("create", "edit", "str_replace_editor")


def header(path: Path) -> tuple[str, str, str]:
    start = opening_record(path, '"session.start"')
    return text(dig(start, ("data", "context"), dict), "cwd"), path.parent.name, ""


class Reader(LineReader):
    def events_in(self, record: Record) -> Iterator[Event]:
        kind, data = text(record, "type"), table(record, "data")
        # Each release adds kinds of bookkeeping, in the same envelope.
        if "data" not in record:
            raise Unreadable(f"an unknown record '{kind}'")
        self.time = time_of(text(record, "timestamp"))
        if agent := text(record, "agentId") or text(data, "parentToolCallId"):
            self.session, self.parent = agent, self.source.session
        place = table(data, "context") if kind in ("session.start", "session.resume") else {}
        yield events.Activity(
            folder=text(place, "cwd"),
            branch=text(place, "branch"),
            commit=text(place, "headCommit"),
        )
        if kind == "user.message":
            # Skills, hooks and other agents send messages too, and name themselves as the source.
            is_typed = data.get("source") in (None, "user")
            if text(data, "content") and is_typed and not data.get("isAutopilotContinuation"):
                yield self.request(text(data, "content"))
        elif kind == "assistant.message":
            yield events.Message(role="agent", text=text(data, "content"))
            yield events.TurnState(ending="mid-turn" if data.get("toolRequests") else "answered")
        elif kind == "session.task_complete":
            yield events.Message(role="agent", text=text(data, "summary"))
            yield events.TurnState(ending="answered")
        elif kind == "tool.execution_start" and data.get("toolName") in _SHELLS:
            command = text(table(data, "arguments"), "command")
            yield events.CallStarted(
                call_id=text(data, "toolCallId"), kind="command", subject=command
            )
        elif kind == "tool.execution_complete":
            if data.get("success"):
                yield from self._outcome(self._call(data), table(data, "result"))
            yield events.CallEnded(call_id=text(data, "toolCallId"))
        elif kind == "permission.completed":
            yield from self._refusal(data)
        elif kind == "session.error":
            is_quota = data.get("errorType") in ("quota", "rate_limit")
            yield events.TurnState(ending="quota" if is_quota else "error")
        elif kind == "abort":
            yield events.TurnState(ending="interrupted")
        elif kind == "session.compaction_complete" and data.get("success"):
            yield events.Compaction()

    def _call(self, result: Record) -> Record:
        """It is looked up again, so that no cursor has to hold a command."""
        call_id = text(result, "toolCallId")
        for record in self.earlier_records(call_id) if call_id else ():
            data = table(record, "data")
            if data.get("toolCallId") == call_id and "toolName" in data:
                return data
        return {}

    def _refusal(self, data: Record) -> Iterator[Event]:
        verdict = table(data, "result")
        if verdict.get("kind") == "denied-interactively-by-user":
            call = self._call(data)
            tool, arguments = text(call, "toolName") or "a tool", dig(call, ["arguments"], dict)
            yield refusal(tool, arguments, text(verdict, "feedback"))

    def _outcome(self, call: Record, result: Record) -> Iterator[Event]:
        tool, output = text(call, "toolName"), text(result, "content")
        arguments = dig(call, ["arguments"], dict)
        if tool in _SHELLS and (ended := shell_result(output)):
            call_id, command = text(call, "toolCallId"), text(arguments, "command")
            yield from command_events(call_id, command, *ended, self.source.folder)
        elif tool in _EDITORS and arguments.get("command") != "view":
            new = arguments.get("new_str") or arguments.get("file_text")
            added = lines_added(arguments.get("old_str"), new)
            yield events.Edit(path=text(arguments, "path"), added_lines=added)
        elif tool == "apply_patch":
            yield from patch_edits(
                text(arguments, "input") if arguments else text(call, "arguments")
            )
        elif tool == "task" and arguments.get("mode") != "background":
            yield events.Report(text=output)
        elif is_saving_tool(tool):
            yield events.Save()
