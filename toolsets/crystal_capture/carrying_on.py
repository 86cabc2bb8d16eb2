"""What an agent is told so that it can carry on: another's unfinished work, or its own thread.

A piece of work is done by one session, or by several that carried on from each other.
"""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath

from crystal_agents.commands import only_looks, purpose_of, steps_of
from crystal_host import ClientEvent, Context, Section, one_line, short_hash
from crystal_host.util import git
from crystal_records import Vault
from crystal_records.render import fenced, inert_lines
from crystal_records.sessions import body
from crystal_records.sessions.presence import is_alive, own_session, presence_of
from crystal_records.sessions.session import (
    CLOCK_MARGIN,
    ENDINGS,
    MAX_FILES,
    SHOWN_FOR,
    Exchange,
    FailedCommand,
    Session,
    both_ends,
    failure_line,
    files_line,
    heading,
    labelled,
    last_said,
    record_id,
)
from crystal_records.sessions.store import Sessions
from crystal_records.staleness.checkout import COMMIT, SECONDS, CallState, Checkout

TITLE = "Where work stopped"
ON_THIS_MACHINE = "crystal-host captured this on this machine."
OWN_THREAD = "Your conversation was compacted. This is what crystal-host captured of it before."

QUIET_AFTER = timedelta(minutes=10)
MAX_CONSIDERED, MAX_SHOWN, MAX_FAILURES = 50, 3, 3
MAX_REQUESTS, MAX_REMARKS, PLAN_CHARS = 3, 4, 1400
LATEST_FILES = 10
NO_LINE = "none"
"""The `last_line` of a turn whose edits left no line to look for, as a deletion does."""
# A request that is shorter may mean nothing without what it replies to.
SELF_CONTAINED_CHARS = 200

RUNNING = "is still running, so do not take the same work"
MAY_BE_RUNNING = "was last seen in the middle of a turn, and may still be running"
MAY_BE_THIS_ONE = f"{MAY_BE_RUNNING}, or be your own"
QUIET = "has gone quiet in the middle of a turn, with its client still open"
STOPPED = "stopped in the middle of a turn"

MAX_CARRY_ON_CHARS = 120
_CARRY_ON = r"""(?ix)
    \W*(?:(?:ok|okay|please|now|just|hi|so|can\s+you|could\s+you|let['\u2019]?s)\W+)*
    (?:(?:carry\s+on|keep\s+going|take\s+over|pick\s+(?:it\s+|this\s+)?up\s+(?:from\s+)?where)\b
      | (?:continue|resume|proceed|go\s+on|go\s+ahead|finish(?:\s+up)?|weiter|contin[uú]a|继续)
        (?:\W+(?:please|it|this|that|with|the|my|our|your|work|working|task|job))*
        (?:\W*$|\W+(?:from|where|what)\b)
      | where\s+(?:did|were)\s+we\b
    )"""


