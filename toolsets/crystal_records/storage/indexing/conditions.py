"""Turning a `Where` into SQL, for both backends. The quick hook loads this, so it is light."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from crystal_records.model.record import Recipients
from crystal_records.model.where import Where


class Statement(dict[str, Any], ABC):
    """The values of one statement, gathered while its text is put together.

    Each method gives a piece of that text. A subclass is a dialect of SQL.
    """

    PLACEHOLDER: str
    EACH_TAG: str
    """A source with a row for each tag of `records`, in the column `value`."""

    COPIES_PRIVATE: str
    """The condition that `records` is the archive of a private task.

    A completed task's archive is a copy of the task, and opens with a link to it. A link into
    another namespace does not count, or a token could use one to probe for private tasks.
    """

    def add(self, value: Any) -> str:
        """The placeholder that stands for this value."""
        name = f"v{len(self)}"
        self[name] = value
        return self.PLACEHOLDER.format(name)

    def label(self, text: str) -> str:
        """The form in which the index holds a value that is looked up whole."""
        return text

    def one_of(self, column: str, texts: Sequence[str]) -> str:
        labels = list(map(self.label, texts))
        # Only with a plain equality does a planner see that an index gives the rows in order.
        if len(labels) == 1:
            return f"{column} = {self.add(labels[0])}"
        return self._in_list(column, labels)

    def passes(
        self, where: Where, namespaces: Sequence[str] | None = None, in_tallies: bool = False
    ) -> str:
        """The condition that `records` passes the filter, in its own namespaces or in these.

        The tallies have no link data, so they include the archives of private tasks.
        """
        conditions = [self.one_of("namespace", namespaces or where.namespaces), "NOT duplicate"]
        for column, wanted, unwanted in (
            ("kind", where.kinds, where.not_kinds),
            ("type", where.types, where.not_types),
            ("status", where.statuses, where.not_statuses),
            ("agent", None, [where.not_agent] if where.not_agent else []),
            ("owner", ["", where.owner] if where.owner else None, []),
        ):
            if wanted is not None:
                conditions.append(self.one_of(column, wanted))
            if unwanted:
                conditions.append(f"NOT {self.one_of(column, unwanted)}")
        equal = {
            "id": where.id,
            "code": where.code and where.code.upper(),
            "agent": None if where.in_any_case else where.agent,
            "recipient": where.recipient and where.recipient.casefold(),
            "branch": where.branch,
        }
        conditions += [self.one_of(column, [value]) for column, value in equal.items() if value]
        if where.priority:
            conditions.append(f"priority = {self.add(where.priority)}")
        tags = [tag.lstrip("#") for tag in where.tags]
        if where.in_any_case:
            conditions += [self._equals_in_any_case("agent", where.agent)] if where.agent else []
            for condition in (self._equals_in_any_case("value", tag) for tag in tags):
                conditions.append(f"EXISTS (SELECT 1 FROM {self.EACH_TAG} WHERE {condition})")
        elif tags:
            conditions.append(self._has_tags(tags))
        if where.fields:
            conditions.append(self._has_fields(where.fields))
        if where.reaching:
            reach = Recipients.reaching(where.reaching)
            named = self.one_of("recipient", reach.names)
            conditions.append(f"({named} OR {self._starts_with('recipient', reach.prefix)})")
        if where.pending is not None:
            pending = f"pending = {self.add(where.pending)}"
            # Without the OR, an index can skip the handoffs that were read.
            only_handoffs = list(where.kinds or ()) == ["handoff"]
            conditions.append(pending if only_handoffs else f"(kind <> 'handoff' OR {pending})")
        if not where.private:
            conditions.append("NOT private")
        if not (in_tallies or (where.private and where.copies_of_private)):
            conditions.append(f"NOT {self.COPIES_PRIVATE}")
        if where.created_within:
            first, last = where.created_within
            start, end = _microseconds(first), _microseconds(last + timedelta(days=1))
            conditions.append(f"created >= {self.add(start)} AND created < {self.add(end)}")
        if where.pinned:
            conditions.append(f"pinned = {self.add(True)}")
        if where.only:
            conditions.append("private" if where.only == "private" else "NOT current")
        if where.current:
            conditions.append("current")
        return " AND ".join(conditions)

    @abstractmethod
    def records_in(self, rows: Sequence[int]) -> str:
        """A source called `records` that has only these rows, and that the planner starts from."""

    @abstractmethod
    def _in_list(self, column: str, labels: list[str]) -> str: ...

    @abstractmethod
    def _has_tags(self, tags: list[str]) -> str: ...

    @abstractmethod
    def _equals_in_any_case(self, column: str, text: str) -> str:
        """Neither database's `lower` can be relied on beyond ASCII."""

    @abstractmethod
    def _has_fields(self, fields: Mapping[str, str]) -> str: ...

    @abstractmethod
    def _starts_with(self, column: str, prefix: str) -> str: ...


def from_texts(expression: str) -> str:
    """Its value in the row of long texts that belongs to `records`."""
    return f"(SELECT {expression} FROM $texts WHERE $texts.n = records.n)"


def cases_of(letter: str) -> str:
    return "".join({one for one in (letter, letter.lower(), letter.upper()) if len(one) == 1})


def tallies_suffice(where: Where) -> bool:
    """Whether the counts that an index keeps for each sort of record can answer this filter."""
    named = (where.id, where.code, where.agent, where.not_agent, where.recipient, where.reaching)
    others = (where.priority, where.pinned, where.branch, where.tags, where.fields)
    return where.copies_of_private and not any((*named, *others, where.created_within))


def _microseconds(day: date) -> int:
    """The value of `created` at the start of this day."""
    return int(datetime.combine(day, time(), UTC).timestamp()) * 10**6
