"""The hooks' state as capture uses it: its lock, and the forgotten sessions."""

import json
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from crystal_host import Context, Deadline, atomic_write, locked, short_hash
from crystal_records.sessions.edited_out import without_text
from crystal_records.sessions.state import Bookmark, State

LOCK_SECONDS = 5


class CaptureState(State):
    def __init__(self, context: Context) -> None:
        super().__init__(context.host.places.home)
        self._deadline = context.deadline
        # This is the user's decision, which cannot be worked out again, so it is kept as data.
        self._forgotten = context.data_dir / "forgotten-sessions"
        self._upgrade()

    def locked(self) -> AbstractContextManager[None]:
        """Held while a record and its bookmark change together."""
        seconds = min(self._deadline.remaining() / 3, LOCK_SECONDS)
        return locked(self.folder / "lock", Deadline(seconds), "the captured sessions")

    def is_forgotten(self, record_id: str) -> bool:
        return bool(record_id) and (self._forgotten / short_hash(record_id)).exists()

    def mark_forgotten(self, record_id: str) -> None:
        atomic_write(self._forgotten / short_hash(record_id), b"")

    def _upgrade(self) -> None:
        """Release 0.2 kept a file for each thing. Only its bookmarks are worth having."""
        files = sorted(self.folder.glob("bookmarks/*.json"))
        if bookmarks := list(filter(None, map(_old_bookmark, files))):
            with self.transaction():
                for bookmark in bookmarks:
                    if not self.bookmark(bookmark.transcript).modified:
                        self.keep(bookmark)
        for name in ("bookmarks", "clients", "times", "../offered", "../started"):
            shutil.rmtree(self.folder / name, ignore_errors=True)


def _old_bookmark(file: Path) -> Bookmark | None:
    """Without the session's text, which it used to hold. None if the file is damaged."""
    with suppress(OSError, ValueError, TypeError):
        bookmark = Bookmark(**json.loads(file.read_bytes()))
        if bookmark.record_path and bookmark.progress:
            return bookmark._replace(progress=without_text(bookmark.progress))
        return bookmark
    return None
