"""What repaired a failed command: the steps taken until it ran without that error."""

from collections.abc import Sequence
from typing import NamedTuple

from crystal_agents.commands import only_looks, steps_of
from crystal_history.conversation import COMMANDS, Entry

MAX_STEPS = 40


class Repair(NamedTuple):
    steps: list[Entry]
    """What was said, edited and run after the failure."""

    rerun: Entry | None
    """The run that no longer had the error. None if there was none."""


def repair_of(conversation: Sequence[Entry], failure: Entry, error: str) -> Repair:
    """`error` is one line of the failure's output."""
    ran = _programs(failure)
    steps: list[Entry] = []
    for entry in conversation[failure.n : failure.n + MAX_STEPS]:
        if entry.by_subagent != failure.by_subagent:
            continue
        if entry.kind in COMMANDS and ran & _programs(entry):
            if entry.kind == "command" or (steps and error not in entry.text):
                return Repair(steps, entry)
        elif entry.kind in ("said", "edit", "command"):
            steps.append(entry)
    return Repair(steps, None)


def _programs(command: Entry) -> set[str]:
    return {
        " ".join(step.split()[:2]) for step in steps_of(command.subject) if not only_looks(step)
    }
