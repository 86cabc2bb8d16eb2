"""The six task statuses, how free text maps to them, and what a move between them records."""

import re
from datetime import datetime
from typing import Literal

Status = Literal["in_progress", "pending", "backlog", "blocked", "canceled", "completed"]
ACTIVE: tuple[Status, ...] = ("in_progress", "pending", "backlog", "blocked")

_STAMPS = {"in_progress": "in_progress_at", "completed": "finished_at", "canceled": "canceled_at"}

_OPENINGS: dict[Status, str] = {
    "completed": "done|complete|completed|closed|finished|resolved|fixed|shipped|merged|released"
    "|delivered|implemented|archived",
    "canceled": "cancell?ed|dropped|abandoned|won'?t ?(fix|do)|obsolete|rejected|superseded",
    "in_progress": "in progress|wip|doing|started|active|ongoing|in review",
    "blocked": "blocked|waiting|on hold|stuck",
    "backlog": "backlog|someday|later",
}

# "Done except the tests" and "complete the migration" both have work left in them.
_UNFINISHED = re.compile(
    r"\b(when|once|if|unless|until|except|but|partly|partially|mostly|not|yet|needs?|awaiting"
    r"|waiting|pending|todo|remaining)\b|^\w+ after\b|^complete (the|a|an|this|by)\b"
)


def task_status(written: str) -> Status:
    """Anything that does not clearly mean finished counts as active."""
    words = " ".join(re.findall(r"[a-z']+", written[:100].lower().replace("\u2019", "'")))
    for status, opening in _OPENINGS.items():
        if re.match(rf"({opening})\b", words):
            # A cancellation often gives its reason: "dropped, not needed".
            hedged = status == "completed" and _UNFINISHED.search(words)
            return "pending" if hedged else status
    return "pending"


def stamps(new: Status, now: datetime) -> dict[str, datetime | None]:
    """The time fields that a move to `new` sets. A task that is reopened loses its end time."""
    cleared: dict[str, datetime | None] = {"finished_at": None, "canceled_at": None}
    return cleared | ({_STAMPS[new]: now} if new in _STAMPS else {})


def skips_work(old: str, new: Status) -> bool:
    """Whether this move completes a task that is not being worked on."""
    return new == "completed" and old in ("backlog", "pending", "blocked")
