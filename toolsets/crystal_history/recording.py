"""What history keeps of a transcript's events. All of it is cleaned here, before it is stored."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from crystal_agents import events
from crystal_agents.cleaning import both_ends_of, cleaned, start_of
from crystal_agents.commands import excerpt
from crystal_agents.events import Cursor, Transcript
from crystal_agents.secret_output import holds_credentials, prints_secrets, without_variables
from crystal_agents.transcripts import read
from crystal_history.conversation import Entry, Kind
from crystal_host import (
    Deadline,
    git_root,
)
from crystal_records import iso_time

COMMAND_CHARS, OUTPUT_CHARS, FAILURE_CHARS, SUBJECT_CHARS = 4000, 800, 1600, 400
BATCH_CHARS = 2**20


class Recording:
    """One batch of entries, read from a transcript's cursor on."""

    def __init__(self, transcript: Transcript, cursor: Cursor) -> None:
        self.entries: list[Entry] = []
        self.cursor, self.is_at_end = cursor, False
        self.is_from_start = not cursor
        self._transcript, self._folder = transcript, transcript.folder
        self._time: datetime | None = None
        self._plan = ""
        self._top = cache(lambda folder: git_root(Path(folder)) or folder)

    def read(self, deadline: Deadline) -> None:
        chars, start = 0, self.cursor
        for event in read(self._transcript, self.cursor):
            self._time = event.time or self._time
            if isinstance(event, events.Checkpoint):
                self.cursor = event.cursor
                if chars > BATCH_CHARS or not (deadline.remaining() or self.cursor == start):
                    return
            elif isinstance(event, events.Restart):
                self.is_from_start = True
            elif isinstance(event, events.Activity):
                self._folder = event.folder or self._folder
            else:
                for kind, text, subject in self._kept(event):
                    by_subagent = bool(event.parent) or kind == "report"
                    time = iso_time(self._time) if self._time else ""
                    self.entries.append(Entry(0, time, kind, text, subject, by_subagent))
                    chars += len(text) + len(subject)
        self.is_at_end = True

    def _kept(self, event: events.Event) -> Iterator[tuple[Kind, str, str]]:
        match event:
            case events.Message() if text := cleaned(event.text):
                yield "request" if event.role == "user" else "said", text, ""
            case events.Refusal():
                yield "refusal", cleaned(event.words), start_of(event.subject, SUBJECT_CHARS)
            case events.Answer():
                yield "answer", cleaned(event.words), start_of(event.question, SUBJECT_CHARS)
            case events.TurnState(ending="interrupted") if not event.parent:
                yield "interrupt", "", ""
            case events.Rewind() if event.requests:
                yield "rewind", "", str(event.requests)
            case events.Report() if text := cleaned(event.text):
                yield "report", text, ""
            case events.Proposal():
                state = "approved" if event.is_approved else "proposed"
                yield "plan", self._if_new_plan(event.text), state
            case events.Plan() if text := self._if_new_plan("\n".join(s for s, _ in event.steps)):
                yield "plan", text, "steps"
            case events.StepChange() if text := cleaned(event.text):
                yield "plan", text, "steps"
            case events.Command():
                yield _command(event)
            case events.Lookup():
                subject = start_of(event.subject, SUBJECT_CHARS)
                yield "failure" if event.output else "command", cleaned(event.output), subject
            case events.Edit():
                path = self._path(event.moved_to or event.path)
                lines = "" if holds_credentials(path) else cleaned("\n".join(event.added_lines))
                yield "edit", lines, start_of(path, SUBJECT_CHARS)

    def _if_new_plan(self, text: str) -> str:
        """A plan comes again when it is approved, and whenever a step is ticked off."""
        is_new, self._plan = text != self._plan, text
        return cleaned(text) if is_new else ""

    def _path(self, name: str) -> str:
        """From the top of the checkout that holds the file, if that is the session's or in it."""
        path = Path(os.path.normpath(Path(self._folder, name)))
        for folder in (self._folder, self._transcript.folder):
            with suppress(ValueError):
                return path.relative_to(self._top(folder)).as_posix()
        return path.as_posix()


def _command(event: events.Command) -> tuple[Kind, str, str]:
    command = both_ends_of(event.text, COMMAND_CHARS)
    output = "" if prints_secrets(event.text) else without_variables(event.output)
    if event.went_wrong:
        return "failure", excerpt(cleaned(output), FAILURE_CHARS), command
    return "command", both_ends_of(output, OUTPUT_CHARS), command
