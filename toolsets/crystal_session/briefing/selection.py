"""Choosing what a briefing may show, best first. Nothing is chosen twice."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

from crystal_host import ToolError
from crystal_records import ACTIVE, Hit, Record, render
from crystal_records.model.adopted import ADOPTER, is_loaded_by
from crystal_records.model.record import (
    LESSON_TYPES,
    SUMMARY_TYPE,
    TASK_ARCHIVE_TYPE,
    USER_NAMESPACE,
)
from crystal_records.model.where import Where
from crystal_records.note_scopes import REPLACED_BY_NOTES
from crystal_session.searching import search
from crystal_session.tool_parts import RepoView

NEW_DECISIONS = 3
MAX_TASKS = 10
MAX_ADOPTED, ADOPTED_CANDIDATES = 5, 60
MAX_CANDIDATES = 300
SHORTEST_ENTRY = 60
RELEVANCE_SHARE, IMPORTANCE_SHARE = 0.3, 0.7


class Memories:
    """The memories of this repo and the user-wide ones, in the briefing's three lists."""

    def __init__(
        self,
        view: RepoView,
        query: str | None,
        type_filter: str | None,
        limit: int | None,
        budget: int,
        reader: str,
    ) -> None:
        self._view, self._vault, self._budget, self._reader = view, view.vault, budget, reader
        self._depth = max(min(budget // SHORTEST_ENTRY, MAX_CANDIDATES), limit or 0)
        self._with_adopted = view.current(
            not_kinds=["task", "handoff", "receipt"],
            types=[type_filter] if type_filter else None,
            not_types=[SUMMARY_TYPE],
        )
        self._where = self._with_adopted.but(not_agent=ADOPTER)
        self._chosen: dict[str, Record] = {}
        self._replaced = view.vault.context.state.get(REPLACED_BY_NOTES, ())
        self._has_decisions = type_filter in (None, "decision")
        self._checked: dict[str, Record] = {}
        self._at_hand_ids: set[str] = set()
        self._in_order = _stale_last if query else _stale_last_of_each_sort
        names = dict.fromkeys([self._where.namespace, view.vault.namespace(USER_NAMESPACE)])
        self._types = {name: self._possible_types(name) for name in names}
        self._matches = 0

        pinned = self._most_important(self._with_adopted.but(pinned=True))
        self.add_marks(pinned)
        self.pinned = self._choose(_stale_last(self._as_checked(pinned)))
        if query:
            relevant = self._search(query, limit)[:limit]
        else:
            relevant = [*self._best(with_decisions=bool(type_filter)), *self._adopted()]
        self._relevant = self._choose(self._within(limit, relevant, self._in_order))
        self._decisions = self._choose(self._within(limit, self._best_decisions(), _stale_last))

        counts = Counter(self._vault.count_by_type(self._with_adopted.but(also_in=[*names])))
        counts -= Counter(record.type for record in self._chosen.values())
        other_decisions = 0 if type_filter and not query else counts.pop("decision", 0)
        self.decision_total = len(self.decisions) + other_decisions
        self.relevant_total = self._matches if query else len(self.relevant) + counts.total()

    @property
    def relevant(self) -> list[Record]:
        """In the order that the checks so far give them."""
        return self._in_order(self._as_checked(self._relevant))

    @property
    def decisions(self) -> list[Record]:
        return _stale_last(self._as_checked(self._decisions))

    @property
    def at_hand(self) -> int:
        """How many of the relevant memories, from the first, bear on the work in the checkout."""
        return sum(record.id in self._at_hand_ids and not record.stale for record in self.relevant)

    def add_marks(self, records: list[Record]) -> bool:
        """Check these against the code. Returns whether any got a mark that it did not have.

        Checking takes time, so it is left until a memory is about to be shown.
        """
        new = self._vault.checked(record for record in records if record.id not in self._checked)
        self._checked |= {record.id: record for record in new}
        return any(map(render.marks_as_data, new))

    def _search(self, query: str, limit: int | None) -> list[Record]:
        where = self._with_adopted.but(also_in=[USER_NAMESPACE])
        depth = limit or self._budget // 300
        found, _ = search(self._view, where, query, depth + len(self._chosen))
        hits = [hit for hit in found if self._is_news(hit.record)]
        self._matches = len(hits)
        return [hit.record for hit in sorted(hits[:depth], key=_merit, reverse=True)]

    def _best(self, with_decisions: bool) -> list[Record]:
        """Decisions have a list of their own, so only older ones that bear on the work are here."""
        left_out = () if with_decisions else ("decision",)
        where = self._where.but(not_types=[SUMMARY_TYPE, TASK_ARCHIVE_TYPE, *left_out])
        reserved = set() if with_decisions else {record.id for record in self._new_decisions}
        at_hand = [record for record in self._bearing_on_checkout() if record.id not in reserved]
        self._at_hand_ids = {record.id for record in at_hand}
        lessons = self._most_important(where, only=LESSON_TYPES)
        found = sorted([*lessons, *self._most_important(where)], key=_rank)
        found += self._most_important(self._where, only=[TASK_ARCHIVE_TYPE])
        return self._candidates([*sorted(at_hand, key=_rank), *found])

    def _adopted(self) -> list[Record]:
        """Only a few adopted records, since they would outnumber what was saved on purpose."""
        where = self._with_adopted.but(agent=ADOPTER)
        found = self._vault.most_important(where, ADOPTED_CANDIDATES)
        return list(filter(self._is_news, found))[:MAX_ADOPTED]

    def _is_news(self, record: Record) -> bool:
        is_told = record.id in self._chosen or record.id in self._replaced
        return not (is_told or is_loaded_by(record, self._reader))

    def _bearing_on_checkout(self) -> list[Record]:
        """Records saved on this branch, unless it is the default one, or about a changed file."""
        checkout = self._vault.checkout
        if checkout is None or self._view.namespace != self._vault.namespace():
            return []
        where = self._where.but(not_types=[SUMMARY_TYPE, TASK_ARCHIVE_TYPE])
        changed = set(checkout.changed_files(self._vault.context.state))
        naming = self._vault.naming(where, sorted(changed), self._depth)
        found = [record for record in naming if changed.intersection(record.files)]
        if checkout.branch not in ("", checkout.default_branch):
            found += self._vault.newest(where.but(branch=checkout.branch), self._depth)
        return found

    @cached_property
    def _new_decisions(self) -> list[Record]:
        where = self._where.but(kinds=["decision"])
        newest = self._vault.newest(where, NEW_DECISIONS + len(self.pinned))
        return [record for record in newest if record not in self.pinned][:NEW_DECISIONS]

    def _best_decisions(self) -> list[Record]:
        if not self._has_decisions:
            return []
        older = sorted(self._most_important(self._where, only=["decision"]), key=_rank)
        return self._candidates([*self._new_decisions, *older])

    def _possible_types(self, namespace: str) -> set[str]:
        """Archives of private tasks count too, since only then do the index's tallies answer."""
        where = self._vault.access.allowed(self._with_adopted.but(namespace=namespace))
        where = where.but(copies_of_private=True)
        return set(self._vault.backend.ask(lambda index: index.count_by_type(where)))

    def _most_important(self, where: Where, only: Iterable[str] | None = None) -> list[Record]:
        """The best of each of the types `only`, or else of all."""
        types = [name for name in only or () if name in (where.types or [name])]
        allowed = [name for name in types if name not in where.not_types]
        wheres = [where] if only is None else [where.but(types=[name]) for name in allowed]
        # Asking about one namespace at a time lets the index answer without sorting.
        return [
            record
            for typed in wheres
            for namespace, possible in self._types.items()
            if possible.intersection(typed.types or possible)
            for record in self._enough(typed.but(namespace=namespace))
        ]

    def _enough(self, where: Where) -> list[Record]:
        """A few usually overfill the budget, and loading more would only keep a session waiting."""
        few = self._vault.most_important(where, self._depth // 4)
        overfills = sum(map(self._size, few)) > 2 * self._budget and not where.pinned
        if overfills or len(few) < self._depth // 4:
            return few
        return self._vault.most_important(where, self._depth)

    def _size(self, record: Record) -> int:
        """About the least room that its entry takes."""
        return SHORTEST_ENTRY + min(len(record.content), self._budget // 12)

    def _candidates(self, records: Iterable[Record]) -> list[Record]:
        """Twice what could fit, since some may turn out stale."""
        kept: dict[str, Record] = {}
        room = 2 * self._budget
        for record in records:
            if room > 0 and record.id not in kept and record.id not in self._chosen:
                kept[record.id] = record
                room -= self._size(record)
        return list(kept.values())

    def _within(
        self,
        limit: int | None,
        records: list[Record],
        in_order: Callable[[list[Record]], list[Record]],
    ) -> list[Record]:
        """A limit must not cut off a sound record for a stale one, so all are checked first."""
        if not limit:
            return records
        self.add_marks(records)
        return in_order(self._as_checked(records))[:limit]

    def _as_checked(self, records: list[Record]) -> list[Record]:
        return [self._checked.get(record.id, record) for record in records]

    def _choose(self, records: list[Record]) -> list[Record]:
        # They are laid out as if sound, and `add_marks` checks each before it is shown.
        records = [
            record if record.id in self._checked else record.but(was_compared=True)
            for record in filter(self._is_news, records)
        ]
        self._chosen |= {record.id: record for record in records}
        return records


def active_tasks(view: RepoView) -> tuple[list[tuple[Record, Record | None]], int]:
    """The most urgent tasks, each with the open task that it waits for, and how many are active."""
    active = view.current(kinds=["task"], statuses=ACTIVE)
    ready: list[tuple[Record, Record | None]] = []
    waiting: list[tuple[Record, Record | None]] = []
    for task in view.vault.most_urgent(active, 10 * MAX_TASKS):
        awaited = _open_dependency(view, task)
        (waiting if awaited else ready).append((task, awaited))
        if len(ready) == MAX_TASKS:
            break
    return [*ready, *waiting][:MAX_TASKS], view.vault.count(active)


def _open_dependency(view: RepoView, task: Record) -> Record | None:
    # A dependency whose file is damaged must not cost the whole briefing.
    with suppress(ToolError):
        other = view.vault.get(key) if (key := task.text("depends_on")) else None
        if other and other.status in ACTIVE and not (other.superseded or other.rejected):
            return other
    return None


def _merit(hit: Hit) -> float:
    return RELEVANCE_SHARE * hit.relevance + IMPORTANCE_SHARE * hit.record.importance / 5


def _rank(record: Record) -> tuple[int, bool, int]:
    return -record.importance, record.type not in LESSON_TYPES, -record.order


def _stale_last(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: bool(record.stale))


def _stale_last_of_each_sort(records: Iterable[Record]) -> list[Record]:
    """Memories, then chores, then what was adopted."""
    return sorted(
        _stale_last(records),
        key=lambda record: (record.agent == ADOPTER, record.type == TASK_ARCHIVE_TYPE),
    )
