"""A task's history: a list at the end of its body, where people and searches both see it."""

import re
from datetime import UTC, datetime

from crystal_host.util.text import one_line
from crystal_records.markdown.frontmatter import iso_time
from crystal_records.markdown.splices import section

HEADING = "## History"

_ENTRY = re.compile(r"^(?=- \d{4}-\d\d-\d\dT)", re.MULTILINE)


def split(content: str) -> tuple[str, str]:
    """The description, and the history's entries."""
    if not (span := _section(content)):
        return content, ""
    return content[: span[0]].strip(), content[span[0] :].partition("\n")[2].strip()


def appended(content: str, entry: str) -> str:
    """The content with one more entry, and not another byte changed."""
    if not (span := _section(content)):
        return f"{content}\n\n{HEADING}\n\n{entry}".lstrip("\n")
    return f"{content[: span[1]]}\n{entry}{content[span[1] :]}"


def _section(content: str) -> tuple[int, int] | None:
    span = section(content, HEADING)
    entries = content[slice(*span)].partition("\n")[2] if span else ""
    return span if _ENTRY.match(entries.lstrip()) else None


def dated(entries: str) -> list[str]:
    """Each entry, with any undated lines that a person wrote under it."""
    return [text.rstrip() for text in _ENTRY.split(entries)[1:]]


def join(description: str, *entries: str) -> str:
    listed = "\n".join(filter(None, entries))
    return f"{description}\n\n{HEADING}\n\n{listed}".strip() if listed else description


def entry(agent: str, move: str, comment: str) -> str:
    text = "\n  ".join(": ".join(filter(None, [move, comment])).splitlines())
    return f"- {iso_time(datetime.now(UTC))} {one_line(agent)}: {text}"


def comments(content: str) -> list[str]:
    entries = split(content)[1]
    return f"\n{entries}".split("\n- ")[1:]
