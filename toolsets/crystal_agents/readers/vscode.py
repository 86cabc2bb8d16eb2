"""Reads the sessions of VS Code's chat: one JSON object, or a log of the changes to one."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from crystal_agents import events
from crystal_agents.clients.vscode import folder_of
from crystal_agents.events import Ending, Event, Unreadable
from crystal_agents.json_lines import parsed
from crystal_agents.readers import command_events, is_saving_tool, lines_added
from crystal_agents.reading import Record, table, tables, text, time_at
from crystal_agents.settings import dig
from crystal_agents.whole_sessions import HalfWritten, WholeReader, check_size, json_file

_WHOLE, _SET, _APPEND, _DELETE = range(4)
_COMPLETE, _CANCELLED, _FAILED = 1, 2, 3
_SKIPPED = 5


def header(path: Path) -> tuple[str, str, str]:
    return folder_of(path.parent.parent), path.stem, ""


def _replayed(path: Path) -> tuple[object, list[str]]:
    """The session, and what was not understood in its log."""
    check_size(path)
    top: Record = {}
    problems = []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in filter(str.strip, file):
            try:
                _apply(parsed(line), top)
            except (Unreadable, LookupError, TypeError, AttributeError):
                if line.endswith("\n"):
                    problems.append("a change that is not understood")
    if not (top or problems):
        raise HalfWritten
    return top.get("session"), problems


def _apply(change: Record, top: Record) -> None:
    *way, last = ["session", *dig(change, ["k"], list)]
    holder: Any = top
    for key in way:
        holder = holder[key]
    if change["kind"] in (_WHOLE, _SET, _DELETE):
        holder[last] = change.get("v")
    elif change["kind"] == _APPEND:
        holder[last] = (holder.get(last) or [])[: change.get("i")] + change.get("v", [])
    else:
        raise Unreadable


class Reader(WholeReader):
    def records(self) -> Iterator[tuple[str, Record]]:
        path = self.source.path
        session, problems = _replayed(path) if path.suffix == ".jsonl" else (json_file(path), [])
        if not (isinstance(session, dict) and "requests" in session):
            raise Unreadable("a file that holds no chat")
        for request in tables(session, "requests"):
            yield text(request, "requestId"), request
        for problem in problems[:1]:
            yield "problem", {"problem": problem}

    def events_in(self, record: Record) -> Iterator[Event]:
        if "message" not in record:
            raise Unreadable(text(record, "problem") or "a request without a message")
        self.time = time_at(record.get("timestamp"))
        yield events.Activity()
        # A click on a button such as "Continue" is stored as a request too.
        if not (record.get("confirmation") or record.get("isSystemInitiated")):
            yield self.request(text(table(record, "message"), "text"))
        ending = _ending(record)
        runs = [list(run) for _, run in groupby(tables(record, "response"), _is_prose)]
        for run in runs:
            if not _is_prose(run[0]):
                for part in run:
                    yield from self._action(part, is_over=ending != "mid-turn")
            elif run is not runs[-1] or ending != "mid-turn":
                yield events.Message(role="agent", text="".join(map(_words, run)))
        yield events.TurnState(ending=ending)
        if ended := time_at(table(record, "modelState").get("completedAt")):
            self.time = ended
            yield events.Activity()

    def _action(self, part: Record, is_over: bool) -> Iterator[Event]:
        details = table(part, "toolSpecificData")
        if part.get("kind") == "textEditGroup" and (part.get("done") or is_over):
            groups = (group for group in dig(part, ["edits"], list) if isinstance(group, list))
            edits = (edit for group in groups for edit in group if isinstance(edit, dict))
            # A new file comes a line at a time, and a key in it must be seen whole.
            new = "\n".join(text(edit, "text").removeprefix("\n") for edit in edits)
            yield events.Edit(path=_path(table(part, "uri")), added_lines=lines_added(None, new))
        elif details.get("kind") == "terminal":
            yield from self._command(part, details)
        elif details.get("kind") == "todoList":
            todos = tables(details, "todoList")
            steps = [(text(one, "title"), text(one, "status").replace("-", "_")) for one in todos]
            yield events.Plan(steps=steps)
        elif is_saving_tool(text(part, "toolId")) and part.get("resultDetails"):
            yield events.Save()

    def _command(self, part: Record, details: Record) -> Iterator[Event]:
        line, call_id = table(details, "commandLine"), text(part, "toolCallId")
        command = text(line, "userEdited") or text(line, "original") or text(details, "command")
        exit_code = table(details, "terminalCommandState").get("exitCode")
        if dig(part, ["isConfirmed"], dict).get("type") == _SKIPPED:
            yield events.Refusal(subject=command)
        elif exit_code is None:
            yield events.CallStarted(call_id=call_id, kind="command", subject=command)
            return
        else:
            output = text(table(details, "terminalCommandOutput"), "text")
            folder = _path(dig(details, ["cwd"], dict)) or self.source.folder
            yield from command_events(None, command, output, exit_code != 0, folder)
        yield events.CallEnded(call_id=call_id)


def _ending(request: Record) -> Ending:
    state = table(request, "modelState").get("value")
    error = table(table(request, "result"), "errorDetails")
    if state == _CANCELLED or request.get("isCanceled"):
        return "interrupted"
    if error or state == _FAILED:
        return "quota" if error.get("isQuotaExceeded") or error.get("isRateLimited") else "error"
    # Older versions note no state.
    is_complete = state == _COMPLETE or (state is None and request.get("result"))
    return "answered" if is_complete else "mid-turn"


def _is_prose(part: Record) -> bool:
    return part.get("kind") in (None, "inlineReference")


def _words(part: Record) -> str:
    if target := table(part, "inlineReference"):
        return text(target, "name") or PurePosixPath(_path(table(target, "uri") or target)).name
    # Each edit stands between two fences of its own.
    words = text(part, "value")
    return "" if re.fullmatch(r"\s*`{3,}\s*", words) else words


def _path(uri: Record) -> str:
    return re.sub(r"^/(?=\w:)", "", text(uri, "path"))
