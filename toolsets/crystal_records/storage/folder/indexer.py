"""Bringing the index into line with the files."""

import os
import stat
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from crystal_records.backend import TRASH
from crystal_records.markdown.frontmatter import Unusable
from crystal_records.model.files import VaultFile, original_of, understand
from crystal_records.model.record import Record, kind_of_folder
from crystal_records.storage.folder import scan, tables
from crystal_records.storage.folder.database import Database
from crystal_records.storage.folder.disk import read_bytes

BATCH_SECONDS = 0.1
BATCH_FILES = 500


class Indexed(NamedTuple):
    """What the index holds about a path."""

    n: int | None = None
    stamp: str | None = None
    checksum: int | None = None


@dataclass
class FileReading:
    """A file as it was read, and what its stamp and the index said just before."""

    path: str
    indexed: Indexed
    stamp_before: str | None
    stamp: str = "unreadable"
    checksum: int | None = None
    file: VaultFile | None = None
    unchanged: bool = False


class Indexer:
    def __init__(self, root: Path, database: Database) -> None:
        self._root = root
        self._database = database
        self._listings: dict[str, set[str]] = {}

    def queue(self, paths: list[str]) -> None:
        rows = [[path] for path in paths]
        self._database.write(lambda db: db.executemany("REPLACE INTO queued VALUES (?)", rows))

    def queued(self) -> list[str]:
        return [path for (path,) in self._database.rows("SELECT path FROM queued")]

    def update(
        self, paths: Iterable[str], go_on: Callable[[int], bool] = lambda left: True
    ) -> list[str]:
        """Index these paths while `go_on(paths left)` allows. Returns those that had changed."""
        queue = deque(paths)
        changed: list[str] = []
        self._listings = {}
        while queue and go_on(len(queue)):
            # Files are parsed before the transaction, so that it keeps other writers out briefly.
            readings = self._read_batch(list(islice(queue, BATCH_FILES)))
            stored = self._database.write(partial(self._store_batch, readings))
            changed += stored
            for _ in readings:
                queue.popleft()
            if queue and len(stored) < sum(bool(reading.file) for reading in readings) / 2:
                # Another process is indexing the same files. Let it get ahead.
                time.sleep(3 * BATCH_SECONDS)
        return changed

    def _read_batch(self, paths: list[str]) -> list[FileReading]:
        """Read the first of these paths, and as many more as there is time for."""
        marks = ", ".join("?" * len(paths))
        sql = f"SELECT path, n, stamp, checksum FROM files WHERE path IN ({marks})"
        known = {path: Indexed(*row) for path, *row in self._database.rows(sql, paths)}
        readings = []
        stop = time.monotonic() + BATCH_SECONDS
        is_scanned = cache(partial(scan.is_scanned, self._root))
        for path in paths:
            readings.append(self._read(path, known.get(path, Indexed()), is_scanned))
            if time.monotonic() > stop:
                break
        return readings

    def _store_batch(self, readings: list[FileReading], db: Connection) -> list[str]:
        changed = []
        is_scanned = cache(partial(scan.is_scanned, self._root))
        for reading in readings:
            path = reading.path
            row = db.execute("SELECT n, stamp, checksum FROM files WHERE path = ?", [path])
            indexed = Indexed(*row.fetchone() or ())
            # An older reading must never overwrite a newer one.
            stamp = scan.stamp_at(self._root, path)
            holds = indexed == reading.indexed and stamp == reading.stamp_before
            if _store(db, reading if holds else self._read(path, indexed, is_scanned)):
                changed.append(path)
            db.execute("DELETE FROM queued WHERE path = ?", [path])
        return changed

    def _changed_case(self, path: str) -> bool:
        """Whether a path opens only because Windows and macOS ignore letter case."""
        if not os.path.lexists(os.path.join(self._root, path.swapcase())):
            return False
        listings = self._listings
        while path:
            path, _, name = path.rpartition("/")
            if name not in listings.get(path, ()):
                listings[path] = set(os.listdir(self._root / path))
                if name not in listings[path]:
                    return True
        return False

    def _read(self, path: str, indexed: Indexed, is_scanned: Callable[[str], bool]) -> FileReading:
        reading = FileReading(path, indexed, scan.stamp_at(self._root, path))
        try:
            if indexed.n is not None and self._changed_case(path):
                return reading
            if is_scanned(path.rpartition("/")[0]):
                self._fill(reading)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except Unusable as reason:
            reading.file = VaultFile(path, issue=str(reason) if kind_of_folder(path) else None)
        except OSError as error:
            reading.file = VaultFile(path, issue=f"unreadable: {error.strerror}")
        return reading

    def _fill(self, reading: FileReading) -> None:
        path = reading.path
        status = os.lstat(os.path.join(self._root, path))
        if stat.S_ISDIR(status.st_mode):
            os.listdir(self._root / path)
            return
        reading.stamp = scan.stamp_of(status)
        if reading.stamp == reading.indexed.stamp:
            reading.unchanged = True
            return
        if time.time_ns() - status.st_ctime_ns <= scan.RACY_NS:
            reading.stamp = ""
        if not path.lower().endswith(".md"):
            reading.file = VaultFile(path)
            return
        data, status = read_bytes(self._root, path)
        reading.checksum = zlib.crc32(data, status.st_mtime_ns & 0xFFFFFFFF)
        reading.unchanged = reading.checksum == reading.indexed.checksum
        if not reading.unchanged:
            reading.file = understand(path, data, status.st_mtime_ns)
            if reading.file.record and self._is_copy_of_forgotten(reading.file.record):
                reading.file = VaultFile(path, issue="a copy of a record that was forgotten")

    def _is_copy_of_forgotten(self, record: Record) -> bool:
        """A cloud drive may deliver a copy late, and that must not undo the forgetting."""
        original = original_of(record)
        if original is None or os.path.lexists(self._root / original):
            return False
        return os.path.lexists(self._root / TRASH / original)


def _store(db: Connection, reading: FileReading) -> bool:
    """Put a reading in the index. Returns whether the file had changed."""
    n = reading.indexed.n
    if reading.unchanged:
        if reading.stamp != reading.indexed.stamp:
            db.execute("UPDATE files SET stamp = ? WHERE n = ?", [reading.stamp, n])
        return False
    if n is not None:
        tables.remove(db, n, is_deleted=reading.file is None)
    if reading.file:
        tables.insert(db, reading.file, reading.stamp, reading.checksum)
    return reading.file is not None or n is not None
