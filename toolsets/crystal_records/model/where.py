"""Choosing records, in terms that every backend understands, and which records hold now.

A view of what holds now, such as a briefing, asks for `current` records. A listing shows the
others too, each with its `marks`.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from types import MappingProxyType
from typing import Any, Literal

from crystal_records.light import Frozen
from crystal_records.model.record import Record

ARCHIVED = "archived"


class Where(Frozen):
    """Which records count. Every condition that is given must hold."""

    namespace: str
    kinds: Sequence[str] | None = None
    not_kinds: Sequence[str] = ()
    agent: str | None = None
    tags: Sequence[str] = ()
    recipient: str | None = None
    pending: bool | None = None
    """Applies to handoffs; other kinds pass."""

    private: bool = False
    """Include private records."""

    copies_of_private: bool = True
    """If false, even a count leaves out the archives of private tasks. Rows follow `private`."""

    current: bool = False
    """Leave out superseded and rejected records."""

    owner: str | None = None
    """Leave out records of another owner. Those with none stay in."""

    id: str | None = None
    code: str | None = None
    priority: int | None = None
    types: Sequence[str] | None = None
    not_types: Sequence[str] = ()
    statuses: Sequence[str] | None = None
    not_statuses: Sequence[str] = ()
    fields: Mapping[str, str] = MappingProxyType({})
    """Frontmatter values that must be equal. They are not indexed, so narrow by kind too."""

    created_within: tuple[date, date] | None = None
    """The first and the last day, in UTC."""

    reaching: str | None = None
    """An agent that the recipient must reach, by the rule of `Recipients`."""

    also_in: Sequence[str] = ()
    """Further namespaces, whose records count beside those of `namespace`."""

    pinned: bool = False
    """Only pinned records."""

    branch: str | None = None
    """The git branch on which it was saved, or that it was given."""

    not_agent: str | None = None

    only: Literal["private", "retired"] | None = None
    """Only private records, or only superseded and rejected ones."""

    in_any_case: bool = False
    """Compare `agent` and `tags` without regard to letter case."""

    @property
    def namespaces(self) -> list[str]:
        return list(dict.fromkeys([self.namespace, *self.also_in]))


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


def why_undeliverable(reopened: Record) -> str:
    """A sentence for whoever has reopened a handoff in vain, or else nothing."""
    if is_deliverable(reopened):
        return ""
    return f"It is {' and '.join(marks(reopened))}, so no agent will be given it."
