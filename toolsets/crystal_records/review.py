"""Finding the memories that a person or an agent should look at again."""

from dataclasses import dataclass, field

from crystal_records.backend import Progress
from crystal_records.model import visibility
from crystal_records.model.record import SESSION_TYPE, Record
from crystal_records.model.where import Where
from crystal_records.search.disagreement import Relation, neighbours, relation
from crystal_records.vault import Vault

PAGE = 200


@dataclass
class Review:
    stale: list[Record] = field(default_factory=list)
    pairs: list[tuple[Relation, Record, Record]] = field(default_factory=list)
    """How each two are related, then the older and the newer."""


def memories(namespace: str, owner: str | None = None) -> Where:
    """The records that claim to be true now. Tasks, handoffs and archives only tell of work."""
    return visibility.current(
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


def review(vault: Vault, namespace: str, progress: Progress) -> Review:
    found, where = Review(), memories(namespace)
    total, compared = vault.count(where), set()
    for offset in range(0, total, PAGE):
        progress(offset, total)
        for record in vault.checked(vault.newest(where, PAGE, offset)):
            if record.stale:
                found.stale.append(record)
            for other in _neighbours(vault, record):
                older, newer = sorted((record, other), key=lambda r: (r.order, r.id))
                if (older.id, newer.id) not in compared and (related := relation(older, newer)):
                    found.pairs.append((related, older, newer))
                compared.add((older.id, newer.id))
    return found


def _neighbours(vault: Vault, record: Record) -> list[Record]:
    where = vault.access.allowed(memories(record.namespace, record.text("owner") or None))
    near = vault.backend.ask(lambda index: neighbours(index, where, record.title, record.content))
    return [other for other in near if other.id != record.id]
