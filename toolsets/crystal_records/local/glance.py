"""Finding what has changed in a large vault without asking for every file's time.

A folder's own time changes when a file is added, removed or renamed, but not when one is edited
in place. So a glance may miss an edit, and whoever relies on it must check the records it uses.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from crystal_host import HostError, atomic_write, read_json
from crystal_records.local.index.database import Database
from crystal_records.local.indexer import RACY_NS, Indexer, urgent_first
from crystal_records.local.scan import is_visible, stamp_of

FEW_FILES = 2000
"""Comparing this many takes no time worth saving."""

HEARD_NS = 1_000_000_000
"""A watcher has heard of any change that is this old."""

ALWAYS_COMPARED = ("handoff", "task")


class Glance:
    def __init__(self, root: Path, database: Database, indexer: Indexer) -> None:
        self._root, self._database, self._indexer = root, database, indexer
        self._file = database.folder / "folders.json"
        self._generation = 0
        self._stamps: dict[str, str] = {}

    def is_worthwhile(self) -> bool:
        return bool(self._database.rows("SELECT 1 FROM files LIMIT 1 OFFSET ?", [FEW_FILES]))

    def outdated(self) -> list[str]:
        """The paths to index, which are fewer than a whole scan might find."""
        self._generation, self._stamps = self._database.generation(), {}
        before = self._remembered()
        # Mending a damaged file, or marking a copy, changes what the other files mean.
        paths = self._indexer.differing(self._troubled())
        for folder in self._kind_folders():
            stamp = self._stamps[folder] = self._stamp(folder)
            if folder.lower().endswith(ALWAYS_COMPARED):
                paths += self._indexer.outdated(folder)
            elif not stamp or stamp != before.get(folder):
                paths += self._outdated_in(folder)
        for folder in before.keys() - self._stamps.keys():
            paths += self._indexer.outdated(folder)
        return urgent_first(set(paths))

    def remember(self) -> None:
        """Once the outdated paths are indexed, the next glance can skip these folders."""
        if self._stamps != self._remembered():
            seen = {"generation": self._generation, "folders": self._stamps}
            with suppress(HostError, OSError):
                atomic_write(self._file, json.dumps(seen).encode())

    def remember_watched(self) -> bool:
        """For a watcher with nothing left to index. False if a folder has only just changed."""
        if not self.is_worthwhile():
            return True
        self._generation = self._database.generation()
        self._stamps = {folder: self._stamp(folder, HEARD_NS) for folder in self._kind_folders()}
        self.remember()
        return all(self._stamps.values())

    def _remembered(self) -> dict[str, str]:
        with suppress(HostError, OSError):
            seen = read_json(self._file)
            if seen.get("generation") == self._generation and type(seen.get("folders")) is dict:
                return dict(seen["folders"])
        return {}

    def _troubled(self) -> list[str]:
        sql = (
            "SELECT path FROM files WHERE issue IS NOT NULL UNION ALL "
            "SELECT path FROM records INDEXED BY duplicates JOIN files USING (n) WHERE duplicate"
        )
        return [path for (path,) in self._database.rows(sql)]

    def _kind_folders(self) -> Iterator[str]:
        """Records are only ever in `<namespace>/<kind>`."""
        for top in self._folders_in(""):
            yield from (f"{top}/{kind}" for kind in self._folders_in(top))

    def _folders_in(self, folder: str) -> list[str]:
        with suppress(OSError), os.scandir(self._root / folder) as entries:
            folders = (entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
            return list(filter(is_visible, folders))
        return []

    def _stamp(self, folder: str, min_age_ns: int = RACY_NS) -> str:
        """Empty if the folder changed too recently for its stamp to be relied on."""
        with suppress(OSError):
            status = os.lstat(self._root / folder)
            return stamp_of(status) if time.time_ns() - status.st_ctime_ns > min_age_ns else ""
        return ""

    def _outdated_in(self, folder: str) -> list[str]:
        """In a large folder, only the names that came or went."""
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(self._root / folder)
        if len(names) <= FEW_FILES:
            return self._indexer.outdated(folder)
        # One long string is several times quicker to fetch than a row for each name.
        [(joined,)] = self._database.rows(
            "SELECT group_concat(substr(path, ?), '//') FROM files WHERE path > ? AND path < ?",
            [len(folder) + 2, f"{folder}/", f"{folder}0"],
        )
        differing = set(names).symmetric_difference(joined.split("//") if joined else ())
        return [f"{folder}/{name}" for name in differing if is_visible(name)]
