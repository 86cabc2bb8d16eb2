"""One vault as a process holds it open: its files, its index, and the work that joins them."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from crystal_host import Context, Deadline, HostError, LockBusy, short_hash
from crystal_records.backend import Change, Progress
from crystal_records.model.record import kind_of_folder
from crystal_records.storage.folder import scan, tables
from crystal_records.storage.folder.database import Database, DatabaseLost
from crystal_records.storage.folder.disk import STATE, Disk, Identity, OtherHomes
from crystal_records.storage.folder.embedder import Embedder
from crystal_records.storage.folder.erase import erase_removed
from crystal_records.storage.folder.index_notes import namespaces_by_folder, write_generated
from crystal_records.storage.folder.indexer import Indexer
from crystal_records.storage.folder.queries import VERSION
from crystal_records.storage.folder.scan import Glance, is_large
from crystal_records.storage.indexing.embedding import is_installed

NOTES_SECONDS = 1.5
# The watcher hears nothing while it writes index notes, or waits for the lock to do so.
NOTES_TURN_SECONDS = 0.5
# How long erasing waits for other processes, when nobody has asked for it.
ERASE_SECONDS = 0.05
# Every update removes a version, and erasing reads whole index notes. So that a run of updates is
# not slowed, the watcher spends about this share of its time on erasing.
ERASE_SHARE = 0.02

POLL_SECONDS = 0.5
# The system drops events when too many come at once or this process is suspended, and watchfiles
# does not say so. A burst this large, or a silence this long, is taken to mean that it has.
BURST_FILES = 100
SILENCE_SECONDS = 2
# A full scan this often finds the changes whose events were dropped without either sign.
RESCAN_SECONDS = 300

log = logging.getLogger(__name__)


class Store:
    def __init__(self, root: Path, cache: Path, identity: Identity | None = None) -> None:
        self.root = root
        self.disk = Disk(root, identity)
        self.cache = cache / short_hash(os.fsencode(root), 16)
        self.database = Database(self.cache / "text", tables.SCHEMA, VERSION)
        self.other_homes = OtherHomes(root, self.cache)
        self.files_left = 0
        self.embedder: Embedder | None = None
        self._indexer = Indexer(root, self.database)
        self._catching_up = threading.Lock()
        self._complete: int | None = None
        self._stale_folders: set[str] = set()
        self._stop = threading.Event()
        self._watcher: threading.Thread | None = None

    @property
    def is_fresh(self) -> bool:
        """Whether the index is complete and a watcher is keeping it so."""
        thread = self._watcher
        return bool(thread and thread.is_alive()) and self.is_complete(self.database.generation())

    def is_complete(self, generation: int) -> bool:
        """Whether this process has checked that generation of the index against every file."""
        return self._complete == generation

    def catch_up(self, deadline: Deadline, progress: Progress | None = None) -> bool:
        """Index whatever differs by file time. Returns False if the deadline came first."""
        if self.is_fresh:
            return True
        while not self._catching_up.acquire(timeout=0.05):
            if not deadline.remaining():
                return False
        try:
            return self.is_fresh or self._scan(deadline, progress) is not None
        finally:
            self._catching_up.release()

    def glance(self, deadline: Deadline) -> bool:
        """Index most of what differs, quickly. False if a whole scan is needed, or is as quick."""
        glance = Glance(self.root, self.database)
        with suppress(DatabaseLost):
            generation = self.database.generation()
            if self.is_fresh or not is_large(self.database):
                return False
            self._index(glance.outdated(), lambda _: bool(deadline.remaining()))
            if deadline.remaining() and generation == self.database.generation():
                glance.remember()
                return True
        return False

    def refresh(self, paths: list[str]) -> bool:
        """Index those of these files that have changed, and say whether any had."""
        return bool(self._indexer.update(scan.differing(self.root, self.database, paths)))

    def commit(self, changes: Sequence[Change], deadline: Deadline) -> None:
        """Write the files, under the lock. The caller then passes their paths to `wrote`."""
        self.other_homes.announce_write()
        self.disk.commit(changes, deadline)

    def wrote(self, paths: Iterable[str], are_new: bool = False) -> None:
        """Index our own writes, so that every process sees them on its next call.

        New files are only queued if a watcher will come to them, so that a save replies sooner.
        """
        paths = [path for path in paths if not path.startswith(".")]
        with self._surviving_index_faults():
            if are_new and self._watcher:
                self._indexer.queue(paths)
            else:
                self._indexer.update(paths)
        self.notes_are_stale(path.partition("/")[0] for path in paths if kind_of_folder(path))

    def index_queued(self) -> None:
        """Index the files that any process has queued."""
        with self._surviving_index_faults():
            self._indexer.update(self._indexer.queued())

    @contextmanager
    def _surviving_index_faults(self) -> Iterator[None]:
        try:
            yield
        except (HostError, OSError) as error:
            # The files are the truth and are safe, and the next question compares them all.
            self._complete = None
            if not isinstance(error, DatabaseLost):
                log.warning("%s", error)

    def rescan(self) -> None:
        """Index what differs right now, without waiting for the watcher to hear of it."""
        self._indexer.update(self._outdated())

    def notes_are_stale(self, folders: Iterable[str]) -> None:
        self._stale_folders.update(list(folders))

    def write_notes(self, seconds: float | None = None) -> None:
        """Rewrite the index notes that are out of date. Failing to is never a call's failure."""
        try:
            if self._stale_folders and (
                self.is_complete(self.database.generation()) or self.catch_up(Deadline(5))
            ):
                self._write_stale_notes(Deadline(seconds))
        except (HostError, OSError) as error:
            log.warning("An index note was not updated: %s", error)

    def erase_removed(self, seconds: float = ERASE_SECONDS) -> Exception | None:
        """Erase what remains of removed text. Returns why that is left for later, if it is."""
        try:
            if self.database.generation():
                erase_removed(self.disk, self.database, self.is_complete, Deadline(seconds))
        except (HostError, OSError) as error:
            return error
        return None

    def watch(self) -> None:
        self._watcher = threading.Thread(target=self._follow, name="vault-watcher", daemon=True)
        self._watcher.start()
        if self.embedder:
            self.embedder.start(self._stop, lambda: self.is_fresh)

    def close(self) -> None:
        self._stop.set()
        watching, self._watcher = self._watcher, None
        if watching:
            watching.join(1)
        self.write_notes()
        self.erase_removed()
        self.database.close()
        if self.embedder:
            self.embedder.close()

    def _write_stale_notes(self, deadline: Deadline) -> None:
        # A copy, or a run of saves would keep this loop going.
        folders = list(self._stale_folders)
        self._stale_folders.difference_update(folders)
        try:
            self._indexer.update(self._indexer.queued())
            namespaces = namespaces_by_folder(self.database)
            while folders:
                folder = folders.pop()
                if (self.root / folder).is_dir():
                    names = namespaces.get(folder, [])
                    try:
                        write_generated(self.disk, self.database, folder, names, deadline)
                    except HostError as error:
                        if deadline.remaining() and not isinstance(error, LockBusy):
                            raise
                        # It was not our turn, so the note is tried again later.
                        folders.append(folder)
                        return
        finally:
            self._stale_folders.update(folders)

    def _outdated(self, folder: str = "") -> list[str]:
        return scan.outdated(self.root, self.database, folder)

    def _index(self, paths: list[str], go_on: Callable[[int], bool]) -> list[str]:
        # A vault that has gone missing must not be indexed as an empty one.
        self.disk.check_identity()
        return self._indexer.update(paths, go_on)

    def _scan(self, deadline: Deadline, progress: Progress | None = None) -> list[str] | None:
        """The paths that had changed, or None if the deadline came first."""
        outdated: list[str] = []
        gave_up = False

        def go_on(left: int) -> bool:
            nonlocal gave_up
            self.files_left = left
            if progress:
                progress(len(outdated) - left, len(outdated))
            # The first batch, which holds the handoffs, is always done.
            gave_up = left < len(outdated) and not deadline.remaining()
            return not gave_up

        for _ in range(5):
            with suppress(DatabaseLost):
                generation = self.database.generation()
                outdated[:] = self._outdated()
                changed = self._index(outdated, go_on)
                if gave_up:
                    return None
                if generation == self.database.generation():
                    self._complete, self.files_left = generation, 0
                    return changed
        raise DatabaseLost

    def _follow(self) -> None:
        notes_due, erase_due, last_failure = 0.0, 0.0, ""
        glance, remembered = Glance(self.root, self.database), False
        for paths in _changes(self.root, self._stop, self._is_there):
            try:
                self._apply(paths)
                if (started := time.monotonic()) >= erase_due:
                    self.erase_removed()
                    ended = time.monotonic()
                    erase_due = ended + min((ended - started) / ERASE_SHARE, NOTES_SECONDS)
                # So that the next session's hook need not list a folder that was only saved to.
                is_idle = paths == set() and self.is_fresh
                remembered = is_idle and (remembered or glance.remember_watched())
                if not self._stale_folders:
                    notes_due = time.monotonic() + NOTES_SECONDS / 3
                elif time.monotonic() > notes_due:
                    self.write_notes(NOTES_TURN_SECONDS)
                    notes_due = time.monotonic() + NOTES_SECONDS
            except Exception as error:
                # Calls now catch up for themselves, and report the failure if it lasts.
                self._complete = None
                if str(error) != last_failure:
                    last_failure = str(error)
                    log.warning("The vault's index fell behind: %s", error)

    def _is_there(self) -> bool:
        try:
            self.disk.check_identity()
        except HostError:
            return False
        return os.path.isdir(self.root)

    def _apply(self, paths: set[str] | None) -> None:
        was_fresh = self.is_fresh
        if paths is None or not was_fresh:
            if not (was_fresh or self.root.exists()):
                return
            with self._catching_up:
                changed = self._scan(Deadline(None, self._stop)) or []
        else:
            # A folder that is moved, deleted or replaced by a file is reported without its files.
            inside = [path for folder in paths for path in self._outdated(folder)]
            changed = self._index([*paths, *inside], lambda _: not self._stop.is_set())
        if was_fresh:
            # Reading changes nothing: only a live edit refreshes a note, and only one that exists.
            names = {path.partition("/")[0] for path in changed if kind_of_folder(path)}
            self.notes_are_stale(n for n in names if (self.root / n / f"{n}.md").exists())


