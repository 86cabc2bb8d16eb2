"""Which records hold now, and how the others are marked.

A view of what holds now, such as a briefing, asks for `current` records. A listing shows the
others too, each with its `marks`.
"""

from typing import Any

from crystal_records.model.record import Record
from crystal_records.model.where import Where

ARCHIVED = "archived"


def current(
    namespace: str, *, archived: bool = False, private: bool = False, **conditions: Any
) -> Where:
    """The records that hold now. Archived and private ones are left out unless asked for."""
    hidden = () if archived else (ARCHIVED,)
    return Where(namespace, current=True, private=private, not_statuses=hidden, **conditions)


def marks(record: Record) -> list[str]:
    """Each reason why the record no longer holds."""
    states = {
        "rejected": record.rejected,
        "superseded": record.superseded,
        ARCHIVED: record.status == ARCHIVED,
    }
    return [mark for mark, applies in states.items() if applies]


def retirement(record: Record) -> str | None:
    """The mark that says the record is wrong or replaced. An archived one is only put away."""
    return "superseded" if record.superseded else "rejected" if record.rejected else None


def is_deliverable(handoff: Record) -> bool:
    """Superseding a handoff marks it read, so one that is pending again was reopened on purpose."""
    return handoff.pending and set(marks(handoff)) <= {"superseded"}
