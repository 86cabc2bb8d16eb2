"""A disposable SQLite database that several processes share and any of them may replace.

Deleting a database that another process has open is not safe, so each one has a generation
number for a name. Replacing it means starting a later one, which the others then notice.
That is also the way past a process that was suspended in the middle of a transaction.
"""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from crystal_host import Deadline, LockBusy, ToolError, locked
from crystal_records.backend import T
from crystal_records.storage.folder.queries import newest_generation

BUSY_SECONDS = 20
# Transactions are short, so a database that is locked and unchanged for this long is stuck.
STUCK_SECONDS = 1.5

_PRAGMAS = "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -6000; PRAGMA secure_delete = ON"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT)
_WAITING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)

# The first version with `ON CONFLICT DO UPDATE`.
MIN_SQLITE = (3, 24)

_EXTENSIONS = {
    "FTS5": "CREATE VIRTUAL TABLE probe USING fts5 (text)",
    "JSON": "SELECT value FROM json_each('[]')",
}


class DatabaseLost(ToolError):
    """The database was damaged, and an empty one has taken its place."""

    def __init__(self) -> None:
        super().__init__("The search index was damaged and is being rebuilt. Try again.")


class Database:
    def __init__(self, folder: Path, schema: str, version: int) -> None:
        # Another release may be running on the same home, with its own version.
        self.folder = folder / f"v{version}"
        self._schema = schema
        self._version = version
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._connected_to = 0

    def generation(self) -> int:
        return newest_generation(self.folder)

    def rows(self, sql: str, parameters: Any = ()) -> list[Any]:
        return self._run(lambda connection: connection.execute(sql, parameters).fetchall())

    @contextmanager
    def snapshot(self) -> Iterator[int]:
        """Within this, every query sees the same moment of the generation that it yields."""
        with self._lock:
            self.rows("BEGIN")
            try:
                yield self._connected_to
            finally:
                if self._connection:
                    self._connection.rollback()

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` in a transaction, alone among all processes."""

        def transaction(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                return work(connection)

        return self._run(transaction)

    def empty_log(self, deadline: Deadline) -> bool:
        """The log holds earlier versions of pages. False if a reader kept it from being emptied."""
        while self.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if not deadline.remaining():
                return False
            time.sleep(0.005)
        return True

    def replace(self, only: int | None = None, keep_rows: bool = False) -> None:
        """Start a new generation, unless generation `only` is already replaced."""
        require_sqlite()
        with self._lock:
            self.close()
            before = self.generation()
            try:
                with locked_if_possible(self.folder / "lock"):
                    if only in (None, self.generation()):
                        self._create(keep_rows)
            except (OSError, sqlite3.Error) as error:
                if self.generation() == before:
                    raise self._unusable(error) from None

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _create(self, keep_rows: bool) -> None:
        # It gets its number only once it has its tables, so one without them is known as damaged.
        number = max(time.time_ns(), self.generation() + 1)
        old = [path for path in self.folder.iterdir() if path.name != "lock"]
        new = self.folder / f"{number}.new"
        try:
            new.touch(0o600)
            with closing(sqlite3.connect(new, isolation_level=None)) as connection:
                if not (keep_rows and self._copy_into(connection)):
                    connection.executescript(
                        f"BEGIN; {self._schema}; PRAGMA user_version = {self._version}; COMMIT"
                    )
                connection.executescript("PRAGMA journal_mode = WAL")
            new.rename(new.with_suffix(".db"))
        finally:
            new.unlink(missing_ok=True)
        for path in old:
            with suppress(OSError):
                path.unlink()

    def _copy_into(self, target: sqlite3.Connection) -> bool:
        """Copy what is committed. Returns False if even reading is locked out."""
        file = self.folder / f"{self.generation()}.db"
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(file, timeout=0)) as source:
            # The read lock is taken first, because `backup` would wait for it without end.
            source.execute("BEGIN")
            source.execute("SELECT count(*) FROM sqlite_master").fetchall()
            source.backup(target)
            return True
        return False

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        give_up = time.monotonic() + BUSY_SECONDS
        last_write, stuck_at = None, give_up
        while True:
            with self._lock:
                try:
                    return work(self._connect())
                except sqlite3.DatabaseError as error:
                    self._recover(error, may_wait=time.monotonic() < give_up)
                except OSError as error:
                    raise self._unusable(error) from None
                latest = self._last_write()
                if latest != last_write:
                    last_write, stuck_at = latest, time.monotonic() + STUCK_SECONDS
                elif time.monotonic() > stuck_at:
                    self.replace(only=self._connected_to, keep_rows=True)
            # SQLite's own waiting backs off so far that a busy indexer would starve a save.
            time.sleep(0.001)

    def _last_write(self) -> tuple[int, int]:
        """A value that changes whenever any process writes to the database."""
        with suppress(OSError):
            log = self.folder / f"{self._connected_to}.db-wal"
            return self._connected_to, log.stat().st_mtime_ns
        return self._connected_to, 0

    def _recover(self, error: sqlite3.DatabaseError, may_wait: bool) -> None:
        """Return if it is worth trying again, else raise."""
        exact = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        code = sqlite3.SQLITE_CORRUPT if exact == sqlite3.SQLITE_IOERR_SHORT_READ else exact & 0xFF
        if may_wait and self._connected_to != self.generation():
            self.close()
            return
        if may_wait and code in _WAITING:
            return
        if code in _WAITING:
            raise ToolError("Other processes are keeping the search index busy. Try again.")
        if isinstance(error, sqlite3.ProgrammingError):
            raise error
        outdated = str(error).startswith(("no such table", "no such column", "unsupported file"))
        if code in _DAMAGE or outdated or "fts5 file format" in str(error):
            self.replace(only=self._connected_to)
            raise DatabaseLost from None
        self.close()
        raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> ToolError:
        return ToolError(
            f"The search index in {self.folder} cannot be used: {error}. Check that the folder "
            "is writable and its disk has space. Your records are not affected."
        )

    def _connect(self) -> sqlite3.Connection:
        # A transaction stays in its generation, so the folder need not be listed for each query.
        if self._connection and self._connection.in_transaction:
            return self._connection
        if not (generation := self.generation()):
            self.replace(only=0)
            generation = self.generation()
        if self._connection and generation == self._connected_to:
            return self._connection
        require_sqlite()
        self.close()
        self._connected_to = generation
        connection = sqlite3.connect(
            self.folder / f"{generation}.db",
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            connection.executescript(_PRAGMAS)
            if connection.execute("PRAGMA user_version").fetchone() != (self._version,):
                raise sqlite3.DatabaseError("it has another version")
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection


@contextmanager
def locked_if_possible(path: Path, deadline: Deadline | None = None) -> Iterator[None]:
    """For a lock that only saves double work, so that a suspended holder is no reason to fail."""
    with ExitStack() as stack:
        with suppress(LockBusy):
            stack.enter_context(locked(path, deadline))
        yield


@cache
def require_sqlite() -> None:
    """Raise unless SQLite will do. Its own errors would look like a damaged index."""
    if sqlite3.sqlite_version_info < MIN_SQLITE:
        fault = "is too old"
    elif missing := [name for name, probe in _EXTENSIONS.items() if not _runs(probe)]:
        fault = f"was built without {' and '.join(missing)}"
    else:
        return
    raise ToolError(
        f"The search index needs SQLite {MIN_SQLITE[0]}.{MIN_SQLITE[1]} or later with FTS5 and "
        f"JSON, and this Python's SQLite {sqlite3.sqlite_version} {fault}. Install crystal-host "
        "with another Python, such as one from python.org or uv. Your records are not affected."
    )


def _runs(sql: str) -> bool:
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute(sql)
        except sqlite3.OperationalError:
            return False
    return True
