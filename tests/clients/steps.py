"""What the scripted model can do besides calling our tools, which is a (tool, arguments) pair."""

from dataclasses import dataclass
from pathlib import Path
from signal import Signals


@dataclass
class Shell:
    command: str


@dataclass
class Write:
    path: Path
    text: str


@dataclass
class Plan:
    """One step that is still to do."""

    step: str


@dataclass
class Say:
    """End the turn with this answer."""

    text: str


@dataclass
class Quota:
    """Refuse the request, as the vendor does when the user's allowance is used up."""


@dataclass
class Signal:
    """Start a command that does not end, and signal the client while it runs."""

    number: Signals
    # The command makes this file and runs until it is gone, so that it cannot outlive the test.
    marker = "still-running"
    command = f"touch {marker}; while [ -e {marker} ]; do sleep 0.1; done"
