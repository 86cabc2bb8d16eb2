"""Reading sessions that change in place: rows of a database, or a file that is rewritten."""

import errno
import json
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from crystal_agents.events import (
    Activity,
    Checkpoint,
    Cursor,
    Event,
    Problem,
    Restart,
    Transcript,
    Unreadable,
)
from crystal_agents.reading import BaseReader, Record, short_key, time_at

CHANGING_RECORDS = 50
"""So many of a session's last records may still change."""

LARGEST_FILE = 256 * 2**20
LOCK_SECONDS = 0.5

Query = Callable[..., list[Any]]
"""From SQL and its values to the rows."""


class HalfWritten(ValueError):
    """The client has yet to write the rest of a file."""


class WholeReader(BaseReader):
    """Goes through a session from its start, and gives only the events that are new.

    So a subclass may remember earlier records, and no cursor has to hold private text. It should
    hold back a message that is still growing, which would otherwise come at each of its lengths.
    """

    def records(self) -> Iterable[tuple[str, Record]]:
        """All of them in order, each with a name that it keeps as it changes.

        Raises `HalfWritten`, `Unreadable` or `OSError`.
        """
        raise NotImplementedError

    @classmethod
    def read(cls, source: Transcript, cursor: Cursor, last_bytes: int | None) -> Iterator[Event]:
        reader = cls(source)
        try:
            records = list(reader.records())
        except HalfWritten:
            return
        except Unreadable as reason:
            yield Problem(reason=str(reason))
            return
        # One for each number of records, to notice that those before the cursor were replaced.
        fingerprints = [""]
        for name, _ in records:
            fingerprints.append(short_key(fingerprints[-1] + name))
        if cursor and not _fits(cursor, fingerprints):
            cursor = {}
            yield Restart(session=source.session, parent=source.parent)
        yield from reader._read_on(records, fingerprints, cursor)

    def _read_on(
        self, records: list[tuple[str, Record]], fingerprints: list[str], cursor: Cursor
    ) -> Iterator[Event]:
        """A cursor counts the records that are settled, and has a key for each later event."""

        def checkpoint(count: int, given: list[str]) -> Event:
            place = {"settled": count, "fingerprint": fingerprints[count], "given": given}
            return Checkpoint(cursor=place, session=self.source.session, parent=self.source.parent)

        start, given = cursor.get("settled", 0), cursor.get("given", [])
        settled = max(start, len(records) - CHANGING_RECORDS)
        yield checkpoint(start, given)
        known, changing, has_times = set(given), list[str](), False
        for count, (name, record) in enumerate(records, 1):
            found = self._events_of(record, are_wanted=count > start)
            has_times = has_times or bool(self.time)
            keyed = _by_key(name, found)
            new = [key for key in keyed if key not in known]
            if count > settled:
                changing += keyed
                given = given + new
            if new:
                yield from (keyed[key] for key in new)
                yield checkpoint(min(count, settled), given)
        if records and not has_times:
            time = time_at(self.source.modified * 1000)
            yield Activity(session=self.source.session, parent=self.source.parent, time=time)
        yield checkpoint(settled, changing)

    def _events_of(self, record: Record, are_wanted: bool) -> list[Event]:
        self.session, self.parent, self.time = self.source.session, self.source.parent, None
        found: list[Event] = []
        try:
            for event in self.events_in(record):
                if are_wanted:
                    found.append(self._finished(event))
                else:
                    self._private.learn(event)
        except Unreadable as reason:
            found.append(self._finished(Problem(reason=str(reason))))
        return found if are_wanted else []


def _fits(cursor: Cursor, fingerprints: list[str]) -> bool:
    settled, given = cursor.get("settled"), cursor.get("given")
    if not (isinstance(settled, int) and 0 <= settled < len(fingerprints)):
        return False
    has_keys = isinstance(given, list) and all(isinstance(key, str) for key in given)
    return has_keys and cursor.get("fingerprint") == fingerprints[settled]


def _by_key(name: str, found: list[Event]) -> dict[str, Event]:
    keyed, counts = {}, Counter[str]()
    for event in found:
        # A record's time may move on while what it says stays the same.
        fields = vars(event) if isinstance(event, Activity) else vars(event) | {"time": None}
        content = f"{name} {type(event).__name__} {fields}"
        counts[content] += 1
        keyed[short_key(f"{counts[content]} {content}")] = event
    return keyed


def check_size(path: Path) -> None:
    if path.stat().st_size > LARGEST_FILE:
        raise Unreadable(f"a file of more than {LARGEST_FILE // 2**20} MB")


def json_file(path: Path) -> object:
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
    check_size(path)
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise HalfWritten from None


def named_by_content(records: Iterable[Record]) -> Iterator[tuple[str, Record]]:
    """For records that have no id and never change."""
    counts = Counter[str]()
    for record in records:
        key = short_key(str(record))
        counts[key] += 1
        yield f"{key} {counts[key]}", record


@contextmanager
def database(path: Path) -> Iterator[Query]:
    """Another program's, which may be using it. No file is made or changed. Raises OSError."""
    path = Path(os.path.realpath(path))
    with path.open("rb") as file:
        uses_log = file.read(19)[18:] == b"\2"
    # Even a read-only connection makes these two files, and writes to the second.
    has_log = all(os.path.exists(f"{path}-{suffix}") for suffix in ("wal", "shm"))
    option = "immutable" if uses_log and not has_log else "readonly_shm"
    # SQLite refuses a host in a URI, so a network share's goes into the path.
    address = re.sub("^file://(?!/)", "file:////", path.as_uri())
    uri = f"{address}?mode=ro&{option}=1"
    try:
        with closing(sqlite3.connect(uri, timeout=LOCK_SECONDS, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield lambda sql, *values: connection.execute(sql, values).fetchall()
    except (sqlite3.Error, OverflowError, UnicodeError) as error:
        is_locked = "locked" in str(error)
        raise OSError(errno.ETIMEDOUT if is_locked else errno.EIO, str(error), str(path)) from None
