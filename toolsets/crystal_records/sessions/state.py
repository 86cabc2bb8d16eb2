"""What the hooks note about sessions between runs: one SQLite file in the home's `host/capture/`.

Losing it loses no session, so it is never flushed to the disk, and is begun anew if it is damaged.
The quick hook reads it, so this module imports only a little of the standard library.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

WAIT_SECONDS = 1
SUBSTANTIAL_ACTIONS = 12
BRIEFED_KEEP_SECONDS = 30 * 24 * 60 * 60
MAX_SEARCHED_BYTES = 8 * 2**20
# An id that a person wrote may be an everyday word.
UNMISTAKABLE_CHARS = 20

# The default journal is removed at each commit. A write-ahead log would keep deleted text.
_SETUP = """
PRAGMA synchronous = OFF;
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
"""
_VERSION = 1  # Raise it when a table is added.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS bookmarks
    (transcript PRIMARY KEY, size, modified, record_id, record_path, progress);
CREATE INDEX IF NOT EXISTS bookmarks_by_record ON bookmarks (record_id);
CREATE TABLE IF NOT EXISTS sweeps (place PRIMARY KEY, stamps);
CREATE TABLE IF NOT EXISTS presences
    (session PRIMARY KEY, noted, pid, process_started, was_reminded, compactions_answered);
CREATE TABLE IF NOT EXISTS times (chore PRIMARY KEY, done);
CREATE TABLE IF NOT EXISTS started (session PRIMARY KEY, noted);
CREATE TABLE IF NOT EXISTS offered (session, noted, kind, value);
CREATE INDEX IF NOT EXISTS offered_by_session ON offered (session);
CREATE INDEX IF NOT EXISTS offered_by_time ON offered (noted);
PRAGMA user_version = {_VERSION};
"""
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_OFFERED, _BRIEFED, _COMPACTED, _FIX = "offered", "briefed", "compacted", "fix"


class Bookmark(NamedTuple):
    """How far one transcript has been captured."""

    transcript: str
    size: int = 0
    """The file's size when it was last read, if that was to its end."""

    modified: float = 0
    record_id: str = ""
    record_path: str = ""
    progress: dict[str, Any] | None = None

    def is_at_end(self, size: int, modified: float) -> bool:
        """Whether the transcript, with this size and time, holds nothing new."""
        return (self.size, self.modified) == (size, modified)

    @property
    def needs_second_reading(self) -> bool:
        return bool(self.progress and not self.progress.get("is_whole"))


class Presence(NamedTuple):
    """Which process runs a session, and what capture has told it."""

    pid: int = 0
    process_started: float = 0
    was_reminded: bool = False
    compactions_answered: int = 0


def is_reminder_due(presence: Presence, changed_files: Sized, actions_since_save: int) -> bool:
    """Whether a session has done much work, saved nothing, and not yet been told so."""
    is_substantial = len(changed_files) > 0 and actions_since_save >= SUBSTANTIAL_ACTIONS
    return is_substantial and not presence.was_reminded