def folder_store(context: Context) -> Iterator[Store]:
    home = context.host.places.home
    named = context.settings.folder(home, context.data_dir)
    identity = Identity(named.resolve(), named, context.host.places.state / "vaults")
    store = Store(named.resolve(), home / "cache" / "vault", identity)
    if context.settings.semantic and is_installed():
        model = context.settings.semantic_model
        vectors = store.cache / "vectors"
        store.embedder = Embedder(model, home, vectors, store.database, store.is_complete)
    if context.host.serving:
        store.watch()
    with closing(store):
        yield store


# Hearing of changes that editors and other programs make


def _changes(
    root: Path, stop: threading.Event, is_there: Callable[[], bool]
) -> Iterator[set[str] | None]:
    """Yield the changed paths, or none, several times a second. None means: check everything."""
    while not stop.is_set():
        # An empty folder in the vault's place is not watched: Windows could then not remove it.
        if not is_there():
            yield None
            while not is_there() and not stop.wait(0.1):
                pass
            continue
        try:
            yield from _watch(root, stop)
        except FileNotFoundError:
            continue
        except (OSError, RuntimeError, ImportError) as error:
            log.warning("Cannot watch %s (%s), so it is polled instead.", root, error)
            yield from _poll(stop)


def _watch(root: Path, stop: threading.Event) -> Iterator[set[str] | None]:
    import watchfiles

    # Each of our own writes makes several events in here.
    state = os.path.join(root, STATE, "")
    identity, rescan_at = root.stat().st_ino, 0.0
    listening_since = math.inf
    for events in watchfiles.watch(
        root,
        watch_filter=None,
        debounce=150,
        step=50,
        rust_timeout=250,
        yield_on_timeout=True,
        stop_event=stop,
        ignore_permission_denied=True,
    ):
        if root.stat().st_ino != identity or any(name == str(root) for _, name in events):
            return
        names = {Path(name) for _, name in events if not name.startswith(state)}
        flooded = len(names) >= BURST_FILES or time.monotonic() - listening_since > SILENCE_SECONDS
        if flooded or time.monotonic() > rescan_at:
            # The first one covers whatever changed before the watch began.
            rescan_at = time.monotonic() + RESCAN_SECONDS
            yield None
        if flooded:
            # A new folder whose event was dropped is not watched, so the watch starts again.
            return
        # The watch follows links to folders, and may then name a file by its path through one.
        folders = {folder: os.path.realpath(folder) for folder in {name.parent for name in names}}
        real = (Path(folders[name.parent], name.name) for name in names)
        paths = (name.relative_to(root).as_posix() for name in real if name.is_relative_to(root))
        yield set(filter(scan.is_visible, paths))
        listening_since = time.monotonic()


def _poll(stop: threading.Event) -> Iterator[None]:
    while True:
        started = time.monotonic()
        yield None
        # A vault so large that scanning is slow is scanned less often.
        if stop.wait(max(POLL_SECONDS, 4 * (time.monotonic() - started))):
            return
