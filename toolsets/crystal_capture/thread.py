"""What we keep of a session, whichever client ran it, and how far its transcript has been read.

This is stored, so all of its text is redacted and bounded.
"""

import re
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from crystal_agents.cleaning import cleaned, start_of
from crystal_agents.commands import Job, excerpt, jobs_of, only_looks, purpose_of, steps_of
from crystal_agents.events import CallKind, Cursor, Ending
from crystal_agents.reading import short_key
from crystal_agents.secret_output import prints_secrets, without_variables
from crystal_records.sessions.body import EDITED_OUT

FIRST_TURNS, LATEST_TURNS = 3, 17
LINE_LENGTH = 400

StepStatus = Literal["pending", "in_progress", "completed"]

MOST_FAILURES, MOST_REPAIRS, OUTPUT_LENGTH = 12, 3, 600

# One that stopped at a conflict is never run again, but is concluded.
_MERGES = re.compile(r"git (?:merge|rebase|cherry-pick|pull)(?: |$)")
_CONCLUDES = re.compile(r"git (?:commit|\S+ --(?:continue|abort))")
_HEAD = re.compile(r"\| *head(?: -n)?(?: -?(\d{1,6}))?")


class Raw(str):
    """Text that is not cleaned until reading stops, since most of it is replaced before then."""


@dataclass
class Turn:
    request: str
    """The user's own words."""

    conclusion: str = ""
    """The last thing that the agent said in this turn."""

    remarks: list[str] = field(default_factory=list)
    """What the user refused or answered on the way, each on one line."""

    report: str = ""
    """The result of this turn's last subagent."""

    was_cut_short: bool = False
    """Whether the next request came before the answer."""


@dataclass
class Failure:
    command: str
    output: str
    """Both ends of what it printed, and the line that says why."""

    passed_later: bool = False
    fixed_in_turn: int = 0
    """The number of the turn in which it first passed again."""

    turn: int = field(default=0, compare=False)
    open_steps: list[str] = field(default_factory=list, compare=False)
    """For each job that may have failed and has not passed since, the keys of its reruns."""

    repairs: list[str] = field(default_factory=list, compare=False)
    """The last commands that were run before it passed."""

    has_edits_since: bool = field(default=False, compare=False)


@dataclass
class Proposal:
    """A plan in prose."""

    text: str
    turn: int
    status: str
    """A key of `body.PROPOSAL_STATUSES`."""


@dataclass
class PlanStep:
    text: str
    status: StepStatus


@dataclass
class Thread:
    client: str
    session_id: str
    folder: str = ""
    branch: str = ""
    commit: str = ""
    started: datetime | None = None
    last_active: datetime | None = None
    turns: list[Turn] = field(default_factory=list)
    turns_left_out: int = 0
    """A long session keeps its first turns and its latest."""

    changed_files: list[str] = field(default_factory=list)
    """From the top of `folder`, with forward slashes, if they are inside it."""

    earlier_files: int = 0
    """How many of those, from the first, were last changed for a request that was answered."""

    last_line: str = ""
    """A digest of the last turn's last line, or `NO_LINE`, unless it then committed."""

    last_commit: str = ""
    """The one that the last turn made, unless it then wrote a line."""

    failures: list[Failure] = field(default_factory=list)
    unfinished_command: str = ""
    """One that was started in the last turn and has no result."""

    last_passed: str = ""
    """A command that passed after the last request, edit and failure."""

    plan: list[PlanStep] = field(default_factory=list)
    plan_turn: int = 0
    proposal: Proposal | None = None
    ending: Ending = "mid-turn"
    compactions: int = 0
    actions_since_save: int = 0
    """Edits and commands since the agent last saved something with one of our tools."""

    @property
    def turn_count(self) -> int:
        return len(self.turns) + self.turns_left_out


@dataclass
class PendingCall:
    """A tool call that has no result yet."""

    kind: CallKind
    subject: str = ""
    """The command, the file or the step."""

    prints_secrets: bool = False
    """Decided on the whole command, since only the start of a long one is kept."""


