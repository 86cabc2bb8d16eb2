"""Reads Gemini CLI's transcripts.

A transcript is a log of changes, in which a message is written again as it grows. What the log
takes back is read all the same. After Ctrl-C it drops the whole turn, but the files that the turn
changed are still changed.
"""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from crystal_agents import events
from crystal_agents.cleaning import without_elements, without_injected
from crystal_agents.clients.gemini import project_root, shell_result
from crystal_agents.events import Event, Unreadable
from crystal_agents.json_lines import LineReader, opening_record, parsed
from crystal_agents.readers import (
    REFERENCED_FILES,
    command_events,
    is_saving_tool,
    refusal,
    text_edit,
    todo_list,
)
from crystal_agents.reading import Record, prose, table, tables, text, time_of

_SHELL = "run_shell_command"
_EDITORS = ("replace", "write_file")
# In case the line that ends the repeated turns never comes.
_LONGEST_REPEAT = timedelta(seconds=5)
_NOT_TYPED = (
    "I ran the following shell command:",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
    "- **Workspace Directories:**",
    "User has manually exited Plan Mode.",
    "Background execution update:",
    "System: ",
)
_REFUSED = "User denied execution|User did not allow"
_QUOTA = r"(?i)quota|usage limit|RESOURCE_EXHAUSTED|\b429\b"


def header(path: Path) -> tuple[str, str, str]:
    header = opening_record(path, '"sessionId"')
    chats, parent = path.parent, ""
    if header.get("kind") == "subagent":
        # Its file is in a folder that is named after the session that started it.
        chats, parent = chats.parent, chats.name
    # If the first line is damaged, the file's name stands in for the id.
    session = text(header, "sessionId") or (path.stem if opening_record(path, '"id"') else "")
    return project_root(chats.parent) if session else "", session, parent


class Reader(LineReader):
    def subagent_files(self) -> dict[str, Path]:
        folder = self.source.path.parent / Path(self.source.session or "none").name
        return {path.stem: path for path in sorted(folder.glob("*.jsonl"))}

    def events_in(self, record: Record) -> Iterator[Event]:
        if "$rewindTo" in record:
            yield events.Rewind(requests=self._rewound(text(record, "$rewindTo")))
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

    def _rewound(self, prompt_id: str) -> int:
        """Ctrl-C drops an unfinished turn in the same way, but its request still stands."""
        count = self.take_back(prompt_id)
        last = next(self.earlier_records('"timestamp"'), {})
        if count == 1 and (last.get("type") == "user" or last.get("toolCalls")):
            self.request("", prompt_id)
            return 0
        return count

    def _message(self, message: Record) -> Iterator[Event]:
        kind, words = text(message, "type"), prose(message, "content")
        if kind == "user":
            if self.is_new(text(message, "id")):
                yield from self._prompt(message)
        elif kind == "gemini":
            calls = tables(message, "toolCalls")
            if words.strip() and self.is_new(text(message, "id") + words):
                yield events.Message(role="agent", text=words)
                if not calls:
                    yield events.TurnState(ending="answered")
            for call in calls:
                if self.is_new(text(call, "id") + text(call, "status")):
                    yield from self._call(call)
        elif kind == "error":
            yield events.TurnState(ending="quota" if re.search(_QUOTA, words) else "error")
        elif words == "Request cancelled.":
            yield events.TurnState(ending="interrupted")
        elif kind not in ("info", "warning"):
            raise Unreadable(f"an unknown record '{kind}'")

    def _prompt(self, message: Record) -> Iterator[Event]:
        sent = prose(message, "content")
        if "<state_snapshot>" in sent and not sent.lstrip().startswith(_NOT_TYPED):
            self.repeating_since = self.time or datetime.fromtimestamp(self.source.modified, UTC)
            yield events.Compaction()
            return
        # Beside a tool's result, text is the tool's.
        if isinstance(message.get("content"), list) and _responses(message, "content"):
            return
        words = prose(message, "displayContent") or sent.partition(REFERENCED_FILES)[0]
        words = without_elements(without_injected(words), "system_note|loaded_context").strip()
        if words and not words.startswith(_NOT_TYPED):
            yield self.request(words, text(message, "id"))

    def _call(self, call: Record) -> Iterator[Event]:
        call_id, tool, status = text(call, "id"), text(call, "name"), text(call, "status")
        arguments = table(call, "args")
        yield events.TurnState(ending="interrupted" if status == "cancelled" else "mid-turn")
        is_refused = status == "cancelled" and re.search(_REFUSED, _result(call, "error"))
        if tool == "exit_plan_mode" and status in ("success", "cancelled"):
            yield from _plan_verdict(self._plan_text(arguments), _result(call, "output"))
        elif is_refused:
            yield refusal(tool, arguments)
        elif status == "success":
            yield from _outcome(tool, arguments, _result(call, "output"), self.source.folder)
        if is_refused or status in ("success", "error"):
            yield events.CallEnded(call_id=call_id)
        elif tool == _SHELL:
            command = text(arguments, "command")
            yield events.CallStarted(call_id=call_id, kind="command", subject=command)

    def _plan_text(self, arguments: Record) -> str:
        """The call only names the file that the plan was written to."""
        name = Path(text(arguments, "plan_path") or text(arguments, "plan_filename")).name
        for record in self.earlier_records('"write_file"') if name else ():
            for call in tables(record, "toolCalls"):
                written = table(call, "args")
                if text(written, "file_path").endswith(name) and "content" in written:
                    return text(written, "content")
        return ""


def _responses(record: Record, name: str) -> list[Record]:
    parts = (table(part, "functionResponse") for part in tables(record, name))
    return [table(part, "response") for part in parts if part]


def _result(call: Record, field: str) -> str:
    return "\n".join(text(response, field) for response in _responses(call, "result"))


def _plan_verdict(plan: str, output: str) -> Iterator[Event]:
    if plan:
        yield events.Proposal(text=plan)
    if output.startswith("Plan rejected."):
        words = output.partition("User feedback: ")[2].partition("\n\nThe plan is stored at")[0]
        yield events.Refusal(subject="", words=words)
    elif plan and "approved" in output:
        yield events.Proposal(text=plan, is_approved=True)


def _outcome(tool: str, arguments: Record, output: str, folder: str) -> Iterator[Event]:
    if tool == _SHELL:
        folder = os.path.join(folder, text(arguments, "dir_path"))
        if "Output: " in output:
            yield from command_events(
                None, text(arguments, "command"), *shell_result(output), folder
            )
    elif tool in _EDITORS:
        yield text_edit(text(arguments, "file_path"), arguments)
    elif tool == "write_todos":
        yield todo_list(tables(arguments, "todos"), "description")
    elif tool == "update_topic":
        # Newer models have no list of todos, and say here what they are about to do.
        words = text(arguments, "summary") or text(arguments, "strategic_intent")
        yield events.Message(role="agent", text=words)
    elif tool == "ask_user" and output.startswith("{"):
        answers = table(parsed(output), "answers")
        for number, question in enumerate(tables(arguments, "questions")):
            if words := text(answers, str(number)):
                yield events.Answer(question=text(question, "question"), words=words)
    elif is_saving_tool(tool):
        yield events.Save()
    elif output.startswith("Subagent '") and (report := output.partition("\nResult:")[2].strip()):
        yield events.Report(text=report)
