"""The index of the conversations, which can always be made anew from their files.

It holds hashes and numbers, and no text, so that deleting a session's file deletes its words.
"""

import json
import sqlite3
from _blake2 import blake2b  # The same as hashlib's, without loading OpenSSL.
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

VERSION = 9
"""Raise it with any change to the tables, or to how their values are derived."""

# A row id holds these, from its low end up, and above them the number of the session.
SORT_BITS, _PART_BITS, _OFFSET_BITS = 6, 8, 29
ROWS_PER_BYTE = 2 ** (SORT_BITS + _PART_BITS)
_SESSION_SHIFT = SORT_BITS + _PART_BITS + _OFFSET_BITS
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
-- `size` and `checksum` are of as much of the session's file as has been indexed.
CREATE TABLE IF NOT EXISTS sessions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id UNIQUE, namespace, agent, last_active,
    entries, passages, size, checksum, stamp
);
CREATE TABLE IF NOT EXISTS transcripts (path PRIMARY KEY, id, size, modified, cursor);
CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5 (text, content = '', tokenize = ascii);
-- The files, lines and commits that entries wrote.
CREATE TABLE IF NOT EXISTS traces (key, place, PRIMARY KEY (key, place)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS traces_by_place ON traces (place);
-- Each error of a failed command. If it was repaired, `steps` has the offsets of what shows how.
-- `told` is the `id` of the fix that the session was offered for it.
CREATE TABLE IF NOT EXISTS errors (exact, kind, place, id, time, steps, doubt, told, n);
CREATE INDEX IF NOT EXISTS errors_by_kind ON errors (kind);
CREATE INDEX IF NOT EXISTS errors_by_place ON errors (place);
-- Each run of a command that builds, tests or lints.
CREATE TABLE IF NOT EXISTS checks (
    place, key, passed, time, PRIMARY KEY (place, key)
) WITHOUT ROWID;
-- What a briefing tells, as long as it can show as many of a key's sessions as that `needs`.
CREATE TABLE IF NOT EXISTS briefed (project, kind, key, needs, place, session);
CREATE TABLE IF NOT EXISTS notes (name PRIMARY KEY, value);
PRAGMA user_version = {VERSION};
COMMIT;
"""


DatabaseError = sqlite3.DatabaseError
"""Raised while the index is open. `open_index` makes an `OSError` of it."""


class DamagedIndex(OSError):
    """The index has been deleted, so opening it again makes a new one."""


class Place(NamedTuple):
    """Where a passage is. These numbers make up its row id."""

    session: int
    offset: int
    """Of its entry's line in the session's file."""

    part: int = 0
    sort: int = 0
    """Stands for its kind and its length, so that ranking knows those before it reads the text."""

    @property
    def row(self) -> int:
        within = (self.offset << _PART_BITS | self.part) << SORT_BITS | self.sort
        return self.session << _SESSION_SHIFT | within

    @classmethod
    def of(cls, row: int) -> "Place":
        session, within = divmod(row, 2**_SESSION_SHIFT)
        offset, rest = divmod(within, ROWS_PER_BYTE)
        return cls(session, offset, *divmod(rest, 2**SORT_BITS))


class Scope(NamedTuple):
    """Which sessions a question is put to. An empty field admits all."""

    namespaces: Sequence[str] = ()
    agent: str = ""
    since: str = ""
    before: str = "9"
    among: Container[str] | None = None
    """The ids of the only sessions that count."""

    def admits(self, namespace: str) -> bool:
        """A session's summary has the last word on its namespace, since the index may lag."""
        return not self.namespaces or namespace in self.namespaces


class Index:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def rows(self, sql: str, *values: object) -> list[Any]:
        return self._db.execute(sql, values).fetchall()

    def value(self, sql: str, *values: object) -> Any:
        return next((row[0] for row in self.rows(sql, *values)), None)

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def note(self, name: str) -> Any:
        return self.value("SELECT value FROM notes WHERE name = ?", name)

    def set_note(self, name: str, value: object) -> None:
        self.rows("REPLACE INTO notes VALUES (?, ?)", name, value)

    def sessions_in(self, scope: Scope) -> dict[int, str]:
        """The id of each, by its number."""
        sql = """SELECT number, id FROM sessions WHERE last_active >= ?1 AND ?2 IN ('', agent)
            AND (?3 = '[]' OR namespace IN (SELECT value FROM json_each(?3)))"""
        rows = self.rows(sql, scope.since, scope.agent, json.dumps(list(scope.namespaces)))
        return {number: key for number, key in rows if scope.among is None or key in scope.among}

    def passage_counts(self, numbers: Iterable[int]) -> dict[int, int]:
        counts = dict(self.rows("SELECT number, passages FROM sessions"))
        return {number: counts.get(number, 0) for number in numbers}

    def among(self, column: str, numbers: Iterable[int]) -> str:
        """The condition that a place is in one of these sessions."""
        numbers = list(numbers)
        # A file that was edited or deleted by hand leaves passages behind, under its old number.
        if len(numbers) == self.value("SELECT seq FROM sqlite_sequence WHERE name = 'sessions'"):
            return "1"
        return f"{column} >> {_SESSION_SHIFT} IN ({', '.join(map(str, numbers))})"


def index_file(home: Path) -> Path:
    return home / "cache" / "history" / f"v{VERSION}.sqlite"


@contextmanager
def open_index(file: Path) -> Iterator[Index]:
    """Raises `OSError` if it cannot be used."""
    if not file.exists():
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.touch(0o600)
    db = sqlite3.connect(file, timeout=5, isolation_level=None)
    try:
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            db.executescript(_SCHEMA)
        yield Index(db)
    except sqlite3.DatabaseError as error:
        message = f"The index of the history, {file}, cannot be used: {error}"
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
            db.close()
            for damaged in list(file.parent.glob(f"{file.name}*")):
                damaged.unlink(missing_ok=True)
            raise DamagedIndex(message) from error
        raise OSError(message) from error
    finally:
        db.close()


def session_of(row: int) -> int:
    return row >> _SESSION_SHIFT


def rows_of(session: int) -> tuple[int, int]:
    """The first and the last row id that a session's places can have."""
    return Place(session, 0).row, Place(session + 1, 0).row - 1


@lru_cache(100_000)
def hashed(term: str) -> str:
    return blake2b(term.encode(), digest_size=5).hexdigest()


def key_of(*words: str) -> int:
    digest = blake2b("\0".join(words).encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest, signed=True)


def lesson_id(key: int, owner: str) -> str:
    """`owner` is its namespace or session, so that a no holds only there."""
    return f"{key_of(owner, str(key)) % 16**8:08x}"
