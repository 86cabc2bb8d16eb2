"""Reading transcripts that have one JSON record to a line."""

import errno
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from pydantic_core import from_json

from crystal_agents.events import (
    Checkpoint,
    Cursor,
    Event,
    Problem,
    Restart,
    Transcript,
    Unreadable,
)
from crystal_agents.reading import BaseReader, Record, checked_field, short_key, table, time_of
from crystal_host.util.stamps import short_hash

LONGEST_LINE = 4 * 2**20

_OPENING_LINES = 1000
_FINGERPRINT_BYTES = 512
_NEARBY_BYTES = _CHECKPOINT_BYTES = 2**18
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{200,}")
_PRIVATE_TAG = re.compile(rb"<(?i:private)")
_DECODER = json.JSONDecoder()


class LineReader(BaseReader):
    """For a file that only grows, which is read on from an offset."""

    def __init__(self, source: Transcript, file: BinaryIO) -> None:
        super().__init__(source)
        self._file = file
        self.repeating_since: datetime | None = None
        """Set while a client writes the turns again that it kept through a compaction."""
        self.has_subagents = False
        """For a client whose subagents' files are slow to find."""
        self._private_lines: list[int] = []
        self._subagents: dict[str, Cursor] = {}
        self._offset = 0
        self._in_skipped_line = False
        # The file's first bytes and those before the offset, to notice that it was replaced.
        self._head = self._tail = b""

    def is_bookkeeping(self, line: bytes) -> bool:
        """Whether a glance shows that the line need not be decoded."""
        return False

    def subagent_files(self) -> dict[str, Path]:
        """The transcripts of the session's subagents, by their ids."""
        return {}

    @classmethod
    def read(cls, source: Transcript, cursor: Cursor, last_bytes: int | None) -> Iterator[Event]:
        with opened(source.path) as file:
            reader = cls(source, file)
            if not reader._resume(cursor):
                reader = cls(source, file)
                yield Restart(session=source.session, parent=source.parent)
            yield from reader._read_lines(last_bytes)

    def subagent_events(self, agent: str, path: Path) -> Iterator[Event]:
        """What is new in a subagent's own transcript."""
        key = short_key(agent)
        source = self.source._replace(path=path, session=agent, parent=self.source.session or "?")
        try:
            for event in self.read(source, self._subagents.get(key, {}), None):
                if isinstance(event, Checkpoint):
                    place = {name: event.cursor[name] for name in ("offset", "fingerprint")}
                    place["seen"] = event.cursor["seen"][-10:]
                    self._subagents = self._subagents | {key: place}
                elif not isinstance(event, Restart):
                    yield event
        except OSError as error:
            yield Problem(reason=f"a subagent's transcript ({error.strerror})")

    def earlier_records(self, holding: str) -> Iterator[Record]:
        """The records shortly before this one whose lines hold this text, the latest first.

        For finding one: the nearest come again when it has to look further back.
        """
        for reach in (_NEARBY_BYTES, 2 * LONGEST_LINE):
            position = self._file.tell()
            start = self._file.seek(max(0, self._offset - reach))
            lines = self._file.read(self._offset - start).splitlines()
            self._file.seek(position)
            yield from _records_holding(reversed(lines), holding)

    def _resume(self, cursor: Cursor) -> bool:
        """Returns whether the cursor fits this file."""
        try:
            offset = checked_field(cursor, "offset", int) or 0
            self._seen = checked_field(cursor, "seen", list) or []
            self._requests = checked_field(cursor, "requests", list) or []
            self._subagents = table(cursor, "subagents")
            for private_line in checked_field(cursor, "private_lines", list) or []:
                self._learn_private_text(int(private_line))
        except (Unreadable, TypeError, ValueError):
            return False
        self._seek(max(0, offset))
        self._in_skipped_line = bool(cursor.get("in_skipped_line"))
        self.has_subagents = bool(cursor.get("has_subagents"))
        self.repeating_since = time_of(str(cursor.get("repeating_since")))
        return offset == 0 or cursor.get("fingerprint") == self._fingerprint()

    def _learn_private_text(self, offset: int) -> None:
        """The line is read again, so that no cursor has to hold what is private in it."""
        other = type(self)(self.source, self._file)
        other._private = self._private
        other._seek(offset)
        for line, _ in islice(_whole_lines(self._file), 1):
            other._events_of_line(line)
        self._private_lines = [*self._private_lines, *other._private_lines]

    def _skip_to(self, offset: int) -> None:
        """What is private in the skipped lines stays so."""
        position = self._file.seek(self._offset)
        while position < offset and (piece := self._file.readline(LONGEST_LINE)):
            if _PRIVATE_TAG.search(piece):
                self._learn_private_text(position)
            position = self._file.seek(position + len(piece))
        self._seek(offset)
        self._in_skipped_line = True

    def _read_lines(self, last_bytes: int | None) -> Iterator[Event]:
        size = self.source.path.stat().st_size
        if last_bytes is not None and size - last_bytes > self._offset:
            self._skip_to(size - last_bytes)
        yield self._checkpoint(size)
        checked = self._file.seek(self._offset)
        may_stop_soon = self.source.events is None
        for line, length in _whole_lines(self._file):
            found = [] if self._in_skipped_line else self._events_of_line(line)
            self._in_skipped_line = False
            if len(line) != length or self._offset < _FINGERPRINT_BYTES:
                self._seek(self._offset + length)
            else:
                self._offset += length
                self._tail = (self._tail + line[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]
            yield from found
            if (found and may_stop_soon) or self._offset - checked > _CHECKPOINT_BYTES:
                yield self._checkpoint(size)
                checked = self._offset
        if checked != self._offset:
            yield self._checkpoint(size)
        if not self.source.parent:
            # Those that are still at work, or were killed, have made no report.
            for agent, path in self.subagent_files().items():
                if found := list(self.subagent_events(agent, path)):
                    yield from map(self._finished, found)
                    yield self._checkpoint(size)

    def _events_of_line(self, line: bytes) -> list[Event]:
        self.session, self.parent, self.time = self.source.session, self.source.parent, None
        found: list[Event] = []
        try:
            if not line:
                raise Unreadable(f"a line of more than {LONGEST_LINE // 2**20} MB")
            if not self.is_bookkeeping(line):
                for record in _records_in(line):
                    found.extend(map(self._finished, self.events_in(record)))
        except Unreadable as reason:
            found.append(self._finished(Problem(reason=str(reason))))
        return found

    def _found_private_text(self) -> None:
        self._private_lines = [*self._private_lines, self._offset]

    def _checkpoint(self, size: int) -> Event:
        cursor = {
            "offset": self._offset,
            "fingerprint": self._fingerprint(),
            "in_skipped_line": self._in_skipped_line,
            "seen": self._seen,
            "requests": self._requests,
            "subagents": self._subagents,
            "has_subagents": self.has_subagents,
            "private_lines": self._private_lines,
            "repeating_since": self.repeating_since.isoformat() if self.repeating_since else None,
        }
        return Checkpoint(
            cursor=cursor,
            bytes_read=self._offset,
            bytes_left=max(0, size - self._offset),
            session=self.source.session,
            parent=self.source.parent,
        )

    def _seek(self, offset: int) -> None:
        length = min(offset, _FINGERPRINT_BYTES)
        self._file.seek(0)
        self._head = self._file.read(length)
        self._file.seek(offset - length)
        self._tail = self._file.read(length)
        self._offset = offset

    def _fingerprint(self) -> str:
        return short_hash(self._head + self._tail, 16)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Codex compresses a transcript that is a week old."""
    if path.suffix != ".zst":
        with path.open("rb", buffering=2**16) as file:
            yield file
        return
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    try:
        with zstd.open(path) as file:
            yield file
    except (zstd.ZstdError, EOFError):
        raise OSError(errno.EIO, "Its compression is damaged", str(path)) from None


def _whole_lines(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each line, and its length in the file.

    A long line comes without its pictures, and empty if it is too long even so.
    """
    while line := file.readline(LONGEST_LINE):
        piece, length = line, len(line)
        if length == LONGEST_LINE:
            line = _without_pictures(piece)
            while not piece.endswith(b"\n") and (piece := file.readline(LONGEST_LINE)):
                length += len(piece)
                if len(line) <= LONGEST_LINE:
                    line += _without_pictures(piece)
        if not (piece.endswith(b"\n") or _is_complete(line)):
            return  # The client has yet to write the rest.
        yield (line if len(line) <= LONGEST_LINE else b""), length


def _without_pictures(piece: bytes) -> bytes:
    # The start of a run stays, since it may end an escape such as "\u00e9".
    return _BASE64.sub(lambda run: run[0][:8], piece)


def _is_complete(line: bytes) -> bool:
    """A file's last record may have no end of line."""
    try:
        return bool(list(_records_in(line)))
    except Unreadable:
        return False


def _records_in(line: bytes) -> Iterator[Record]:
    """Usually one. A client that is stopped before a line's end puts its next record there too."""
    with suppress(ValueError):
        # Nearly twice as fast, but strict about encodings.
        if isinstance(record := from_json(line, cache_strings="keys"), dict):
            yield record
            return
    rest = line.decode("utf-8-sig", "replace").strip()
    while rest:
        try:
            record, end = _DECODER.raw_decode(rest)
        except (ValueError, RecursionError):
            raise Unreadable("a line that is not JSON") from None
        if not isinstance(record, dict):
            raise Unreadable("a line that is not a JSON object")
        yield record
        rest = rest[end:].lstrip()


def parsed(line: str) -> Record:
    return next(_records_in(line.encode(errors="replace")), {})


def opening_record(path: Path, holding: str) -> Record:
    """The first record near the start of a file whose line holds this text, or an empty one."""
    with opened(path) as file:
        lines = (line for line, _ in islice(_whole_lines(file), _OPENING_LINES))
        return next(_records_holding(lines, holding), {})


def records_in_file(path: Path) -> Iterator[Record]:
    with opened(path) as file:
        yield from _records_holding((line for line, _ in _whole_lines(file)), "")


def _records_holding(lines: Iterable[bytes], holding: str) -> Iterator[Record]:
    wanted = holding.encode(errors="replace")
    for line in lines:
        if wanted in line:
            with suppress(Unreadable):
                yield from _records_in(line)