class State:
    """Each method opens the file for itself, and raises `OSError` if it cannot be used."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "host" / "capture"
        self.file = self.folder / "state.sqlite"
        self._transaction: sqlite3.Connection | None = None

    def bookmark(self, transcript: Path | str) -> Bookmark:
        """An empty one if the transcript was never read."""
        rows = self.read("SELECT * FROM bookmarks WHERE transcript = ?", _real(transcript))
        return _bookmark(*rows[0]) if rows else Bookmark(str(transcript))

    def bookmarks(self, *, with_progress: bool = False) -> list[Bookmark]:
        """The newest first. Their progress is nearly all of the file, and is seldom needed."""
        progress = "progress" if with_progress else "'null'"
        columns = f"transcript, size, modified, record_id, record_path, {progress}"
        rows = self.read(f"SELECT {columns} FROM bookmarks ORDER BY modified DESC")
        return [_bookmark(*row) for row in rows]

    def latest_bookmark(self, record_id: str) -> Bookmark | None:
        """Of a session's transcripts, the one that was captured last."""
        sql = "SELECT * FROM bookmarks WHERE record_id = ? ORDER BY rowid DESC LIMIT 1"
        return next((_bookmark(*row) for row in self.read(sql, record_id)), None)

    def swept(self, place: str) -> set[int]:
        """A stamp for each file that has been looked at for this place, as it was then."""
        rows = self.read("SELECT stamps FROM sweeps WHERE place = ?", place)
        return set(json.loads(rows[0][0])) if rows else set()

    def note_swept(self, place: str, stamps: set[int]) -> None:
        self.write("REPLACE INTO sweeps VALUES (?, ?)", place, json.dumps(list(stamps)))

    def keep(self, bookmark: Bookmark) -> None:
        self.write(
            "REPLACE INTO bookmarks VALUES (?, ?, ?, ?, ?, ?)",
            _real(bookmark.transcript),
            bookmark.size,
            bookmark.modified,
            bookmark.record_id,
            os.fsencode(bookmark.record_path),
            json.dumps(bookmark.progress),
        )

    def drop(self, bookmark: Bookmark) -> None:
        self.write("DELETE FROM bookmarks WHERE transcript = ?", os.fsencode(bookmark.transcript))

    def presence(self, client: str, session_id: str) -> Presence | None:
        """None if nothing was noted, or it cannot be read."""
        with suppress(OSError):
            key = ascii([client, session_id])
            for _, _, *fields in self.read("SELECT * FROM presences WHERE session = ?", key):
                return Presence(*fields)
        return None

    def note_presence(self, client: str, session_id: str, presence: Presence) -> None:
        row = (ascii([client, session_id]), time.time(), *presence)
        self.write("REPLACE INTO presences VALUES (?, ?, ?, ?, ?, ?)", *row)

    def drop_expired(self, noted_before: float) -> None:
        """Hints are kept as long as their sessions, in whose conversations they are shown."""
        self.write("DELETE FROM presences WHERE noted < ?", noted_before)
        self.write("DELETE FROM offered WHERE noted < ?", noted_before)
        sql = "DELETE FROM offered WHERE kind = ? AND noted < ?"
        self.write(sql, _BRIEFED, time.time() - BRIEFED_KEEP_SECONDS)

    def time_of(self, chore: str) -> float:
        """When this was last done, or 0."""
        rows = self.read("SELECT done FROM times WHERE chore = ?", chore)
        return float(rows[0][0]) if rows else 0

    def set_time_of(self, chore: str, moment: float) -> None:
        self.write("REPLACE INTO times VALUES (?, ?)", chore, moment)

    def note_activity(self, session_id: str, idle_seconds: float) -> bool:
        """Note that the session is active now. Returns whether it was within the last seconds."""
        key, now = ascii(session_id), time.time()
        with self.transaction():
            self.write("DELETE FROM started WHERE noted < ?", now - idle_seconds)
            was_active = bool(self.read("SELECT 1 FROM started WHERE session = ?", key))
            self.write("REPLACE INTO started VALUES (?, ?)", key, now)
        return was_active

    def erase_traces(self) -> None:
        """SQLite blanks a deleted row, but not the copies that it left on moving between pages."""
        self.write("VACUUM")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Keeps other writers out, so do nothing slow in it. Readers are not kept waiting."""
        if self._transaction:
            yield
            return
        with self._connection() as db, db:
            db.execute("BEGIN IMMEDIATE")
            self._transaction = db
            try:
                yield
            finally:
                self._transaction = None

    def read(self, sql: str, *values: object) -> list[Any]:
        """Finds nothing if the file is missing or damaged, and never creates it."""
        try:
            return self.write(sql, *values) if os.path.exists(self.file) else []
        except OSError:
            if self.file.exists():
                raise
            return []

    def write(self, sql: str, *values: object) -> list[Any]:
        if self._transaction:
            return self._transaction.execute(sql, values).fetchall()
        with self._connection() as db:
            return db.execute(sql, values).fetchall()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if not self.file.exists():
            for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            self.file.touch(0o600)
        try:
            with closing(sqlite3.connect(self.file, WAIT_SECONDS, isolation_level=None)) as db:
                db.executescript(_SETUP)
                if db.execute("PRAGMA user_version").fetchone()[0] < _VERSION:
                    db.executescript(_SCHEMA)
                yield db
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
                self.file.unlink(missing_ok=True)
            raise OSError(f"{self.file} cannot be used: {error}") from error


class Offered:
    """Which memories one session has been told. `session_id` is the client's own."""

    def __init__(self, home: Path, session_id: str, subagent: str = "") -> None:
        # A subagent has a context of its own, so what it is told is still news to its parent.
        self._session = ascii(f"{session_id}/{subagent}".removesuffix("/"))
        self._state = State(home)

    def locked(self) -> AbstractContextManager[None]:
        """Held from looking to adding, since a client runs the hooks of parallel calls at once."""
        return self._state.transaction()

    def ids(self) -> list[str]:
        """Every memory that the session was offered unasked, in order."""
        return list(dict.fromkeys(value for kind, value in self._log() if kind == _OFFERED))

    def in_context(self) -> set[str]:
        """The ids and codes of what we told the model since its last compaction."""
        told: set[str] = set()
        for kind, value in self._log():
            if kind == _COMPACTED:
                told.clear()
            else:
                told.add(value)
        return told

    def in_transcript(self, transcript: Path | None, ids: Iterable[str]) -> set[str]:
        """Those of the ids that the agent has saved or recalled since its last compaction."""
        sought = {key for key in ids if len(key) >= UNMISTAKABLE_CHARS}
        if not (sought and transcript and os.path.isfile(transcript)):
            return set()
        sizes = [int(value) for kind, value in self._log() if kind == _COMPACTED]
        with suppress(OSError), open(transcript, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - MAX_SEARCHED_BYTES, sizes[-1] if sizes else 0))
            recent = file.read(MAX_SEARCHED_BYTES)
            return {key for key in sought if key.encode(errors="replace") in recent}
        return set()

    def add(self, ids: Iterable[str]) -> None:
        self._append(_OFFERED, ids)

    def add_briefed(self, codes: Iterable[str]) -> None:
        self._append(_BRIEFED, codes)

    def fixes(self) -> dict[int, int]:
        """The id of the fix that was offered for each kind of error."""
        pairs = (value.split() for kind, value in self._log() if kind == _FIX)
        return {int(error): int(fix) for error, fix in pairs}

    def add_fix(self, error: int, fix: int) -> None:
        self._append(_FIX, [f"{error} {fix}"])

    def memories_with_times(self) -> list[tuple[float, str]]:
        """When the session or a subagent of it was offered each memory, and the memory's id."""
        return self._with_subagents(_OFFERED)

    def fixes_with_times(self) -> list[tuple[float, int, int]]:
        """Likewise, with each kind of error and the id of its fix."""
        rows = ((noted, value.split()) for noted, value in self._with_subagents(_FIX))
        return [(noted, int(error), int(fix)) for noted, (error, fix) in rows]

    def _with_subagents(self, kind: str) -> list[tuple[float, str]]:
        # A range can use the index, and "0" is the character after "/".
        sql = """SELECT noted, value FROM offered WHERE kind = ?1
            AND (session = ?2 OR session BETWEEN ?3 || '/' AND ?3 || '0') ORDER BY rowid"""
        rows = self._state.read(sql, kind, self._session, self._session[:-1])
        return [(noted, value.decode()) for noted, value in rows]

    def note_compaction(self, transcript: Path | None) -> None:
        size = transcript.stat().st_size if transcript and transcript.is_file() else 0
        self._append(_COMPACTED, [str(size)])

    def _log(self) -> list[tuple[str, str]]:
        """Each kind with a record's id or code, or with the transcript's size at a compaction."""
        sql = "SELECT kind, value FROM offered WHERE session = ? ORDER BY rowid"
        return [(kind, value.decode()) for kind, value in self._state.read(sql, self._session)]

    def _append(self, kind: str, values: Iterable[str]) -> None:
        state, now = self._state, time.time()
        with state.transaction():
            for value in values:
                row = (self._session, now, kind, value.encode(errors="replace"))
                state.write("INSERT INTO offered VALUES (?, ?, ?, ?)", *row)


def _real(transcript: Path | str) -> bytes:
    """As bytes, since SQLite refuses a name that is not valid text."""
    return os.fsencode(os.path.realpath(transcript))


def _bookmark(
    transcript: bytes, size: int, modified: float, record_id: str, path: bytes, progress: str
) -> Bookmark:
    return Bookmark(
        os.fsdecode(transcript), size, modified, record_id, os.fsdecode(path), json.loads(progress)
    )