@dataclass
class Progress:
    thread: Thread
    cursor: Cursor = field(default_factory=dict)
    caught_up: bool = False
    """False if the deadline came before the last whole line."""

    problems: dict[str, int] = field(default_factory=dict)
    """How often each kind of thing could not be read."""

    pending: dict[str, PendingCall] = field(default_factory=dict)
    step_keys: list[str] = field(default_factory=list)
    """What the client calls each step of the plan, if it changes them one at a time."""

    is_whole: bool = False
    """False if reading again would give more: a part was skipped, or release 0.2 read it."""

    second_reading: dict[str, Any] | None = None
    """That reading's own progress, until it has come to the end and replaces this one."""

    known_until: datetime | None = None
    """Set once a transcript has begun anew. What is no later than this may be a repeat."""

    is_repeating: bool = False
    written_words: list[str] = field(default_factory=list)
    removed_words: list[str] = field(default_factory=list)
    """Hashes of the words in the record, and of those that were edited out of it."""

    def begin_anew(self) -> None:
        """Keep the thread, and add to it what is new in a transcript from its beginning."""
        self.cursor, self.known_until, self.is_repeating = {}, self.thread.last_active, True
        # No one file holds it all now, so reading again would lose something.
        self.is_whole, self.second_reading = True, None

    def dump(self) -> dict[str, Any]:
        """As plain JSON values. The cursor's keys stand beside ours, as release 0.2 has them."""
        ours = dict(_adapter().dump_python(self, mode="json", exclude={"cursor"}))
        return self.cursor | ours

    @staticmethod
    def load(dumped: object) -> "Progress | None":
        """None if it is damaged, so that the transcript is read anew."""
        if not isinstance(dumped, dict):
            return None
        ours = {own.name for own in fields(Progress)}
        cursor = {key: value for key, value in dumped.items() if key not in ours}
        try:
            return _adapter().validate_python(dumped | {"cursor": cursor})
        except ValidationError:
            return None


@cache
def _adapter() -> TypeAdapter[Progress]:
    return TypeAdapter(Progress)


# Which failed commands have passed since, and what was run in between


def note_failure(thread: Thread, call: PendingCall, output: str) -> None:
    is_edited_out = EDITED_OUT in call.subject and not isinstance(call.subject, Raw)
    if not (command := call.subject if is_edited_out else start_of(call.subject, LINE_LENGTH)):
        return
    steps = _working_steps(call.subject)
    # A task runner names the task that failed, and so those before it have passed.
    complaints = " ".join(re.findall(r"(?m)^.{0,200}(?:ERROR|\*\*\*).{0,200}", output))
    words = set(re.findall(r"[\w-]+(?::[a-z][\w-]*)*|(?<=\[)\w+", complaints))
    words |= {word.partition(":")[0] for word in words}
    if named := [step for step in steps if step.split()[-1] in words]:
        _note_passing(thread, steps[: steps.index(named[0])])
    keys = _awaited(named or steps)
    others = [
        old
        for old in thread.failures
        if old.command != command and _open_steps(old)[-1:] != keys[-1:]
    ]
    is_secret = is_edited_out or call.prints_secrets or prints_secrets(call.subject)
    output = "" if is_secret else excerpt(cleaned(without_variables(output)), OUTPUT_LENGTH)
    failure = Failure(command, output, turn=thread.turn_count, open_steps=keys)
    thread.failures = [*others, failure][-MOST_FAILURES:]


def note_success(thread: Thread, command: str, output: str) -> None:
    # What `head` cut off may have told of a failure.
    if (head := _HEAD.search(command)) and output.count("\n") + 1 >= int(head[1] or 10):
        return
    steps = _working_steps(command)
    is_work = not all(map(only_looks, steps))
    # It is cleaned later, unless it is a copy that a person has edited out.
    line = Raw(command) if EDITED_OUT not in command else ""
    for failure in thread.failures if line and is_work else ():
        if not (failure.passed_later or set(_awaited(steps)) <= set(_open_steps(failure))):
            failure.repairs = [*failure.repairs, line][-MOST_REPAIRS:]
    _note_passing(thread, steps)
    if is_work:
        thread.last_passed = line


def _note_passing(thread: Thread, steps: list[str]) -> None:
    if not (failing := [failure for failure in thread.failures if not failure.passed_later]):
        return
    keys = {key for step in steps for job in jobs_of(step) for key in _shown_by(job)}
    keys |= {"merge" for step in steps if _CONCLUDES.match(step)}
    for failure in failing:
        if not (before := _open_steps(failure)):
            continue
        failure.open_steps = [ways for ways in before if keys.isdisjoint(ways.split())]
        if not failure.open_steps:
            failure.passed_later, failure.fixed_in_turn = True, thread.turn_count


def _open_steps(failure: Failure) -> list[str]:
    """Release 0.2 noted none."""
    return failure.open_steps or _awaited(_working_steps(failure.command))


def _working_steps(command: str) -> list[str]:
    steps = [step[:LINE_LENGTH] for step in steps_of(command)]
    return [step for step in steps if not only_looks(step)] or steps


def _awaited(steps: list[str]) -> list[str]:
    return [_ways_to_pass(job) for step in steps for job in jobs_of(step)]


@lru_cache(256)
def _ways_to_pass(job: Job) -> str:
    """The keys of all that would show this job to pass."""
    kind = purpose_of(job.task) if job.target or job.names else ""
    stand_in = "merge" if _MERGES.match(job.task) else kind
    return " ".join([stand_in, *sorted(map(_key, job.covered_by()))])


def _shown_by(job: Job) -> list[str]:
    """`make test` stands in for any chosen test, but `mypy` is not the whole of linting."""
    purpose = "" if job.target or job.names else purpose_of(f"{job.task} {job.options}".strip())
    return [_key(job), purpose if purpose in job.task else ""]


def _key(job: Job) -> str:
    return short_key(ascii(job))