class Tree:
    """The working tree that is being briefed. It knows nothing where there is no checkout."""

    def __init__(self, checkout: Checkout | None, call_state: CallState) -> None:
        self.checkout, self._call_state = checkout, call_state

    @cached_property
    def uncommitted(self) -> list[str] | None:
        """None if git could not say."""
        until = time.monotonic() + SECONDS
        return self.checkout.uncommitted(until, self._call_state) if self.checkout else []

    def may_be_uncommitted(self, files: Sequence[str]) -> bool:
        if self.uncommitted is None:
            return bool(files)
        return not set(files).isdisjoint(self.uncommitted)

    def files_of(self, session: Session) -> list[str]:
        """The files that it changed inside its folder, from the top of the checkout."""
        below = PurePosixPath()
        if self.checkout and (own := Checkout.holding(Path(session.folder))):
            below = PurePosixPath(own.workspace.relative_to(own.root).as_posix())
        return [str(below / file) for file in session.changed_files if not os.path.isabs(file)]

    def was_committed_after(self, session: Session) -> bool:
        """Whether someone has committed what it left. No clock is asked, as any may be wrong."""
        if not (self.checkout and (files := self.files_of(session))):
            return False
        ask = partial(git.run, self.checkout.root, self.checkout.until)
        latest, digest = files[-LATEST_FILES:], session.record.text("last_line")
        # Release 0.2 noted only the latter.
        commit = session.record.text("last_commit") or session.record.text("commit")
        has_changed = has_last_edit = False
        with suppress(git.NoAnswer):
            has_moved = COMMIT.fullmatch(commit) and not self.checkout.commit.startswith(commit)
            if has_moved and ask("rev-list", "-1", f"{commit}..HEAD", "--", *files):
                # A commit that was only reworded or rebased brings nothing new.
                has_changed = bool(ask("diff-tree", "-r", commit, "HEAD", "--", *files))
        with suppress(git.NoAnswer):
            if digest and digest != NO_LINE:
                text = ask("grep", "-hI", "-e", ".", "HEAD", "--", *latest)
                has_last_edit = digest in map(line_digest, text.splitlines())
            elif digest and self._is_place_of(session):
                # Its edit is no longer waiting here, and not because git ignores the file.
                has_last_edit = bool(ask("rev-list", "-1", "HEAD", "--", files[-1]))
        with suppress(git.NoAnswer):
            if has_changed != has_last_edit:
                # One sign alone proves little about work that may be in the stash.
                return not ask("diff-tree", "-r", "refs/stash^", "refs/stash", "--", *latest)
        return has_changed or has_last_edit

    def _is_place_of(self, session: Session) -> bool:
        own = None if session.is_shared else Checkout.holding(Path(session.folder))
        return bool(own and self.checkout and own.root == self.checkout.root)


def line_digest(line: str) -> str:
    """A formatter may change a line's white space, quotes and commas."""
    return short_hash(re.sub(r"\W", "", line), 8)


@dataclass
class Work:
    sessions: list[Session]
    """The first that worked on it comes first."""

    files: list[str]

    @property
    def last(self) -> Session:
        return self.sessions[-1]

    @property
    def was_cut_off(self) -> bool:
        return self.last.ending in ENDINGS and self.last.ending != "answered"

    @cached_property
    def turns(self) -> list[Exchange]:
        return [turn for session in self.sessions for turn in session.exchanges]

    @cached_property
    def open_turns(self) -> list[Exchange]:
        """From the latest request with a task of its own, or the unanswered ones before it."""
        turns = self.turns
        tasks = (place for place, turn in enumerate(turns) if _has_task(turn))
        start = max(tasks, default=0)
        while start and not turns[start - 1].is_answered:
            start -= 1
        return turns[start:]

    @property
    def proposal(self) -> Exchange | None:
        """The latest plan in prose, unless the work has moved on from it."""
        for place, turn in reversed(list(enumerate(self.turns))):
            if turn.proposal:
                is_current = place >= len(self.turns) - len(self.open_turns)
                is_waiting = turn.proposal_status != "approved" and not self.files
                return turn if is_current or is_waiting or self.open_steps else None
        return None

    @property
    def failures(self) -> list[FailedCommand]:
        """What still fails, the latest first. A slip that the work went on from is left out."""
        seen = {failed.command: failed for session in self.sessions for failed in session.failures}
        first_open = min((turn.number for turn in self.open_turns), default=0)
        has_gone_on = not self.was_cut_off and self.last.last_passed

        def matters(failed: FailedCommand) -> bool:
            steps = [step[:200] for step in steps_of(failed.command) if not only_looks(step)]
            if has_gone_on or 0 < failed.turn < first_open:
                return any(purpose_of(step) not in ("", "run") for step in steps)
            return bool(steps)

        return [one for one in reversed(seen.values()) if not one.passed_later and matters(one)]

    @property
    def open_steps(self) -> list[str]:
        planned = [session for session in self.sessions if session.has_plan]
        return planned[-1].open_steps if planned else []

    @property
    def has_open_plan(self) -> bool:
        is_waiting = self.proposal and self.proposal.proposal_status != "approved"
        return bool(self.open_steps or is_waiting)

    def is_unfinished(self, later: Sequence["Work"], tree: Tree) -> bool:
        last, files = self.last, set(self.files)
        if last.ending not in ENDINGS or any(files.intersection(work.files) for work in later):
            return False
        is_open = self.was_cut_off or self.has_open_plan
        if files:
            return tree.may_be_uncommitted(self.files) or (
                (is_open or bool(self.failures and not tree.checkout))
                and not tree.was_committed_after(last)
            )
        # It left nothing in the tree, so any later change means that the user has moved on.
        if any(work.files for work in later):
            return False
        return is_open or bool(self.failures and not later)


