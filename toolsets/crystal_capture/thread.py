"""What we keep of a session, whichever client ran it, and how far its transcript has been read.

This is stored, so all of its text is redacted and bounded.
"""

from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from crystal_agents.events import CallKind, Cursor, Ending

FIRST_TURNS, LATEST_TURNS = 3, 17
LINE_LENGTH = 400

StepStatus = Literal["pending", "in_progress", "completed"]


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
    """Hashes of the words that could be secrets: those in the record, and those edited out."""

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
