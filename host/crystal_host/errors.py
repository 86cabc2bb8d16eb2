"""Failures that a person or a model is meant to read."""

from collections.abc import Iterable, Sequence


class HostError(Exception):
    """An expected failure. Its message names the cause and the fix, and is shown as it is."""


class ToolError(HostError):
    """Raised by a tool to fail its call with a message for the model."""

    can_run_again = False
    """The call lost a race and has changed nothing, so the pipeline starts the tool anew."""


class NotOffered(HostError):
    """A set has a tool of this name, but it is disabled or held back."""

    def __init__(self, reason: str, tool: str, tool_set: str) -> None:
        super().__init__(reason)
        self.tool, self.tool_set = tool, tool_set


class InvalidValues(HostError):
    """`problems` has each bad value's place, such as `("tags", 0)`, and what is wrong with it."""

    def __init__(self, message: str, problems: Sequence[tuple[Sequence[str | int], str]]) -> None:
        super().__init__(message)
        self.problems = problems


class LockBusy(HostError):
    """Another process held a lock for too long."""


def describe(error: BaseException) -> str:
    """One line about any exception, for places where a traceback would be noise."""
    if isinstance(error, HostError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    return f"{type(error).__name__}: {error}"


def suggest(word: str, known: Iterable[str]) -> str:
    """A "did you mean" sentence with a leading space, or nothing when no name is close."""
    from difflib import get_close_matches

    folded = {name.lower(): name for name in known}
    close = get_close_matches(word[:100].lower(), folded, n=1)
    return f" Did you mean '{folded[close[0]]}'?" if close else ""