def where_work_stopped(context: Context, namespace: str) -> Section:
    """The sessions that are still at work here, then those that stopped unfinished.

    Only the latest of those is shown, and any other that was cut off with changes uncommitted.
    """
    vault = Vault(context)
    if not (sessions := _sessions_here(vault, namespace)):
        return Section(TITLE, [])
    tree = Tree(vault.checkout if namespace == vault.namespace() else None, context.state)
    own = own_session(context, sessions)
    states = {session.id: _state(context, session) for session in sessions}
    running = {key for key, state in states.items() if state == RUNNING and key != own}
    sessions = [
        session
        for session in sessions
        if session.id in running or _has_begun(session, is_own=session.id == own)
    ]
    pieces = pieces_of_work(sessions, tree, running)
    items, has_stopped_one = [], False
    for position, work in enumerate(pieces):
        state = states[work.last.id]
        is_left_half_done = work.was_cut_off and tree.may_be_uncommitted(work.files)
        is_passed_over = has_stopped_one and state != RUNNING and not is_left_half_done
        if work.last.id == own or is_passed_over:
            continue
        # Work that a wrong clock has dated in the future may not really be the later.
        later = [other for other in pieces[:position] if other.last.last_active <= _latest_time()]
        if state == RUNNING or work.is_unfinished(later, tree):
            items.append((state, _entry(work, state)))
            has_stopped = state not in (RUNNING, MAY_BE_RUNNING, MAY_BE_THIS_ONE)
            has_stopped_one |= has_stopped and work.last.last_active <= _latest_time()
    # A session that is still running must not lose its place to older leftovers.
    items[1:] = sorted(items[1:], key=lambda item: item[0] != RUNNING)
    if shown := [entry for _, entry in items[:MAX_SHOWN]]:
        shown[0] = "\n".join([shown[0], *_uncommitted(tree)])
    return Section(TITLE, shown, order=2, more=context.listed("recall") or "")


def own_thread(context: Context, event: ClientEvent) -> str:
    """The caller's own work. Empty if none was captured."""
    vault, own = Vault(context), record_id(context.client, context.session_id)
    sessions, tree = _sessions_here(vault, vault.namespace()), Tree(vault.checkout, context.state)
    running = {
        session.id
        for session in sessions
        if session.id != own and _state(context, session) == RUNNING
    }
    for work in pieces_of_work(sessions, tree, running):
        if any(session.id == own for session in work.sessions):
            entry = inert_lines("\n".join([_entry(work, "is this one"), *_uncommitted(tree)]))
            return "\n".join([OWN_THREAD, fenced(_within_a_third(entry, event))])
    return ""


def beside_briefing(section: Section, event: ClientEvent) -> str:
    """The section by itself, for a server's briefing."""
    shown = [line for entry in section.items for line in inert_lines(entry)]
    return "\n".join([ON_THIS_MACHINE, fenced(f"== {TITLE} ==\n{_within_a_third(shown, event)}")])


def _within_a_third(lines: list[str], event: ClientEvent) -> str:
    """The first two lines, and as many more as fit in a third of the event's room."""
    while lines[2:] and event.size("\n".join(lines)) > event.room / 3:
        lines = lines[:-1]
    return "\n".join(lines)


