"""Finding the vault's files, and which of them differ from the index.

A scan asks for every file's time. In a large vault, a glance asks for those of the folders, which
change when a file is added, removed or renamed, but not when one is edited in place. So a glance
may miss an edit, and whoever relies on it must check the records it uses.
The quick hook loads this, so it is light.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

from crystal_records.model.names import folder_of

Folder = str | os.PathLike[str]

# File times tick coarsely, so a file this young could change again and keep its stamp.
RACY_NS = 20_000_000

FEW_FILES = 2000
"""Comparing this many takes no time worth saving."""

HEARD_NS = 1_000_000_000
"""A watcher has heard of any change that is this old."""

ALWAYS_COMPARED = ("handoff", "task")

MAX_STATS = 6000
"""How many files' times a briefing can ask for without keeping a session waiting."""

_NEWEST = """
SELECT path FROM records JOIN files USING (n) WHERE namespace = ? ORDER BY created DESC LIMIT 300
"""


class Readable(Protocol):
    """The index's database: a `Database`, or the quick hook's `Reader`."""

    @property
    def folder(self) -> Folder: ...

    def generation(self) -> int: ...

    def rows(self, sql: str, parameters: Any = ()) -> list[Any]: ...


def outdated(root: Folder, index: Readable, folder: str = "") -> list[str]:
    """The paths in a folder that differ from the index: handoffs first, then the newest."""
    prefix = f"{folder}/" if folder else ""
    # "0" is the character after "/".
    inside, bounds = ("path >= ? AND path < ?", [prefix, f"{folder}0"]) if folder else ("1", [])
    known = dict(index.rows(f"SELECT path, stamp FROM files WHERE {inside}", bounds))
    found = walk(root, prefix) if is_scanned(root, folder) else ()
    changed = [path for path, stamp in found if known.pop(path, None) != stamp]
    return [*known, *urgent_first(changed)]


def differing(root: Folder, index: Readable, paths: list[str]) -> list[str]:
    """Those of these indexed paths whose files have changed or gone."""
    sql = "SELECT path, stamp FROM files WHERE path IN (SELECT value FROM json_each(?))"
    known = index.rows(sql, [json.dumps(paths)])
    return [path for path, stamp in known if stamp != stamp_at(root, path)]


def urgent_first(paths: Iterable[str]) -> list[str]:
    """Handoffs first, then the newest, since a record's name starts with its date."""
    return sorted(paths, key=lambda path: ("/handoff/" in path, path.rpartition("/")[2]))[::-1]


def is_scanned(root: Folder, folder: str) -> bool:
    """Whether a scan gets into this folder: it follows no link and must be able to list."""
    while folder:
        name = os.path.join(root, folder)
        if os.path.islink(name) or not os.access(name, os.R_OK):
            return False
        folder = folder.rpartition("/")[0]
    return True


def stamp_at(root: Folder, path: str) -> str | None:
    try:
        return stamp_of(os.lstat(os.path.join(root, path)))
    except OSError:
        return None


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"


def is_unicode(path: str) -> bool:
    return path.isascii() or path == path.encode(errors="replace").decode()


def is_visible(path: str) -> bool:
    """Dot-names are left alone, as are names that are not Unicode and so cannot be shown."""
    hidden = path.startswith(".") or "/." in path
    return not hidden and is_unicode(path)


def walk(root: Folder, folder: str = "", any_encoding: bool = False) -> Iterator[tuple[str, str]]:
    """Each file's path and stamp. A linked or unreadable folder is given as if it were a file.

    `any_encoding` adds the names that are not Unicode, for a copy that must say what it lacks.
    """
    pending = [folder]
    while pending:
        prefix = pending.pop()
        try:
            entries = list(os.scandir(os.path.join(root, prefix)))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            if not prefix:
                raise
            yield prefix.rstrip("/"), "unreadable"
            continue
        for entry in entries:
            name = entry.name
            # This runs for every file at every start, so the usual case skips the full check.
            if name[0] == "." or not (name.isascii() or any_encoding or is_unicode(name)):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{prefix}{name}/")
                continue
            try:
                yield prefix + name, stamp_of(entry.stat(follow_symlinks=False))
            except OSError:
                yield prefix + name, "unreadable"


# A glance


