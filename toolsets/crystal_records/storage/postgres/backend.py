"""One call's connection to a vault in PostgreSQL. `backend.Backend` says what each method means."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from crystal_host import Context, Deadline, ToolError
from crystal_records.backend import TRASH, Backend, Change, Index, Meaning, Progress, T
from crystal_records.markdown.document import MAX_BYTES
from crystal_records.storage.indexing.embedding import is_installed
from crystal_records.storage.postgres.connection import Connection
from crystal_records.storage.postgres.database import CONFLICTS, Conflict, Database, open_database
from crystal_records.storage.postgres.embedder import Embedder, drop_unused_vectors
from crystal_records.storage.postgres.queries import PostgresIndex
from crystal_records.storage.postgres.writing import index_changes, is_indexed, rebuild_index

MAX_RETRIES = 2

_VAULT_LOCK = "the whole vault"

# The database's clock, because the replicas' own clocks may disagree about which file is newest.
_TIME = """coalesce(
    (SELECT modified_ns FROM files WHERE path = %(moved_from)s),
    %(modified_ns)s::bigint,
    (extract(epoch FROM clock_timestamp()) * 1e9)::bigint
)"""
_CREATE = f"""
INSERT INTO files (path, bytes, modified_ns) VALUES (%(path)s, %(after)s, {_TIME})
ON CONFLICT DO NOTHING
"""
_REPLACE = f"""
UPDATE files SET bytes = %(after)s, modified_ns = {_TIME}, changed_at = DEFAULT
WHERE path = %(path)s AND bytes = %(before)s
"""
_DELETE = "DELETE FROM files WHERE path = %(path)s AND bytes = %(before)s"
_TRASHED = f"""
SELECT path, changed_at FROM files WHERE path LIKE '{TRASH}%' AND path ILIKE '%.md'
ORDER BY changed_at DESC, row DESC
"""


@dataclass(frozen=True, eq=False)
class DatabaseStore:
    """A vault in a database, as a process holds it open."""

    database: Database
    embedder: Embedder | None = None


def database_store(context: Context) -> Iterator[DatabaseStore]:
    database, embedder, stop = context.use(open_database), None, threading.Event()
    if context.settings.semantic and is_installed():
        embedder = Embedder(context.settings.semantic_model, context.host.places.home, database)
        if context.host.serving:
            embedder.start(stop, lambda: True)
    try:
        yield DatabaseStore(database, embedder)
    finally:
        stop.set()


class PostgresBackend(Backend):
    """A write is one transaction, which locks each path before it looks at it.

    The index changes in that same transaction, so it is never behind the files.
    """

    has_parallel_writers = True

    def __init__(self, store: DatabaseStore, deadline: Deadline, serving: bool) -> None:
        self._store, self._deadline, self._serving = store, deadline, serving
        self.embedder = store.embedder
        self._locks: _Locks | None = None

    def place_of(self, path: str = "") -> str:
        database = f"the database at {self._store.database.name}"
        return f"{database}, as {path}" if path else database

    def rebuild(self, progress: Progress | None = None) -> None:
        transaction = partial(self._store.database.connection, self._deadline)
        for _ in range(MAX_RETRIES):
            with suppress(Conflict):
                rebuild_index(transaction, progress)
                return
        rebuild_index(transaction, progress)

    def ask(self, question: Callable[[Index], T]) -> T:
        with self._transaction() as connection:
            return question(PostgresIndex(connection))

    def meaning(self, query: str, namespaces: Sequence[str]) -> Meaning | None:
        if not (embedder := self._store.embedder):
            return None
        return embedder.meaning(query, namespaces, self._deadline, self._serving)

    def read(self, path: str) -> tuple[bytes, int] | None:
        return self._read(path, MAX_BYTES + 1)

    def read_whole(self, path: str) -> tuple[bytes, int] | None:
        return self._read(path, None)

    def exists(self, path: str) -> bool:
        self.lock(f"file {path}")
        return self._read(path, 0) is not None

    def paths(self) -> list[str]:
        rows = self._rows("SELECT path FROM files ORDER BY path")
        return [path for (path,) in rows if is_indexed(path.removeprefix(TRASH))]

    def stamps(self, folder: str) -> dict[str, str]:
        sql = "SELECT path, modified_ns::text FROM files WHERE path > %s AND path < %s"
        # "0" is the character after "/".
        return dict(self._rows(sql, [folder, f"{folder[:-1]}0"]))

    def trashed(self) -> dict[str, float]:
        return {path: time.timestamp() for path, time in self._rows(_TRASHED)}

    def erase_traces(self, purged_ids: Sequence[str]) -> None:
        """A file's rows and vectors went with it. Release 0.2 left the vectors of edited text."""
        if not purged_ids:
            with self._store.database.connection(self._deadline) as connection:
                drop_unused_vectors(connection)

    def frozen(self) -> AbstractContextManager[object]:
        return self._transaction()

    @contextmanager
    def locked(self, reads: bool, alone: bool = False) -> Iterator[None]:
        enclosing = self._locks
        with self._store.database.connection(self._deadline) as connection:
            self._locks = _Locks(connection, alone)
            try:
                yield
            finally:
                self._locks = enclosing

    def lock(self, name: str) -> None:
        if self._locks:
            self._locks.take(name)

    def try_lock(self, name: str) -> bool:
        return self._locks is None or self._locks.take_if_free(name)

    def commit(self, changes: Sequence[Change]) -> None:
        assert self._locks, "a commit needs `locked`"
        for path in sorted(change.path for change in changes):
            self.lock(f"file {path}")
        with self._transaction() as connection:
            for _ in range(MAX_RETRIES):
                # Rolling back to this savepoint frees the rows that the other side waits for. The
                # paths stay locked, so what the writer has decided still holds.
                with suppress(*CONFLICTS), connection.transaction():
                    _write(connection, changes)
                    return
            _write(connection, changes)

    def _read(self, path: str, limit: int | None) -> tuple[bytes, int] | None:
        # Many writes read the whole trash, and would all wait for each other if that locked it.
        if not path.startswith(TRASH):
            self.lock(f"file {path}")
        if not _is_storable(path):
            return None
        column = "bytes" if limit is None else f"substr(bytes, 1, {limit})"
        with self._transaction() as connection:
            sql = f"SELECT {column}, modified_ns FROM files WHERE path = %s"
            return connection.execute(sql, [path], binary=True).fetchone()

    def _rows(self, sql: str, values: list[str] | None = None) -> list[Any]:
        with self._transaction() as connection:
            return connection.execute(sql, values).fetchall()

    def _transaction(self) -> AbstractContextManager[Connection]:
        """The one that this call has open, or else a new one for reading."""
        return self._store.database.connection(self._deadline, snapshot=True)


