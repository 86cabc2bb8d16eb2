"""Summarises a transcript's events as a thread, within limits of time, memory and size.

Of a subagent's work, a thread holds the edits, the result and the commands that passed.
"""

import copy
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crystal_agents import events
from crystal_agents.cleaning import both_ends_of, cleaned, start_of, without_injected
from crystal_agents.commands import NEW_COMMIT, steps_of
from crystal_agents.events import Transcript
from crystal_agents.reading import short_key
from crystal_agents.secret_output import holds_credentials, prints_secrets
from crystal_agents.transcripts import read
from crystal_capture.carrying_on import NO_LINE, line_digest
from crystal_capture.thread import (
    FIRST_TURNS,
    LATEST_TURNS,
    LINE_LENGTH,
    PendingCall,
    PlanStep,
    Progress,
    Proposal,
    Raw,
    StepStatus,
    Thread,
    Turn,
    note_failure,
    note_success,
)
from crystal_host import Deadline, one_line
from crystal_records.sessions.body import EDITED_OUT, REFUSED, SAYING
from crystal_records.staleness.checkout import Checkout

# Of a longer backlog, only the first request and the latest bytes are read, unless there is time.
LONGEST_BACKLOG, LATEST_BYTES = 16 * 2**20, 4 * 2**20
FIRST_REQUEST_BYTES = 4 * 2**20
_BYTES_PER_SECOND = 20 * 2**20

MOST_FILES, MOST_STEPS, MOST_REMARKS = 100, 30, 10
MOST_PENDING, MOST_REASONS = 30, 20
TELLING_LINE_CHARS, UNWRAPPED_LINE_CHARS = 8, 60
MESSAGE_LENGTH, NAME_LENGTH, PATH_LENGTH, PROPOSAL_LENGTH = 1500, 100, 4096, 60_000
UNREAD_REQUEST = "[A part of this long session was not read.]"

_GIT_COMMIT = re.compile(r"\bgit (?:-\S+ (?:[^-]\S* )?){0,5}commit\b")
_STATUSES: dict[str, StepStatus] = {"in_progress": "in_progress", "completed": "completed"}
_DROPPED = ("cancelled", "deleted")


def read_on(
    transcript: Transcript, progress: Progress | None, deadline: Deadline, *, may_skip: bool = True
) -> Progress:
    """A new `Progress` that includes the lines added since `progress`, as far as time allows."""
    builder = _Builder(transcript, copy.deepcopy(progress))
    try:
        builder.progress.caught_up = _read_events(transcript, builder, deadline, may_skip)
    except FileNotFoundError:
        # Clients delete old transcripts. What was read of this one still holds.
        builder.progress.caught_up = True
    except TimeoutError:
        raise  # The client has locked its database, so it is read the next time.
    except OSError as error:
        builder.could_not_read(f"the file ({error.strerror})")
    return builder.finished()


def _read_events(
    transcript: Transcript,
    builder: "_Builder",
    deadline: Deadline,
    may_skip: bool,
    last_bytes: int | None = None,
) -> bool:
    """Returns whether it came to the end."""
    for event in read(transcript, builder.progress.cursor, last_bytes):
        if not isinstance(event, events.Checkpoint):
            builder.add(event)
            continue
        builder.progress.cursor, builder.progress.caught_up = event.cursor, False
        if not (seconds := deadline.remaining()):
            return False
        affordable = max(LONGEST_BACKLOG, seconds * _BYTES_PER_SECOND)
        is_past_opening = builder.thread.turns or event.bytes_read > FIRST_REQUEST_BYTES
        if may_skip and is_past_opening and event.bytes_left > affordable:
            builder.could_not_read("the middle of a very long transcript")
            builder.progress.is_whole = builder.progress.known_until is not None
            # What the agent says next must not pass for its answer to the last request read.
            builder.asked(UNREAD_REQUEST)
            return _read_events(transcript, builder, deadline, False, LATEST_BYTES)
    return True


