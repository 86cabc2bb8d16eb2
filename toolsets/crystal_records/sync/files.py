"""Reading and writing the vault's files for a sync, while agents go on working."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from crystal_host import Deadline, atomic_write, make_dirs
from crystal_records.backend import TRASH, Change
from crystal_records.notes import FolderNotes
from crystal_records.storage.folder.disk import digest_of
from crystal_records.storage.folder.scan import walk
from crystal_records.storage.folder.store import Store
from crystal_records.sync.repository import read_state
from crystal_records.sync.versions import NOTES, Version, is_note, is_our_place
from crystal_records.writing.succession import conflict_original, marks_for_copy


class VaultFiles:
    def __init__(self, store: Store) -> None:
        self._store, self.disk = store, store.disk
        self._touched: list[str] = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the vault. What is written meanwhile is indexed after it is unlocked."""
        try:
            with self.disk.lock(Deadline()) as undone:
                self._touched += undone
                yield
        finally:
            touched, self._touched = self._touched, []
            self._store.wrote(touched)

    def commit(self, changes: Sequence[Change]) -> None:
        self._touched += [change.path for change in changes]
        if changes:
            self._store.commit(changes, Deadline())

    def write(self, changes: Sequence[Change]) -> None:
        """Like `commit`, for a caller that does not hold the lock."""
        with self.locked():
            self.commit(changes)

    def snapshot(self) -> dict[str, bytes]:
        """The files in our places at one moment. Only late changes are read under the lock."""
        stamps = self._stamps()
        files = {path: self.read_plain(path) for path in stamps}
        with self.locked():
            files = {
                path: files[path] if stamps.get(path) == stamp else self.read_plain(path)
                for path, stamp in self._stamps().items()
            }
        return {path: data for path, data in files.items() if data is not None}

    def trashed(self) -> dict[str, Version]:
        """The forgotten records by their place in the trash, each with the path that it had."""
        return {
            place: Version(place.removeprefix(TRASH), self.read_plain(place) or b"")
            for place, _ in walk(self.disk.root, TRASH)
            if is_our_place(place.removeprefix(TRASH))
        }

    def align_copies(self, files: dict[str, bytes]) -> None:
        """Make conflicting copies follow their originals, on disk and in this snapshot.

        A machine can change an original before it has heard of the copy, and so can an editor.
        """
        for path in [path for path, data in files.items() if b"conflict_of" in data]:
            copy = Version(path, files[path])
            if not (copy.record and copy.document and (place := conflict_original(copy.record))):
                continue
            forgotten = place not in files
            data = self.read_plain(TRASH + place) if forgotten else files[place]
            original = Version(place, data or b"").record
            if original and (marks := marks_for_copy(copy.record, original, forgotten)):
                # No new time is written, so that every machine arrives at the same bytes.
                edited = copy.document.edited(marks | {"revision": copy.record.revision + 1})
                with self.locked():
                    if self.disk.read(path) == copy.data:
                        self.commit([Change(path, copy.data, edited)])
                        files[path] = edited

    def _stamps(self) -> dict[str, str]:
        found = [*walk(self.disk.root), *walk(self.disk.root, NOTES)]
        return {path: stamp for path, stamp in found if is_our_place(path)}

    def read_plain(self, path: str) -> bytes | None:
        """None unless it is a regular file, and not a link."""
        file = self.disk.root / path
        return self.disk.read(path) if file.is_file() and not file.is_symlink() else None


class NoteMirror:
    """Global memory notes live outside the vault, so they are synced through a mirror inside it."""

    def __init__(self, folder: Path, files: VaultFiles, git_folder: Path) -> None:
        self._folder, self._notes, self._files = folder, FolderNotes(folder), files
        # Each note's digest when the folder and the mirror last agreed on it.
        self._agreed = git_folder / "crystal-sync-notes.json"

    def exchange(self, receive: bool) -> list[str]:
        """Copy changed notes to the mirror, and with `receive` the reverse. Return notices."""
        make_dirs(self._folder)
        notices = []
        with self._notes.held(Deadline()):
            agreed = read_state(self._agreed)
            notes, mirror = _notes_in(self._folder), _notes_in(self._files.disk.root / NOTES)
            for name in sorted({*notes, *mirror, *agreed}):
                note, mirrored, was = notes.get(name), mirror.get(name), agreed.get(name)
                if note == mirrored:
                    pass
                elif digest_of(mirrored) == was or (mirrored is None and digest_of(note) != was):
                    self._files.write([Change(NOTES + name, mirrored, note)])
                elif note is not None and mirrored is not None and digest_of(note) != was:
                    copy = Version(NOTES + name, mirrored).spare_path
                    spare = Change(copy, self._files.disk.read(copy), mirrored)
                    self._files.write([spare, Change(NOTES + name, mirrored, note)])
                    other = copy.removeprefix(NOTES)
                    self._notes.put_file(other, mirrored)
                    notices.append(
                        f"Conflict: both sides changed the note {name}. The other is {other}."
                    )
                elif receive:
                    self._notes.put_file(name, mirrored)
                    note = mirrored
                else:
                    continue
                agreed[name] = digest_of(note)
            kept = {name: digest for name, digest in agreed.items() if digest}
            atomic_write(self._agreed, json.dumps(kept).encode())
        return notices


def _notes_in(folder: Path) -> dict[str, bytes]:
    files = [file for file in folder.glob("*") if file.is_file() and not file.is_symlink()]
    return {file.name: file.read_bytes() for file in files if is_note(NOTES + file.name)}
