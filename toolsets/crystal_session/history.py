"""A task's history: a list at the end of its body, where people and searches both see it."""

import re
from datetime import UTC, datetime

from crystal_host import one_line

HEADING = "## History"

_ENTRY = re.compile(r"- \d{4}-\d\d-\d\dT")


def split(content: str) -> tuple[str, str]:
    """The description, and the history's entries."""
    description, found, entries = f"\n{content}".rpartition(f"\n{HEADING}\n")
    if found and _ENTRY.match(entries.lstrip()):
        return description.strip(), entries.strip()
    return content, ""


def join(description: str, *entries: str) -> str:
    listed = "\n".join(filter(None, entries))
    return f"{description}\n\n{HEADING}\n\n{listed}".strip() if listed else description


def entry(agent: str, move: str, comment: str) -> str:
    text = "\n  ".join(": ".join(filter(None, [move, comment])).splitlines())
    return f"- {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {one_line(agent)}: {text}"


def comments(content: str) -> list[str]:
    entries = split(content)[1]
    return f"\n{entries}".split("\n- ")[1:]
