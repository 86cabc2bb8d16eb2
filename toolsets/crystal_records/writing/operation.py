"""One write from its lock to its commit, in the vault or in the store of sessions."""

from collections.abc import Iterator
from contextlib import contextmanager

from crystal_records.writing.writer import HasAccess, Writer


@contextmanager
def operation(owner: HasAccess, *, reads: bool, alone: bool = False) -> Iterator[Writer]:
    backend = owner.access.backend
    with backend.locked(reads, alone):
        writer = Writer(owner)
        yield writer
        if writer.changes:
            backend.commit(list(writer.changes.values()))