def _sessions_here(vault: Vault, namespace: str) -> list[Session]:
    """The sessions on this branch or in this worktree, or all if neither is known."""
    context, since = vault.context, datetime.now(UTC) - SHOWN_FOR
    latest = Sessions(vault).latest(namespace, since=since)
    if not latest or context.caller.remote or namespace != vault.namespace():
        return _worth_considering(latest)
    checkout = vault.checkout

    @cache
    def is_here(folder: str) -> bool:
        if not checkout:
            return Path(folder).resolve() == context.workspace.resolve()
        holder = checkout.holding(Path(folder)) if Path(folder).is_dir() else None
        return holder is not None and holder.root == checkout.root

    branch = checkout.branch if checkout else ""
    here = [
        session
        for session in latest
        if is_here(session.folder) or (branch and session.branch == branch)
    ]
    return _worth_considering(here)


def _worth_considering(sessions: list[Session]) -> list[Session]:
    """The latest, and older ones that were cut off. A plugin may start sessions by the dozen."""
    older = [old for old in sessions[MAX_CONSIDERED:] if old.ending != "answered"]
    return sessions[:MAX_CONSIDERED] + older[:MAX_CONSIDERED]


def _latest_time() -> datetime:
    return datetime.now(UTC) + CLOCK_MARGIN


def _has_begun(session: Session, is_own: bool) -> bool:
    """A session that was told to carry on and got nowhere must not hide the one before it."""
    if session.changed_files or session.failures or session.has_plan:
        return True
    if is_own or all(map(only_carries_on, session.requests)):
        return session.ending == "answered"
    return True


def _state(context: Context, session: Session) -> str:
    if session.ending != "mid-turn":
        return ENDINGS.get(session.ending, "")
    presence = None if context.caller.remote else presence_of(context, session)
    is_running = is_alive(presence) if presence else None
    is_recent = abs(datetime.now(UTC) - session.last_active) < QUIET_AFTER
    if is_running:
        return RUNNING if is_recent or session.record.text("unfinished_command") else QUIET
    if is_running is None and is_recent:
        return MAY_BE_THIS_ONE if session.agent == context.client else MAY_BE_RUNNING
    return STOPPED


def _entry(work: Work, state: str) -> str:
    """The lines that matter most come first, since a small budget cuts from the end."""
    last, turns = work.last, work.open_turns
    earlier = [
        f"{session.agent} [{one_line(session.record.code, 100)}]" for session in work.sessions[:-1]
    ]
    # A plan is written from what the subagents found.
    report = turns[-1].report if turns and work.was_cut_off and not work.proposal else ""
    passed = last.last_passed if work.was_cut_off else ""
    return "\n".join(
        [
            heading(last, state),
            *_requests(work),
            *_remarks(work),
            *_proposal(work),
            *labelled("Next steps", "; ".join(work.open_steps), 500),
            *_changes(work),
            *map(failure_line, work.failures[:MAX_FAILURES]),
            *labelled("Had just run, and it passed", passed, 200),
            *labelled("Had started", last.record.text("unfinished_command"), 200),
            *last_said(work.sessions, 800),
            *labelled("A subagent reported", report, 400),
            *labelled("Carried on from", ", ".join(earlier[-3:]), 200),
        ]
    )


def _changes(work: Work) -> list[str]:
    """The last that were changed are kept, if not all fit."""
    last = work.last
    has_moved_on = last.earlier_files and work.open_turns != work.turns
    endings = tuple(f"/{file}" for file in last.changed_files[last.earlier_files :])
    lately = [file for file in work.files if not has_moved_on or f"/{file}".endswith(endings)]
    earlier = [file for file in reversed(work.files) if file not in lately]
    return [
        *files_line("Changed", lately[-MAX_FILES:] + lately[:-MAX_FILES]),
        *files_line("Changed for earlier requests", earlier, most=4),
    ]


