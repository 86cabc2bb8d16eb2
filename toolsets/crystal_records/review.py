"""Finding the memories that a person or an agent should look at again."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from crystal_host.util.stamps import short_hash
from crystal_records.model.record import SESSION_TYPE, USER_NAMESPACE, Record
from crystal_records.model.where import Where, current, marks
from crystal_records.search.disagreement import Relation, neighbours, relation
from crystal_records.vault import Vault
from crystal_records.writing.writer import Writer

PAGE = 1000

DISTINCT_FROM = "distinct_from"
"""The memories that a person has kept beside this one: each id, with a hash of both texts."""


class Pair(NamedTuple):
    relation: Relation
    older: Record
    newer: Record


def memories(namespace: str, owner: str | None = None) -> Where:
    """The records that claim to be true now. Tasks, handoffs and archives only tell of work."""
    return current(
        namespace,
        owner=owner,
        not_kinds=["task", "handoff", "receipt", "snapshot"],
        not_types=["task_archive", SESSION_TYPE],
    )


def may_correct(vault: Vault, record: Record) -> list[Record]:
    """The other memories that this one seems to contradict."""
    # The record is already saved, so an index that is not ready costs only this advice.
    if vault.context.host.serving and not vault.backend.catch_up(0):
        return []
    others = _neighbours(vault, record)
    return [other for other in others if relation(other, record) == "contradiction"]


def pair_of(first: Record, second: Record) -> Pair | None:
    """How two memories disagree or repeat each other, if they seem to."""
    older, newer = sorted((first, second), key=lambda record: (record.order, record.id))
    # Release 0.2 noted only the id.
    is_kept = {older.id, _as_compared(older, newer)} & {*newer.items(DISTINCT_FROM)}
    related = None if is_kept else relation(older, newer)
    return Pair(related, older, newer) if related else None


def keep_both(writer: Writer, older: Record, newer: Record) -> None:
    """They are no pair again until the title or the content of either changes."""
    if loaded := writer.load(newer.id):
        others = [item for item in loaded.items(DISTINCT_FROM) if not item.startswith(older.id)]
        writer.update(loaded, {DISTINCT_FROM: [*others, _as_compared(older, loaded)]})


def keep_one(vault: Vault, writer: Writer, dropped: Record, kept: Record) -> None:
    old, successor = writer.load(dropped.id), writer.load(kept.id)
    if old and successor:
        heir = writer.supersede(old, successor)
        if heir.files and not successor.files:
            # Without evidence, the inherited files could never make it stale.
            grounds = vault.renewed_grounds(heir, {}, None)
            writer.update(heir, {key: grounds[key] for key in grounds.keys() - heir.fields})


def _as_compared(older: Record, newer: Record) -> str:
    return f"{older.id} {short_hash(f'{older.digest} {newer.digest}', 12)}"


class Review:
    """Goes through some namespaces and the user-wide one: for staleness, and then for pairs.

    It works for a moment at a time, so what it has found can be shown long before the end.
    """

    def __init__(self, namespaces: Sequence[str]) -> None:
        self.stale: dict[str, Record] = {}
        self.unchecked: set[str] = set()
        """The ids of those that could not be compared with the code."""

        self.pairs: dict[tuple[str, str], Pair] = {}
        self.total = self.checked = self.compared = 0
        self._where = replace(memories(namespaces[0]), also_in=[*namespaces, USER_NAMESPACE])

    @property
    def is_done(self) -> bool:
        return min(self.checked, self.compared) >= self.total

    def covers(self, vault: Vault, record: Record) -> bool:
        """Whether a record that was found earlier is still one to review."""
        return not marks(record) and any(vault.is_in(record, n) for n in self._where.namespaces)

    def renew(self, vault: Vault) -> None:
        """Begin each finished pass again. What was found stays until it is looked at again."""
        if self.checked >= self.total:
            self.checked = 0
        if self.compared >= self.total:
            self.compared = 0
        self.total = vault.count(self._where)
        if vault.checkout is None:
            self.checked = self.total

    def check(self, vault: Vault, until: float) -> None:
        """Look for stale memories until that time on the monotonic clock."""
        self.checked = self._advance(vault, self.checked, self._check, until)

    def compare(self, vault: Vault, until: float) -> None:
        self.compared = self._advance(vault, self.compared, self._compare, until)

    def _advance(
        self, vault: Vault, done: int, examine: Callable[[Vault, Record], None], until: float
    ) -> int:
        while done < self.total and time.monotonic() < until:
            if not (page := vault.newest(self._where, PAGE, done)):
                return self.total
            for record in page:
                examine(vault, record)
                done += 1
                if time.monotonic() > until:
                    break
        return min(done, self.total)

    def _check(self, vault: Vault, record: Record) -> None:
        if (checked := checked_in_full(vault, record)).stale:
            self.stale[record.id] = checked
        else:
            self.stale.pop(record.id, None)
        if checked.unchecked:
            self.unchecked.add(record.id)
        else:
            self.unchecked.discard(record.id)

    def _compare(self, vault: Vault, record: Record) -> None:
        for other in _neighbours(vault, record):
            if pair := pair_of(record, other):
                self.pairs[pair.older.id, pair.newer.id] = pair


def checked_in_full(vault: Vault, record: Record) -> Record:
    """Like `Vault.checked`, however much time the records before it have taken."""
    if vault.checkout:
        vault.checkout.allow_more_time()
    return vault.checked([record])[0]


def _neighbours(vault: Vault, record: Record) -> list[Record]:
    where = vault.access.allowed(memories(record.namespace, record.text("owner") or None))
    near = vault.backend.ask(lambda index: neighbours(index, where, record.title, record.content))
    return [other for other in near if other.id != record.id]