class Glance:
    def __init__(self, root: Folder, database: Readable) -> None:
        self._root, self._database = root, database
        self._file = os.path.join(database.folder, "folders.json")
        self._generation = 0
        self._stamps: dict[str, str] = {}

    def outdated(self) -> list[str]:
        """The paths to index, which are fewer than a whole scan might find."""
        self._generation, self._stamps = self._database.generation(), {}
        before = self._remembered()
        # Mending a damaged file, or marking a copy, changes what the other files mean.
        paths = differing(self._root, self._database, self._troubled())
        for folder in self._kind_folders():
            stamp = self._stamps[folder] = self._stamp(folder)
            if folder.lower().endswith(ALWAYS_COMPARED) or not stamp or stamp != before.get(folder):
                paths += outdated(self._root, self._database, folder)
        for folder in before.keys() - self._stamps.keys():
            paths += outdated(self._root, self._database, folder)
        return urgent_first(set(paths))

    def remember(self) -> None:
        """Once the outdated paths are indexed, the next glance can skip these folders."""
        if self._stamps != self._remembered():
            _save(self._file, {"generation": self._generation, "folders": self._stamps})

    def remember_watched(self) -> bool:
        """For a watcher with nothing left to index. False if a folder has only just changed."""
        if not is_large(self._database):
            return True
        self._generation = self._database.generation()
        self._stamps = {folder: self._stamp(folder, HEARD_NS) for folder in self._kind_folders()}
        self.remember()
        return all(self._stamps.values())

    def _remembered(self) -> dict[str, str]:
        seen = _load(self._file)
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
        for top in _folders_in(self._root):
            yield from (f"{top}/{kind}" for kind in _folders_in(os.path.join(self._root, top)))

    def _stamp(self, folder: str, min_age_ns: int = RACY_NS) -> str:
        """Empty if the folder changed too recently for its stamp to be relied on."""
        with suppress(OSError):
            status = os.lstat(os.path.join(self._root, folder))
            if time.time_ns() - status.st_ctime_ns > min_age_ns:
                return stamp_of(status)
        return ""


def index_edits(
    root: Folder, database: Readable, namespaces: Sequence[str], index: Callable[[list[str]], bool]
) -> None:
    """Find the files that were edited in place, which a glance misses. These namespaces go first.

    `index` gets the paths that may have changed, and says whether it had time for them all.
    """
    if not is_large(database):
        return
    file, started, room = os.path.join(database.folder, "edits.json"), time.time_ns(), MAX_STATS
    # A time in the future was noted by a wrong clock, and would hide every edit.
    before = {key: at for key, at in _load(file).items() if type(at) is int and at < started}
    paths: list[str] = []
    seen = dict(before)
    own = {folder_of(namespace): namespace for namespace in namespaces}
    for top in dict.fromkeys([*own, *_folders_in(root)]):
        sql = "SELECT count(*) FROM (SELECT 1 FROM files WHERE path > ? AND path < ? LIMIT ?)"
        [(count,)] = database.rows(sql, [f"{top}/", f"{top}0", room + 1])
        if count > room and top not in own:
            break
        if count > room:
            paths += [path for (path,) in database.rows(_NEWEST, [own[top]])]
            continue
        room -= count
        for folder in (f"{top}/{kind}" for kind in _folders_in(os.path.join(root, top))):
            times, since = _change_times(os.path.join(root, folder)), before.get(folder, 0)
            paths += [f"{folder}/{name}" for name, changed in times if changed >= since]
            if times:
                seen[folder] = min(max(changed for _, changed in times) + 1, started - HEARD_NS)
    if index(paths) and seen != before:
        _save(file, seen)


def is_large(database: Readable) -> bool:
    """Whether a glance is quicker than a whole scan."""
    # The records are counted already, and are usually most of the files.
    [(records,)] = database.rows("SELECT total(amount) FROM tallies")
    beyond_few = "SELECT 1 FROM files LIMIT 1 OFFSET ?"
    return bool(records > FEW_FILES or database.rows(beyond_few, [FEW_FILES]))


def _change_times(folder: Folder) -> list[tuple[str, int]]:
    """This takes a third of the time of a comparison with the index."""
    with suppress(OSError):
        if sys.platform == "win32":
            return [(entry.name, entry.stat().st_mtime_ns) for entry in os.scandir(folder)]
        # Through the open folder, the system need not follow the whole path for each file.
        opened = os.open(folder, os.O_RDONLY)
        try:
            entries = os.scandir(opened)
            return [
                (entry.name, entry.stat(follow_symlinks=False).st_ctime_ns) for entry in entries
            ]
        finally:
            os.close(opened)
    return []


def _folders_in(folder: Folder) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        folders = (entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        return list(filter(is_visible, folders))
    return []


def _load(file: str) -> dict[str, Any]:
    with suppress(OSError, ValueError), open(file, "rb") as opened:
        if isinstance(seen := json.load(opened), dict):
            return seen
    return {}


def _save(file: str, seen: dict[str, Any]) -> None:
    # Slow to import, and the quick hook never saves.
    from pathlib import Path

    from crystal_host import HostError, atomic_write

    with suppress(HostError, OSError):
        atomic_write(Path(file), json.dumps(seen).encode())
