"""What we keep of a session, whichever client ran it. All of its text is redacted and bounded."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

Ending = Literal["answered", "quota", "error", "interrupted", "mid-turn"]
"""How the last turn stands. "mid-turn" has no mark: it is still running, or it was killed."""

StepStatus = Literal["pending", "in_progress", "completed"]


@dataclass
class Turn:
    request: str
    """The user's own words."""

    conclusion: str = ""
    """The last thing that the agent said in this turn."""


@dataclass
class Failure:
    command: str
    output: str
    """The end of what it printed."""

    passed_later: bool = False
    fixed_in_turn: int = 0
    """The number of the turn in which it first passed again."""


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

    failures: list[Failure] = field(default_factory=list)
    unfinished_command: str = ""
    """One that was started in the last turn and has no result."""

    plan: list[PlanStep] = field(default_factory=list)
    ending: Ending = "mid-turn"
    compactions: int = 0
    actions_since_save: int = 0
    """Edits and commands since the agent last saved something with one of our tools."""