class _Builder:
    """Adds events to a thread. All text is cleaned and bounded here, or is marked as `Raw`."""

    def __init__(self, transcript: Transcript, progress: Progress | None) -> None:
        folder = start_of(transcript.folder, PATH_LENGTH)
        self.progress = progress or Progress(Thread(transcript.client, "", folder), is_whole=True)
        self.thread = self.progress.thread
        self._last_folder = self.thread.folder
        self._has_just_committed = False

    def finished(self) -> Progress:
        thread, pending = self.thread, self.progress.pending
        for turn in thread.turns:
            turn.conclusion = _message(turn.conclusion)
            turn.report = _message(turn.report)
        for failure in thread.failures:
            failure.repairs = [one_line(_line(command)) for command in failure.repairs]
        for step in thread.plan:
            step.text = _line(step.text)
        if thread.proposal:
            thread.proposal.text = _message(thread.proposal.text, PROPOSAL_LENGTH)
        for call in pending.values():
            call.prints_secrets |= call.kind == "command" and prints_secrets(call.subject)
            call.subject = _line(call.subject)
        thread.last_passed = _line(thread.last_passed)
        if isinstance(line := thread.last_line, Raw):
            # A secret could be guessed from its digest.
            thread.last_line = line_digest(line) if cleaned(line) == line else NO_LINE
        commands = (call.subject for call in reversed(pending.values()) if call.kind == "command")
        thread.unfinished_command = next(commands, "")
        return self.progress

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.Restart):
            self.progress.begin_anew()
        elif not self._is_repeat(event):
            add = self._add_subagents if event.parent else self._add_own
            add(event)
            self._note_last_change(event)

    def _note_last_change(self, event: events.Event) -> None:
        """By this a briefing can tell, without a clock, that someone else committed the work."""
        thread = self.thread
        if not isinstance(event, events.Edit):
            self._has_just_committed = False
        if isinstance(event, events.Command) and _commits(event.text):
            made = re.search(NEW_COMMIT, event.output)
            thread.last_line, thread.last_commit = "", made[2] if made else ""
            # The edits that follow at once are this command's own.
            self._has_just_committed = True
        elif isinstance(event, events.Edit) and event.path and not self._has_just_committed:
            if os.path.isabs(thread.changed_files[-1]):
                return
            if (line := _telling_line(event.added_lines)) and not holds_credentials(event.path):
                thread.last_line, thread.last_commit = Raw(line), ""
            elif not (thread.last_line or thread.last_commit):
                thread.last_line = NO_LINE

    def _add_own(self, event: events.Event) -> None:
        match event:
            case events.Activity():
                self._active(event)
            case events.Message(role="user"):
                self.asked(event.text)
            case events.Message() if without_injected(event.text).strip():
                self._turn().conclusion = Raw(event.text)
            case events.Report():
                self._turn().report = Raw(event.text)
            case events.Proposal():
                self._proposed(event)
            case events.Refusal():
                self._refused(event)
            case events.Answer():
                self._remark(f'The user answered "{start_of(event.question, 200)}"', event.words)
            case events.TurnState():
                self.thread.ending = event.ending
                if event.ending == "answered":
                    self.progress.pending = {}
            case events.Rewind():
                self._rewound(event.requests)
            case events.CallStarted():
                self._call_started(event)
            case events.Outcome():
                self._add_outcome(event)
            case events.CallEnded():
                self._call_ended(event)
            case events.Plan():
                self._planned(event.steps)
            case events.Compaction():
                self.thread.compactions += 1
            case events.Problem():
                self.could_not_read(event.reason)

    def _add_subagents(self, event: events.Event) -> None:
        match event:
            case events.Edit():
                self._changed(event.path)
                self._changed(event.moved_to)
            case events.Command() if not event.went_wrong:
                note_success(self.thread, event.text, event.output)
            case events.Refusal() if event.words:
                self._refused(event)
            case events.Problem():
                self.could_not_read(event.reason)

    def _is_repeat(self, event: events.Event) -> bool:
        """Whether the thread has this from before its transcript began anew."""
        progress, thread = self.progress, self.thread
        if not progress.known_until:
            return False
        if event.time and event.time > progress.known_until:
            progress.is_repeating = False
        elif isinstance(event, events.Message) and event.role == "user":
            # The time alone cannot tell, since the clock may have been put back.
            requests = [turn.request for turn in thread.turns]
            has_all = not (thread.turns_left_out or EDITED_OUT in "".join(requests))
            progress.is_repeating = not has_all or _message(Raw(event.text)) in requests
        return progress.is_repeating

    def _active(self, event: events.Activity) -> None:
        """A session keeps its first id, and its latest worktree, branch and commit."""
        thread = self.thread
        thread.session_id = thread.session_id or start_of(event.session, NAME_LENGTH)
        if event.folder and event.folder != self._last_folder:
            self._last_folder = event.folder
            thread.folder = _counterpart(thread.folder, event.folder)
        self._place(event.branch, event.commit)
        if event.time:
            thread.started = thread.started or event.time
            thread.last_active = max(event.time, thread.last_active or event.time)

    def _place(self, branch: str, commit: str) -> None:
        if branch and branch not in (self.thread.branch, "HEAD"):
            self.thread.branch = start_of(branch, LINE_LENGTH)
        if commit:
            self.thread.commit = start_of(commit, NAME_LENGTH)

    def asked(self, request: str) -> None:
        """Begin a turn. A request that is wholly private begins one too, with no words."""
        thread, turns = self.thread, self.thread.turns
        if turns:
            turns[-1].was_cut_short = thread.ending != "answered"
        if thread.ending == "answered":
            thread.earlier_files = len(thread.changed_files)
        turns.append(Turn(both_ends_of(request, MESSAGE_LENGTH)))
        if len(turns) > FIRST_TURNS + LATEST_TURNS:
            del turns[FIRST_TURNS]
            thread.turns_left_out += 1
        self.progress.pending, thread.ending, thread.last_passed = {}, "mid-turn", ""
        thread.last_line = thread.last_commit = ""

    def _turn(self) -> Turn:
        if not self.thread.turns:
            self.thread.turns.append(Turn(""))
        return self.thread.turns[-1]

    def _proposed(self, event: events.Proposal) -> None:
        thread = self.thread
        is_awaited = thread.proposal and thread.proposal.status == "proposed"
        if event.is_approved and not (thread.turns and (is_awaited or thread.ending == "mid-turn")):
            # The client began this turn, to carry out a plan from another session.
            title = start_of(event.text, LINE_LENGTH).partition("\n")[0].lstrip("# ")
            self.asked(f"Carry out the approved plan: {title.removeprefix('Plan: ')}")
        self._turn()
        status = "approved" if event.is_approved else "proposed"
        thread.proposal = Proposal(Raw(event.text), thread.turn_count, status)

    def _refused(self, event: events.Refusal) -> None:
        if event.subject:
            self._remark(f"{REFUSED}`{start_of(event.subject, 200)}`", event.words)
            return
        if self.thread.proposal:
            self.thread.proposal.status = "refused" if event.words else "set aside"
        if event.words:
            self._remark(f"{REFUSED}a plan", event.words)

    def _remark(self, occasion: str, words: str) -> None:
        turn, words = self._turn(), both_ends_of(words, MESSAGE_LENGTH)
        remark = one_line(occasion + SAYING + words if words else occasion)
        turn.remarks = [*turn.remarks, remark][-MOST_REMARKS:]

    def _rewound(self, requests: int) -> None:
        """Files stay as they are, since the person may have taken back only the conversation."""
        thread = self.thread
        for _ in range(min(requests, thread.turn_count)):
            if thread.turns_left_out and len(thread.turns) == FIRST_TURNS:
                thread.turns_left_out -= 1
            else:
                thread.turns.pop()
        thread.failures = [old for old in thread.failures if old.turn <= thread.turn_count]
        if thread.proposal and thread.proposal.turn > thread.turn_count:
            thread.proposal = None
        if thread.plan_turn > thread.turn_count:
            self._planned([])
        if requests:
            self.progress.pending, thread.last_passed = {}, ""
            is_open = thread.turns and thread.turns[-1].was_cut_short
            thread.ending = "interrupted" if is_open else "answered"
        elif thread.ending == "mid-turn":
            thread.ending = "interrupted"

    def _call_started(self, event: events.CallStarted) -> None:
        call = PendingCall(event.kind, Raw(event.subject))
        pending = self.progress.pending | {short_key(event.call_id): call}
        self.progress.pending = dict(list(pending.items())[-MOST_PENDING:])

    def _call_ended(self, event: events.CallEnded) -> None:
        pending = self.progress.pending
        if event.command is None:
            pending.pop(short_key(event.call_id), None)
        elif pending:
            ended = _line(Raw(event.command))
            self.progress.pending = {
                key: call for key, call in pending.items() if _line(call.subject) != ended
            }

    def _add_outcome(self, event: events.Outcome) -> None:
        # Our own copy of the call counts, since a person may have edited it out of the record.
        call = self.progress.pending.get(short_key(event.call_id or ""))
        match event:
            case events.Command():
                is_edited_out = call and EDITED_OUT in call.subject
                own = PendingCall("command", Raw(event.text))
                self._ran(call if call and is_edited_out else own, event)
            case events.Edit():
                self._changed(call.subject if call and call.kind == "edit" else event.path)
                self._changed(event.moved_to)
            case events.StepChange():
                self._step_changed(event.step_id, event.text, event.status)
            case events.Save():
                self.thread.actions_since_save = 0

    def _ran(self, call: PendingCall, event: events.Command) -> None:
        self.thread.actions_since_save += 1
        if event.went_wrong:
            self.thread.last_passed = ""
            note_failure(self.thread, call, event.output)
            return
        note_success(self.thread, call.subject, event.output)
        if _commits(event.text) and (made := re.search(NEW_COMMIT, event.output)):
            self._place(branch="" if " " in made[1] else made[1], commit=made[2])

    def _changed(self, file: str) -> None:
        thread = self.thread
        if not file:
            return
        thread.actions_since_save += 1
        thread.last_passed = ""
        for failure in thread.failures:
            failure.has_edits_since = True
        name = _relative(file, thread.folder)
        if name not in thread.changed_files:
            name = start_of(name, LINE_LENGTH)
        earlier = set(thread.changed_files[: thread.earlier_files]) - {name}
        others = [other for other in thread.changed_files if other != name]
        thread.changed_files = [*others, name][-MOST_FILES:]
        thread.earlier_files = len(earlier.intersection(thread.changed_files))

    def _planned(self, steps: Iterable[tuple[str, str]]) -> None:
        kept = [(words, status) for words, status in steps if status not in _DROPPED]
        self.thread.plan = [_step(Raw(words), status) for words, status in kept[:MOST_STEPS]]
        self.progress.step_keys = [""] * len(self.thread.plan)
        self.thread.plan_turn = self.thread.turn_count

    def _step_changed(self, step_id: str, words: str, status: str) -> None:
        steps = dict(zip(self.progress.step_keys, self.thread.plan, strict=False))
        steps.pop("", None)
        key = short_key(step_id)
        if status in _DROPPED:
            steps.pop(key, None)
        elif old := steps.get(key):
            steps[key] = _step(Raw(words) or old.text, status or old.status)
        elif words:
            steps[key] = _step(Raw(words), status)
            self.thread.plan_turn = self.thread.plan_turn or self.thread.turn_count
        self.progress.step_keys = list(steps)[-MOST_STEPS:]
        self.thread.plan = list(steps.values())[-MOST_STEPS:]

    def could_not_read(self, reason: str) -> None:
        problems, reason = self.progress.problems, start_of(reason, NAME_LENGTH)
        if reason not in problems and len(problems) >= MOST_REASONS:
            reason = "something else"
        problems[reason] = problems.get(reason, 0) + 1