class _Locks:
    """The locks of one write. PostgreSQL frees them when its transaction ends, however that is."""

    def __init__(self, connection: Connection, alone: bool) -> None:
        """Ordinary writers share the vault's lock, so that only a writer who is `alone` waits."""
        self._connection, self._alone = connection, alone
        self._held: set[str] = set()
        take = "pg_advisory_xact_lock" if alone else "pg_advisory_xact_lock_shared"
        connection.execute(f"SELECT {take}(%s)", [_lock_key(_VAULT_LOCK)])

    def take(self, name: str) -> None:
        """Wait for the name. The statements that follow see all that its last holder wrote."""
        # A move or a purge touches more files than the server has room for locks.
        if not self._alone and name not in self._held:
            self._connection.execute("SELECT pg_advisory_xact_lock(%s)", [_lock_key(name)])
            self._held.add(name)

    def take_if_free(self, name: str) -> bool:
        taken = self._connection.execute("SELECT pg_try_advisory_xact_lock(%s)", [_lock_key(name)])
        return taken.fetchone() == (True,)


def _lock_key(name: str) -> int:
    digest = hashlib.sha256(f"crystal-host {name}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8], signed=True)


def _write(connection: Connection, changes: Sequence[Change]) -> None:
    for change in changes:
        _write_file(connection, change)
    index_changes(connection, changes)


def _write_file(connection: Connection, change: Change) -> None:
    """Make one change if the file is still as it was."""
    if not _is_storable(change.path):
        raise ToolError(f"{change.path!a} cannot be a file's name in the database. Rename it.")
    statement = _CREATE if change.before is None else _DELETE if change.after is None else _REPLACE
    if not connection.execute(statement, change._asdict()).rowcount:
        raise ToolError(f"{change.path} was changed while updating it; try again.")


def _is_storable(path: str) -> bool:
    """A link can spell any path, but PostgreSQL's text has no NUL and no lone surrogate."""
    return "\0" not in path and path == path.encode(errors="replace").decode()
