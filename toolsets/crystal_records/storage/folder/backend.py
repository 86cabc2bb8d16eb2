"""One call's connection to a folder store. `backend.Backend` says what each method means."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Literal

from crystal_host import Deadline, ToolError
from crystal_records.backend import TRASH, Backend, Change, Index, Links, Meaning, Progress, T
from crystal_records.model.names import folder_of
from crystal_records.storage.folder.database import DatabaseLost
from crystal_records.storage.folder.disk import read_bytes
from crystal_records.storage.folder.erase import undone_copies
from crystal_records.storage.folder.index_notes import note_listing
from crystal_records.storage.folder.queries import SqliteIndex
from crystal_records.storage.folder.scan import FEW_FILES, index_edits, walk
from crystal_records.storage.folder.store import Store

# Clients give up on a call after about a minute.
INDEX_WAIT_SECONDS = 30
ERASE_WAIT_SECONDS = 3


class FolderBackend(Backend):
    def __init__(self, store: Store, deadline: Deadline, serving: bool) -> None:
        self._store, self._deadline, self._serving = store, deadline, serving
        self.embedder = store.embedder
        # Where no watcher keeps the index fresh, each call compares it with the files once.
        self._checked: Literal["not yet", "partly", "at a glance", "wholly"] = "not yet"
        self._glanced_at = 0

    def place_of(self, path: str = "") -> str:
        return str(self._store.root / path)

    @property
    def is_partial(self) -> bool:
        return self._checked == "partly"

    def catch_up(
        self, seconds: float | None, progress: Progress | None = None, or_partial: bool = False
    ) -> bool:
        self._store.disk.check_identity()
        if seconds is None and self._store.disk.has_journal:
            with self.locked(reads=False):
                pass
        done = self._store.catch_up(Deadline(seconds, parent=self._deadline), progress)
        self._checked = "wholly" if done else "partly" if or_partial else "not yet"
        self._erase_unless_watched()
        return done

    def glance(self, seconds: float, namespaces: Sequence[str] = ()) -> None:
        self._store.disk.check_identity()
        deadline = Deadline(seconds, parent=self._deadline)
        self._glanced_at = self._store.database.generation()
        if self._store.glance(deadline):
            self._checked = "at a glance"
        else:
            self.catch_up(deadline.remaining(), or_partial=True)
        if namespaces and not (self.is_partial or self._store.is_fresh):
            self._index_edits(namespaces, deadline)

    def rebuild(self, progress: Progress | None = None) -> None:
        self._store.disk.check_identity()
        self._store.database.replace()
        self.catch_up(None, progress)
        self._store.notes_are_stale(map(folder_of, self.ask(lambda index: index.namespaces())))
        self._store.write_notes()

    def ask(self, question: Callable[[Index], T]) -> T:
        for _ in range(3):
            self._wait_for_index()
            with suppress(DatabaseLost):
                return self._answer(question)
            self._checked = "not yet"
        raise DatabaseLost

    def meaning(self, query: str, namespaces: Sequence[str]) -> Meaning | None:
        if not (embedder := self._store.embedder):
            return None
        self._wait_for_index()
        return embedder.meaning(query, namespaces, self._deadline, self._serving)

    def read(self, path: str) -> tuple[bytes, int] | None:
        try:
            data, status = read_bytes(self._store.root, path)
        except (FileNotFoundError, NotADirectoryError):
            self._store.disk.check_identity()
            return None
        return data, status.st_mtime_ns

    def read_whole(self, path: str) -> tuple[bytes, int] | None:
        stored = self.read(path)
        data = self._store.disk.read(path)
        return (data, stored[1]) if stored and data is not None else None

    def paths(self) -> list[str]:
        root = self._store.root
        return sorted(path for top in ("", TRASH) for path, _ in walk(root, top, any_encoding=True))

    def erase_traces(self, purged_ids: Sequence[str]) -> None:
        store = self._store
        self._wait_for_index()
        for record_id, copy in undone_copies(store.root):
            if record_id in purged_ids:
                copy.unlink(missing_ok=True)
        if not store.database.empty_log(Deadline(ERASE_WAIT_SECONDS)):
            # A process that is suspended in the middle of a read holds on to the log.
            store.database.replace(keep_rows=True)
            self.catch_up(None)
        if error := store.erase_removed(ERASE_WAIT_SECONDS):
            raise ToolError(
                f"The files are gone, but traces remain in {store.cache}: {error} "
                "Stop the running servers, then run `crystal-host vault purge --traces`."
            )

    def stamps(self, folder: str) -> dict[str, str]:
        return dict(walk(self._store.root, folder))

    def exists(self, path: str) -> bool:
        return os.path.lexists(os.path.join(self._store.root, path))

    def trashed(self) -> dict[str, float]:
        self._store.disk.check_identity()
        root = self._store.root
        paths = [path for path, _ in walk(root, TRASH) if path.lower().endswith(".md")]
        # A forgotten file keeps the time of its last edit.
        times = {path: (root / path).lstat().st_ctime_ns for path in paths}
        return {path: times[path] / 1e9 for path in sorted(times, key=lambda path: -times[path])}

    def frozen(self) -> AbstractContextManager[None]:
        return self.locked(reads=False)

    @contextmanager
    def locked(self, reads: bool, alone: bool = False) -> Iterator[None]:
        if reads:
            if self._checked == "at a glance":
                self._checked = "not yet"
            self._wait_for_index()
        with self._store.disk.lock(self._deadline) as undone:
            self._store.wrote(undone)
            others = self._store.other_homes
            if reads and (marks := others.marks()) != others.seen:
                self._store.rescan()
                others.seen = marks
            yield
        self._erase_unless_watched()

    def commit(self, changes: Sequence[Change]) -> None:
        try:
            self._store.commit(changes, self._deadline)
        finally:
            are_new = all(change.before is None for change in changes)
            self._store.wrote((change.path for change in changes), are_new)

    def _index_edits(self, namespaces: Sequence[str], deadline: Deadline) -> None:
        def index(paths: list[str]) -> bool:
            if len(paths) > FEW_FILES:
                return self.catch_up(deadline.remaining(), or_partial=True)
            self._store.refresh(paths)
            return True

        with suppress(DatabaseLost):
            index_edits(self._store.root, self._store.database, namespaces, index)

    def _erase_unless_watched(self) -> None:
        """A watcher does this within a moment, and keeps no call waiting."""
        if not self._store.is_fresh:
            self._store.erase_removed()

    def _answer(self, question: Callable[[Index], T]) -> T:
        """Another process may replace the index at any moment, which raises `DatabaseLost`."""
        store = self._store
        while True:
            index = _FolderIndex(store)
            with store.database.snapshot() as generation:
                was_glanced_at = (self._checked, self._glanced_at) == ("at a glance", generation)
                may_be_behind = self.is_partial or was_glanced_at
                if not (may_be_behind or store.is_complete(generation)):
                    raise DatabaseLost
                answer = question(index)
            # If it may be behind, no answer stands until its records agree with their files.
            was_behind = may_be_behind and index.loaded and store.refresh(index.loaded)
            if generation != store.database.generation():
                raise DatabaseLost
            if not was_behind:
                return answer
            self._deadline.check()

    def _wait_for_index(self) -> None:
        self._store.disk.check_identity()
        self._store.index_queued()
        if self._checked != "not yet":
            return
        if self._store.is_fresh:
            self._checked = "wholly"
        elif not self.catch_up(INDEX_WAIT_SECONDS):
            self._deadline.check()
            raise ToolError(
                f"The vault's index is still being built, with {self._store.files_left:,} files to "
                "go, so an answer would be incomplete. Try again shortly."
            )


class _FolderIndex(SqliteIndex):
    """Adds what only the files can tell about links."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.database)
        self._root = store.root

    def links(self, path: str) -> Links:
        found = super().links(path)
        # The generated index note's links are not in the index, so it is asked directly.
        query = "SELECT namespace FROM files JOIN records USING (n) WHERE path = ?"
        for (namespace,) in self._database.rows(query, [path]):
            if note := note_listing(self._root, namespace, path):
                return found._replace(backlinks=sorted({*found.backlinks, note}))
        return found

    def _can_follow(self, path: str) -> bool:
        return not (self._root / path).is_symlink()
