"""Bringing the index into line with the files."""

import os
import stat
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from sqlite3 import Connection

from crystal_records.local.index import tables
from crystal_records.local.index.database import Database
from crystal_records.local.scan import read_bytes, stamp_of, walk
from crystal_records.markdown.yaml_text import Unusable
from crystal_records.model.parse import VaultFile, understand
from crystal_records.model.record import kind_of_folder

BATCH_SECONDS = 0.2
# File times tick coarsely, so a file this young could change again and keep its stamp.
RACY_NS = 20_000_000


class Indexer:
    def __init__(self, root: Path, database: Database) -> None:
        self._root = root
        self._database = database

    def outdated(self, folder: str = "") -> list[str]:
        """The paths in a folder that differ from the index: handoffs first, then the newest."""
        prefix = f"{folder}/" if folder else ""
        # "0" is the character after "/".
        inside, bounds = ("path >= ? AND path < ?", [prefix, f"{folder}0"]) if folder else ("1", [])
        known = dict(self._database.rows(f"SELECT path, stamp FROM files WHERE {inside}", bounds))
        found = walk(self._root, prefix) if self._is_scanned(folder) else ()
        changed = [path for path, stamp in found if known.pop(path, None) != stamp]
        changed.sort(key=lambda path: ("/handoff/" in path, path.rpartition("/")[2]), reverse=True)
        return [*known, *changed]

    def update(
        self, paths: Iterable[str], go_on: Callable[[int], bool] = lambda left: True
    ) -> list[str]:
        """Index these paths while `go_on(paths left)` allows. Returns those that had changed."""
        queue = deque(paths)
        changed: list[str] = []

        # Files are read inside the transaction, so an older reading never overwrites a newer.
        def batch(db: Connection) -> list[tuple[str, bool]]:
            done: list[tuple[str, bool]] = []
            stop = time.monotonic() + BATCH_SECONDS
            is_scanned = cache(self._is_scanned)
            for path in queue:
                done.append((path, self._update(db, path, is_scanned(path.rpartition("/")[0]))))
                if time.monotonic() > stop:
                    break
            return done

        while queue and go_on(len(queue)):
            for path, differed in self._database.write(batch):
                queue.popleft()
                if differed:
                    changed.append(path)
            if queue:
                time.sleep(0.003)  # A waiting save gets its turn.
        return changed

    def _is_scanned(self, folder: str) -> bool:
        """Whether a scan gets into this folder: it follows no link and must be able to list."""
        while folder:
            name = os.path.join(self._root, folder)
            if os.path.islink(name) or not os.access(name, os.R_OK):
                return False
            folder = folder.rpartition("/")[0]
        return True

    def _update(self, db: Connection, path: str, scanned: bool) -> bool:
        row = db.execute("SELECT n, stamp, checksum FROM files WHERE path = ?", [path]).fetchone()
        n, old_stamp, old_checksum = row or (None, None, None)
        stamp, checksum, file = "unreadable", None, None
        try:
            if not scanned:
                raise FileNotFoundError
            status = os.lstat(os.path.join(self._root, path))
            if stat.S_ISDIR(status.st_mode):
                os.listdir(self._root / path)
            elif stamp_of(status) == old_stamp:
                return False
            else:
                settled = time.time_ns() - status.st_ctime_ns > RACY_NS
                stamp = stamp_of(status) if settled else ""
                if path.lower().endswith(".md"):
                    data, status = read_bytes(self._root, path)
                    checksum = zlib.crc32(data, status.st_mtime_ns & 0xFFFFFFFF)
                    if checksum == old_checksum:
                        db.execute("UPDATE files SET stamp = ? WHERE n = ?", [stamp, n])
                        return False
                    file = understand(path, data, status.st_mtime_ns)
                else:
                    file = VaultFile(path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except Unusable as reason:
            file = VaultFile(path, issue=str(reason) if kind_of_folder(path) else None)
        except OSError as error:
            file = VaultFile(path, issue=f"unreadable: {error.strerror}")
        if n is not None:
            tables.remove(db, n)
        if file:
            tables.insert(db, file, stamp, checksum)
        return bool(file or row)