def _requests(work: Work) -> list[str]:
    turns = work.open_turns
    *unanswered, latest = [turn.request for turn in turns if _has_task(turn)] or [""]
    lines = labelled("Request", both_ends(latest, 900), 900)
    for request in reversed(unanswered[1 - MAX_REQUESTS :]):
        lines += labelled("Asked before that, and cut short", both_ends(request, 500), 500)
    # If nothing was said since, `last_said` gives the same words.
    is_reply = turns and len(turns[0].request) < SELF_CONTAINED_CHARS and work.turns[len(turns) :]
    if is_reply and any(turn.conclusion for turn in turns):
        before = work.turns[-len(turns) - 1].conclusion
        lines += labelled("In reply to", both_ends(before, 600), 600)
    return lines


def _remarks(work: Work) -> list[str]:
    """A reason for a refusal holds for the whole work, and all else for its own request."""
    done = work.turns[: len(work.turns) - len(work.open_turns)]
    refusals = [line for turn in done for line in turn.remarks if line.startswith(body.REFUSED)]
    remarks = [line for line in refusals if body.SAYING in line]
    remarks += [line for turn in work.open_turns for line in turn.remarks]
    return [f"  {both_ends(line, 500)}" for line in list(dict.fromkeys(remarks))[-MAX_REMARKS:]]


def _proposal(work: Work) -> list[str]:
    if not (turn := work.proposal):
        return []
    holder = next(session for session in reversed(work.sessions) if session.proposal)
    status = body.PROPOSAL_STATUSES[turn.proposal_status]
    code = one_line(holder.record.code, 100)
    return [f"  Plan: {status} Recall {code} for all of it. In short: {_outline(turn.proposal)}"]


def _outline(plan: str) -> str:
    """The start of each of its sections, without code."""
    prose = "".join(plan.replace("**", "").split("```")[::2])
    title, *rest = [text.strip() for text in re.split(r"(?m)^#+ ", prose) if text.strip()] or [""]
    sections = [one_line(text) for text in (title, *(text for text in rest if "\n" in text))]
    width = PLAN_CHARS
    while width > 60 and sum(min(len(text), width) + 3 for text in sections) > PLAN_CHARS:
        width -= 10
    return one_line(" | ".join(one_line(text, width) for text in sections), PLAN_CHARS)


def _uncommitted(tree: Tree) -> list[str]:
    if tree.uncommitted is None:
        return [
            "  Uncommitted now: unknown, since git gave no answer. `crystal-host doctor` says why."
        ]
    return files_line("Uncommitted now", tree.uncommitted)


def pieces_of_work(sessions: Sequence[Session], tree: Tree, running: set[str]) -> list[Work]:
    """`sessions` and the result have the last active first. `running` holds ids."""
    pieces: list[Work] = []
    for session in reversed(sessions):
        files = tree.files_of(session)
        before = [work for work in reversed(pieces) if work.last.id not in running]
        if earlier := _carried_on_by(session, files, before):
            pieces.remove(earlier)
            files = list(dict.fromkeys([*earlier.files, *files]))
        pieces.append(Work([*(earlier.sessions if earlier else ()), session], files))
    return pieces[::-1]


def only_carries_on(request: str) -> bool:
    return len(request) <= MAX_CARRY_ON_CHARS and bool(re.match(_CARRY_ON, request))


def _has_task(turn: Exchange) -> bool:
    return bool(turn.request.strip()) and not only_carries_on(turn.request)


def _carried_on_by(session: Session, files: list[str], before: list[Work]) -> Work | None:
    if session.proposal:
        for work in before:
            if work.last.proposal and work.last.proposal.proposal == session.proposal.proposal:
                return work
    if only_carries_on("".join(session.requests[:1])):
        # A question that was asked and answered in between is not what "carry on" means.
        open_ended = (w for w in before if w.was_cut_off or w.files or w.has_open_plan)
        return next(open_ended, before[0] if before else None)
    cut_off = (work for work in before if work.was_cut_off)
    return next((work for work in cut_off if set(files).intersection(work.files)), None)
