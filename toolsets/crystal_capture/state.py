"""The hooks' state as capture uses it: its lock, the forgotten sessions, and bookmarks' text.

A session's text is kept in its record only, so that what a person edits out of it is gone. A
bookmark holds a hash in place of each line. When the session goes on, the lines are looked up in
the record. One that is no longer there stays a hash, and is never written again. Nor is
a word that could be a secret, in whatever line it comes back.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from crystal_host import Context, Deadline, atomic_write, locked, one_line, short_hash
from crystal_records.sessions import body
from crystal_records.sessions.session import Session
from crystal_records.sessions.state import Bookmark, State

LOCK_SECONDS = 5


Dumped = dict[str, Any]
"""A `Progress` as JSON values."""

_TEXT_KEYS = {
    *("request", "conclusion", "remarks", "report", "command", "output", "repairs"),
    *("changed_files", "unfinished_command", "last_passed"),
}
_LINE_START = re.compile(rf"^(> |    |- \[.\] |{body.REPAIR})")
# A word of six or more characters that has a digit in it.
_POSSIBLE_SECRET = re.compile(r"(?<![^\W_])(?=[^\W\d_]*+\d)[^\W_]{6,}+")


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
        return bool(record_id) and (self._forgotten / hashed(record_id)).exists()

    def mark_forgotten(self, record_id: str) -> None:
        atomic_write(self._forgotten / hashed(record_id), b"")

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


def hashed(text: str) -> str:
    return short_hash(text)


def _old_bookmark(file: Path) -> Bookmark | None:
    """Without the session's text, which it used to hold. None if the file is damaged."""
    with suppress(OSError, ValueError, TypeError):
        bookmark = Bookmark(**json.loads(file.read_bytes()))
        if bookmark.record_path and bookmark.progress:
            return bookmark._replace(progress=without_text(bookmark.progress))
        return bookmark
    return None


def without_text(progress: Dumped) -> Dumped:
    words = _word_hashes(line for line in _lines(progress) if body.EDITED_OUT not in line)
    return _with_lines_changed(progress, _line_hash) | {"written_words": sorted(words)}


def with_text(progress: Dumped, session: Session) -> Dumped:
    lines = [_LINE_START.sub("", line) for line in session.record.content.splitlines()]
    lines += [line.removesuffix(body.IN_PROGRESS) for line in lines]
    lines += [*session.changed_files, *session.record.text("unfinished_command").splitlines()]
    by_hash = {_line_hash(line): line.rstrip() for line in lines}
    restored = _with_lines_changed(progress, lambda line: by_hash.get(line, line))
    if session.is_edited:
        removed = set(progress["written_words"]) - _word_hashes(_lines(restored))
        restored["removed_words"] = sorted(removed.union(progress["removed_words"]))
    return restored


def without_repeats(progress: Dumped, before: Dumped) -> Dumped:
    """Leave out each line and word that was edited out before, as when a command fails again."""
    edited_out = {line for line in _lines(before) if line.startswith(body.EDITED_OUT)}
    removed = set(before["removed_words"])

    def unless_removed(word: re.Match[str]) -> str:
        return "[removed]" if hashed(word[0])[:8] in removed else word[0]

    def unless_edited_out(line: str) -> str:
        if _line_hash(line) in edited_out:
            return _line_hash(line)
        return _POSSIBLE_SECRET.sub(unless_removed, line)

    return _with_lines_changed(progress, unless_edited_out) if edited_out or removed else progress


def _lines(progress: Dumped) -> list[str]:
    lines = []

    def note(line: str) -> str:
        lines.append(line)
        return line

    _with_lines_changed(progress, note)
    return lines


def _word_hashes(lines: Iterable[str]) -> set[str]:
    return {hashed(word)[:8] for word in set(_POSSIBLE_SECRET.findall("\n".join(lines)))}


def _line_hash(line: str) -> str:
    if not line.strip() or line.startswith(body.EDITED_OUT):
        return line
    return body.EDITED_OUT + hashed(line.rstrip())[:12]


def _with_lines_changed(progress: Dumped, change: Callable[[str], str]) -> Dumped:
    unfinished = progress.get("thread", {}).get("unfinished_command")

    def changed(value: Any, key: str) -> Any:
        if key == "second_reading":
            return value  # Its text is not in the record yet.
        if key == "proposal" and value:
            return value | {"text": changed(value["text"], "request")}
        if isinstance(value, dict):
            return {name: changed(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [changed(item, key) for item in value]
        if not isinstance(value, str):
            return value
        if key == "text":
            # A plan's step is written on one line.
            return change(one_line(value))
        # Of the calls that have no result yet, the record holds only the unfinished command.
        if key in _TEXT_KEYS or (key == "subject" and value == unfinished):
            return "\n".join(map(change, value.strip().splitlines()))
        return value

    return dict(changed(progress, ""))
