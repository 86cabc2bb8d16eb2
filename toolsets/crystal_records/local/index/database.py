"""A disposable SQLite database that several processes share and any of them may replace.

Deleting a database that another process has open is not safe, so each one has a generation
number for a name. Replacing it means starting a later one, which the others then notice.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from crystal_host import ToolError, locked

T = TypeVar("T")

BUSY_SECONDS = 20

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT)
_WAITING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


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
        """The newest database's number, or 0 if none can be seen."""
        try:
            names = os.listdir(self.folder)
        except OSError:
            return 0
        stems = (name[:-3] for name in names if name.endswith(".db"))
        return max((int(stem) for stem in stems if stem.isdecimal()), default=0)

    def rows(self, sql: str, parameters: Any = ()) -> list[Any]:
        return self._run(lambda connection: connection.execute(sql, parameters).fetchall())

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Within this, every query sees the same moment, whatever others write meanwhile."""
        with self._lock:
            self.rows("BEGIN")
            try:
                yield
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

    def replace(self, only: int | None = None) -> None:
        """Start again with an empty database, unless generation `only` is already replaced."""
        with self._lock:
            self.close()
            try:
                with locked(self.folder / "lock", name="the search index"):
                    if only in (None, self.generation()):
                        self._create()
            except (OSError, sqlite3.Error) as error:
                raise self._unusable(error) from None

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _create(self) -> None:
        # It gets its number only once it has its tables, so one without them is known as damaged.
        number = max(time.time_ns(), self.generation() + 1)
        old = [path for path in self.folder.iterdir() if path.name != "lock"]
        new = self.folder / f"{number}.new"
        try:
            new.touch(0o600)
            with closing(sqlite3.connect(new, isolation_level=None)) as connection:
                connection.executescript(
                    f"BEGIN; {self._schema}; PRAGMA user_version = {self._version}; COMMIT;"
                    "PRAGMA journal_mode = WAL"
                )
            new.rename(new.with_suffix(".db"))
        finally:
            new.unlink(missing_ok=True)
        for path in old:
            with suppress(OSError):
                path.unlink()

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            with self._lock:
                try:
                    return work(self._connect())
                except sqlite3.DatabaseError as error:
                    self._recover(error, may_wait=time.monotonic() < give_up)
                except OSError as error:
                    raise self._unusable(error) from None
            # SQLite's own waiting backs off so far that a busy indexer would starve a save.
            time.sleep(0.001)

    def _recover(self, error: sqlite3.DatabaseError, may_wait: bool) -> None:
        """Return if it is worth trying again, else raise."""
        exact = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        code = sqlite3.SQLITE_CORRUPT if exact == sqlite3.SQLITE_IOERR_SHORT_READ else exact & 0xFF
        if may_wait and (code in _WAITING or self._connected_to != self.generation()):
            return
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
        if not (generation := self.generation()):
            self.replace(only=0)
            generation = self.generation()
        if self._connection and generation == self._connected_to:
            return self._connection
        self.close()
        self._connected_to = generation
        connection = sqlite3.connect(
            self.folder / f"{generation}.db",
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -6000;")
        if connection.execute("PRAGMA user_version").fetchone() != (self._version,):
            raise sqlite3.DatabaseError("it has another version")
