"""The six task statuses, and which of them a status in someone's own words amounts to."""

import re
from typing import Literal

Status = Literal["in_progress", "pending", "backlog", "blocked", "canceled", "completed"]
ACTIVE: tuple[Status, ...] = ("in_progress", "pending", "backlog", "blocked")

_OPENINGS: dict[Status, str] = {
    "completed": "done|complete|completed|closed|finished|resolved|fixed|shipped|merged|released"
    "|delivered|implemented|archived",
    "canceled": "cancell?ed|dropped|abandoned|won'?t ?(fix|do)|obsolete|rejected|superseded",
    "in_progress": "in progress|wip|doing|started|active|ongoing|in review",
    "blocked": "blocked|waiting|on hold|stuck",
    "backlog": "backlog|someday|later",
}


def task_status(written: str) -> Status:
    """Anything that does not clearly mean finished counts as active."""
    words = " ".join(re.findall(r"[a-z']+", written[:100].lower()))
    for status, opening in _OPENINGS.items():
        if re.match(
            rf"({opening})\b(?! (when|once|after|if|except|but|partly|partially)\b)", words
        ):
            return status
    return "pending"
