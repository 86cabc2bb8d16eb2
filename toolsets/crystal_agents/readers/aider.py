"""Reads Aider's history, one Markdown file for all of a repository's sessions.

Aider ends the person's lines and its own with two spaces, which tells them from the headings and
quotations in a model's reply. It does not record how a suggested command ended.
"""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from crystal_agents import events
from crystal_agents.cleaning import without_elements
from crystal_agents.events import Event, Transcript, Unreadable
from crystal_agents.readers import lines_added
from crystal_agents.reading import Record, short_key, time_at, time_of
from crystal_agents.whole_sessions import WholeReader, check_size
from crystal_host.util import git

_GIT_SECONDS = 2
_HEADING = r"(?m)^# aider chat started at (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\n"
# It cannot run past another fence, which keeps matching linear in time.
_FILE_BLOCK = r"(?m)^(.+)\n(`{3,})[^\n`]*\n((?>(?:(?!\2).*\n)*))\2$"
_REPLACEMENT = r"(?ms)^<{5,9} SEARCH\n(.*?)^={5,9}\n(.*?)^>{5,9} REPLACE"
_LINT_ERROR = r"(?ms)^## Running: ([^\n]+)\n(.*?)^(?:## |Attempt to fix lint)"
# What `/lint` and `/help` ask of the model.
_OWN_REQUEST = r"# Fix any errors below|# Question: (?s:.*)\n# Relevant docs:"
_QUOTA = r"(?i)quota|RateLimit|credit"


def sessions_in(file: Path, name: str) -> Iterator[Transcript]:
    _check_is_own(file)
    sessions = _sessions(file)
    for number, (session, (started, text)) in enumerate(sessions.items(), 1):
        # Only a session's start is dated, and the file's time is that of the last one's end.
        modified = file.stat().st_mtime if number == len(sessions) else started
        yield Transcript("aider", file / session, len(text), modified, str(file.parent), session)


def _check_is_own(file: Path) -> None:
    """A history that came with the repository is a stranger's, and may say anything."""
    if not (file.parent / ".git").exists():
        raise Unreadable("it may be someone else's, since it is not at the top of a git checkout")
    until = time.monotonic() + _GIT_SECONDS
    try:
        untracked = git.names(file.parent, until, "ls-files", "-z", "--others", "--", file.name)
    except git.NoAnswer as error:
        raise Unreadable(f"it may be someone else's, and {error}") from None
    if untracked != [file.name] or file.is_symlink():
        raise Unreadable("it may be someone else's, since git tracks it or it is a link")


def _sessions(file: Path) -> dict[str, tuple[float, str]]:
    """When each started, and its text, by an id that no other repository's session has."""
    check_size(file)
    _, *parts = re.split(_HEADING, file.read_text(encoding="utf-8-sig", errors="replace"))
    sessions: dict[str, tuple[float, str]] = {}
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        if started := time_of(heading):
            session = short_key(f"{os.path.realpath(file)} {heading}")
            _, earlier = sessions.get(session, (0, ""))
            sessions[session] = started.timestamp(), earlier + text
    return sessions


def _steps(text: str) -> list[Record]:
    """Each has at most one request, one reply, and the lines that Aider itself printed."""
    steps: list[Record] = []
    previous, is_in_reply, has_replied = "", False, False
    # What follows the last end of line is still being written.
    for line in text.split("\n")[:-1]:
        is_marked = line.endswith("  ")
        is_request = is_marked and line.startswith("#### ") and not is_in_reply
        is_notice = is_marked and line.startswith(">")
        begins_request = is_request and not previous.startswith("#### ")
        if not steps or begins_request or (has_replied and line and not is_notice):
            steps.append({"request": "", "reply": "", "notices": ""})
            has_replied = False
        if is_request:
            steps[-1]["request"] += line[5:-2] + "\n"
        elif is_notice:
            steps[-1]["notices"] += line[1:].strip() + "\n"
            has_replied = has_replied or line.startswith("> Tokens: ")
        else:
            steps[-1]["reply"] += line + "\n"
        # After a reply that was cut off, two empty lines come before the next request.
        if line or not previous:
            is_in_reply = bool(line) and not is_marked
        previous = line
    return steps


def _plain_lines(text: str) -> list[str]:
    """Without quotations, some of which pass for Aider's own lines."""
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] != ">"]


class Reader(WholeReader):
    _failed_lint = _last_reply = ""

    def records(self) -> Iterator[tuple[str, Record]]:
        started, text = _sessions(self.source.path.parent).get(self.source.path.name, (0, ""))
        steps = _steps(text)
        for number, step in enumerate(steps, 1):
            seconds = self.source.modified if number == len(steps) else started
            yield str(number), step | {"time": time_at(seconds * 1000)}

    def events_in(self, record: Record) -> Iterator[Event]:
        request, notices = record["request"].strip(), record["notices"]
        self.time = record["time"]
        commits = re.findall(r"(?m)^Commit ([0-9a-f]{7,40}) ", notices)
        yield events.Activity(commit=commits[-1] if commits else "")
        if request and self._is_typed(request):
            yield self.request(request)
        if re.search(r"(?m)^Tokens: ", notices):
            yield from self._reply(record["reply"], notices)
        elif errors := re.findall(r"(?m)^litellm\..*", notices):
            yield events.TurnState(ending="quota" if re.search(_QUOTA, errors[-1]) else "error")
        elif "^C again to exit" in notices and not request.startswith(("/", "!")):
            yield events.TurnState(ending="interrupted")

    def _is_typed(self, request: str) -> bool:
        # These are Aider's own commands. The words after `/ask` and its like come again alone.
        if request.startswith(("/", "!")) or request == "<blank>":
            return False
        # In architect mode, one model's reply is logged as the request to the next.
        is_reply = _plain_lines(request) == _plain_lines(self._last_reply) != []
        return not (is_reply or re.match(_OWN_REQUEST, request))

    def _reply(self, reply: str, notices: str) -> Iterator[Event]:
        self._last_reply = reply = without_elements(reply, r"thinking-content-\w+")
        added: dict[str, list[str]] = {
            file: [] for file in re.findall(r"(?m)^Applied edit to (.+)", notices)
        }
        for block in re.finditer(_FILE_BLOCK, reply):
            if (file := block[1].strip("*`#: ")) in added:
                for old, new in re.findall(_REPLACEMENT, block[3]) or [("", block[3])]:
                    added[file] += lines_added(old, new)
                reply = reply.replace(block[0], "")
        yield events.Message(role="agent", text=reply.strip())
        yield from (events.Edit(path=file, added_lines=lines) for file, lines in added.items())
        if error := re.search(_LINT_ERROR, notices):
            self._failed_lint = error[1]
            yield events.Command(text=error[1], output=error[2].strip(), failed=True)
        elif any(map(self._failed_lint.endswith, added)) and "Attempt to fix lint" not in notices:
            # Aider lints each file that it edits, and says nothing if that passes.
            yield events.Command(text=self._failed_lint, output="", failed=False)
            self._failed_lint = ""
        goes_on = re.search(r"(?m)^Attempt to fix .*: y$", notices)
        yield events.TurnState(ending="mid-turn" if goes_on else "answered")
