"""What a transcript says, in one form for every client.

An event's text is whole, but for what is private. Pass it through `cleaning` before it is
stored or shown.
"""

from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, dataclass_transform

from crystal_agents.commands import has_failed

if TYPE_CHECKING:
    from datetime import datetime

Cursor = dict[str, Any]
"""Where to read on: JSON values that only the reader understands, without any of the session's
text. An empty one stands for the beginning."""

CallKind = Literal["command", "edit", "save", "plan step"]

Ending = Literal["answered", "quota", "error", "interrupted", "mid-turn"]
"""How the last turn stands. "mid-turn" has no mark: it is still running, or it was killed."""


class Unreadable(Exception):
    """A record that is not understood. The message is a reason for `doctor` to show."""


class Transcript(NamedTuple):
    client: str
    path: Path
    """For a session that shares a file with others, FILE/NAME, which is not on the disk."""
    size: int
    """This or `modified` changes whenever the session does, and only then."""
    modified: float
    folder: str
    """Where the session ran."""
    session: str = ""
    parent: str = ""
    """For a subagent, the session that started it."""
    events: "list[Event] | None" = None
    """If it is a list, a whole reading fills it, and so spares the next from the start."""
    excluded: list[str] | None = None
    """Folders in which nothing that the session does is read."""


# Not dataclasses: every hook imports this module, and would spend milliseconds making them.
@dataclass_transform(kw_only_default=True)
class _KeywordFields(SimpleNamespace):
    pass


class Event(_KeywordFields):
    session: str = ""
    time: "datetime | None" = None
    parent: str = ""
    """For a subagent, the session that started it."""


class Activity(Event):
    """The session was at work. A field is empty where the transcript does not say."""

    folder: str = ""
    branch: str = ""
    commit: str = ""


class Message(Event):
    """With the role "user", only what the person typed."""

    role: Literal["user", "agent"]
    text: str


class Refusal(Event):
    """The person refused a tool call or a plan."""

    subject: str
    """The command, the file or the tool's name. Empty for a plan."""

    words: str = ""
    """What they typed, if anything."""


class Answer(Event):
    """The person answered a question that the agent put through a tool."""

    question: str
    words: str


class Proposal(Event):
    """A plan in prose. If the person approves it, it comes again with `is_approved`."""

    text: str
    is_approved: bool = False


class Report(Event):
    """What a subagent told its session at the end."""

    text: str


class TurnState(Event):
    ending: Ending


class Rewind(Event):
    """The client took back the end of the conversation."""

    requests: int = 0
    """How many of the person's latest messages went with it."""


class Compaction(Event):
    pass


class Plan(Event):
    steps: list[tuple[str, str]]
    """The text and the status of each. They replace the earlier plan."""


class CallStarted(Event):
    """A tool call that has no result yet."""

    call_id: str
    kind: CallKind
    subject: str = ""
    """The command, the file or the step."""


class CallEnded(Event):
    """A call is over, whether it ran or was refused. Its `Outcome`, if any, comes before this."""

    call_id: str = ""
    command: str | None = None
    """In place of `call_id`, where a result names its command and not its call."""


class Outcome(Event):
    """What a tool did."""

    call_id: str | None = None
    """Set where the transcript has the call and its result apart."""


class Command(Outcome):
    text: str
    output: str
    failed: bool
    """By its exit code alone."""

    @cached_property
    def went_wrong(self) -> bool:
        """This also sees a failure behind a pipe."""
        return has_failed(self.text, self.output, self.failed)


class Edit(Outcome):
    path: str
    added_lines: list[str]
    moved_to: str = ""


class Lookup(Event):
    """A tool did not find the file or skill that it was given, or then found the one meant."""

    subject: str
    output: str
    """The error. Empty once it was found."""


class Save(Outcome):
    """The agent saved something with one of our tools."""


class StepChange(Outcome):
    """One step of the plan was added or changed. What is empty stays as it was."""

    step_id: str
    text: str
    status: str


class Problem(Event):
    """Something could not be read."""

    reason: str


class Restart(Event):
    """The cursor does not fit the transcript, so what follows is from its beginning."""


class Checkpoint(Event):
    """A place at which to stop. Reading on from `cursor` gives the events after this one."""

    cursor: Cursor
    bytes_read: int = 0
    bytes_left: int = 0