def _commits(command: str) -> bool:
    return "commit" in command and any(map(_GIT_COMMIT.search, steps_of(command)))


def _telling_line(lines: Iterable[str]) -> str:
    """The longest, but rather one that no formatter would wrap."""
    telling = (line.strip() for line in lines if len(re.sub(r"\W", "", line)) >= TELLING_LINE_CHARS)
    return max(telling, key=lambda line: (len(line) <= UNWRAPPED_LINE_CHARS, len(line)), default="")


def _line(text: str) -> str:
    return start_of(text, LINE_LENGTH) if isinstance(text, Raw) else text


def _message(text: str, limit: int = MESSAGE_LENGTH) -> str:
    return both_ends_of(text, limit) if isinstance(text, Raw) else text


def _step(words: str, status: str) -> PlanStep:
    return PlanStep(words, _STATUSES.get(status, "pending"))


def _relative(file: str, folder: str) -> str:
    """From the top of `folder` if it is inside, though either is named through a link."""
    path = Path(os.path.normpath(Path(folder, file)))
    if path.is_relative_to(folder):
        return path.relative_to(folder).as_posix()
    with suppress(OSError, ValueError):
        path = Path(os.path.realpath(path)).relative_to(os.path.realpath(folder))
    return path.as_posix()


def _counterpart(folder: str, entered: str) -> str:
    """`folder`, or the same one in another of its repository's worktrees if that was entered."""
    with suppress(OSError, ValueError, RuntimeError):
        old, new = Checkout.holding(Path(folder)), Checkout.holding(Path(entered))
        if old and new and old.root != new.root and old.common_dir.samefile(new.common_dir):
            return start_of(str(new.root / old.workspace.relative_to(old.root)), PATH_LENGTH)
    return folder
