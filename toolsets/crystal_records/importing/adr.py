"""Recognising an architecture decision record, and reading its status and date."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from crystal_records import parse_time

FOLDERS = {"adr", "adrs", "decisions", "decision-records", "architecture-decisions"}
_NAMED = re.compile(r"(?i)adr[-_ ]?\d")
_NUMBER = re.compile(r"(?i)(?:adr[-_ ]?)?0*(\d{1,6})(?!\d|-\d\d-\d\d)")
_STATUS = re.compile(r"(?i)proposed|draft|accepted|approved|rejected|deprecated|super[sc]eded")
_SUPERSEDED = re.compile(r"(?im)^\W*(?:super[sc]eded|replaced)\b(?: by:?[*_]*(.*))?")
_HEAD_CHARS = 3000


@dataclass(frozen=True)
class Adr:
    number: str | None
    status: str
    date: datetime | None
    superseded_by: str | None
    """The successor as the ADR names it. It is "" if the ADR does not say which."""


def read_adr(path: Path, title: str, status: str, body: str) -> Adr | None:
    """`status` is the frontmatter's, if it has one."""
    head = body[:_HEAD_CHARS]
    status = status or _labelled(head, "status") or _under_heading(head, "status")
    is_named = _NAMED.match(path.stem) or _NAMED.match(title)
    is_filed = path.parent.name.lower() in FOLDERS or _NUMBER.match(path.stem)
    names_adr = re.search(r"(?i)\badr\b", status)
    if not (is_named or ((is_filed or names_adr) and _STATUS.search(status))):
        return None
    superseded = _SUPERSEDED.search(status)
    return Adr(
        number_in(path.stem) or number_in(title),
        status.strip().partition("\n")[0].strip("*_ "),
        parse_time(_labelled(head, "date")),
        (superseded[1] or "").strip() if superseded else None,
    )


def number_in(name: str) -> str | None:
    """The number that starts a name such as `ADR-0002`, `0002-use-queues` or `[2. Queues](…)`."""
    found = _NUMBER.match(name.lstrip("[*_ "))
    return found[1] if found else None


def _labelled(text: str, label: str) -> str:
    found = re.search(rf"(?im)^[-*_ ]*{label}[*_]*:[*_ ]*(\S.*)", text)
    return found[1].strip() if found else ""


def _under_heading(text: str, heading: str) -> str:
    found = re.search(rf"(?im)^#+ *{heading} *$((?:\n(?!#).*)*)", text)
    return found[1].strip() if found else ""
