"""Adding sessions to the history, and deleting them from it.

It follows the summaries: a transcript is read once capture has a bookmark for it, and what becomes
of a summary becomes of its conversation. The work can be killed at any point, and goes on later.
"""

import json
import logging
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from crystal_agents.events import Transcript
from crystal_agents.transcripts import transcript_at
from crystal_history import indexing
from crystal_history.conversation import Entry, append, entries_in, whole_file
from crystal_history.history import History
from crystal_history.index import DamagedIndex, DatabaseError, Index, Scope
from crystal_history.recording import Recording
from crystal_host import (
    Context,
    Deadline,
    HostError,
    atomic_write,
    describe,
    file_stamp,
    locked,
    make_dirs,
    retry_while_open,
)
from crystal_records.backend import Progress
from crystal_records.long_work import start_detached
from crystal_records.sessions.edited_out import eraser
from crystal_records.sessions.session import Session
from crystal_records.sessions.state import Bookmark, State
from crystal_records.storage.opening import has_session_store

INLINE_SECONDS = 1.0

log = logging.getLogger(__name__)


def keep_up(history: History) -> str:
    """Index for a moment, and leave the rest to another process. Says so if any is left."""
    if not (left := catch_up(history, Deadline(INLINE_SECONDS, parent=history.context.deadline))):
        return ""
    start_indexer(history.context)
    return f"{left} session(s) are not indexed yet, so asking again soon may find more."


def catch_up(history: History, deadline: Deadline, progress: Progress | None = None) -> int:
    """Returns how many sessions it had to leave behind."""
    if not history.exists:
        return 0
    with suppress(DamagedIndex), history.index() as index:
        return Indexer(history, index).catch_up(deadline, progress)
    with history.index() as index:
        return Indexer(history, index).catch_up(deadline, progress)


def start_indexer(context: Context) -> None:
    """Run `sessions index` as a process that outlives this one."""
    places = context.host.places
    options = ("--home", places.home, "--workspace", places.workspace)
    start_detached("crystal_history", *options, "sessions", "index")


def forget(history: History, record_ids: Iterable[str]) -> None:
    """Delete these conversations. Their summaries must be gone first, or they come back."""
    if not history.exists:
        return
    for record_id in record_ids:
        file = history.file_of(record_id)
        with _locked(history, history.context.deadline):
            # The text goes even if the index cannot be used. That holds none.
            with suppress(OSError, HostError), history.index() as index, index.transaction():
                indexing.remove_session(index, file)
                index.rows("DELETE FROM transcripts WHERE id = ?", record_id)
            retry_while_open(partial(file.unlink, missing_ok=True))


def tidy(history: History, cutoff: datetime, is_forgotten: Callable[[str], bool]) -> None:
    """Delete what was forgotten, is excluded, has expired, or was edited out of a summary."""
    excludes = history.context.settings.capture.excludes

    def must_go(file: Path, session: Session | None) -> bool:
        if session:
            return session.has_expired(cutoff) or excludes(session.folder)
        return is_forgotten(file.stem) or file.stat().st_mtime < cutoff.timestamp()

    for file in list(history.folder.glob("*.jsonl")):
        session = None
        with suppress(HostError):
            session = history.sessions.get(file.stem)
        if must_go(file, session):
            forget(history, [file.stem])
        elif session and session.is_edited:
            with suppress(DamagedIndex), history.index() as index:
                Indexer(history, index).follow_edit(session)


def _locked(history: History, deadline: Deadline) -> AbstractContextManager[None]:
    """Held while a session's file and its rows change together."""
    folder = State(history.context.host.places.home).folder
    return locked(folder / "history-lock", deadline, "the history")


class Indexer:
    def __init__(self, history: History, index: Index) -> None:
        self._history, self._index, self._sessions = history, index, history.sessions
        self._home = history.context.host.places.home
        self._state = State(self._home)

    def catch_up(self, deadline: Deadline, progress: Progress | None) -> int:
        history, index, sessions = self._history, self._index, self._sessions
        namespaces = sessions.namespaces()
        # A summary keeps its time when it is moved, but a namespace then comes or goes.
        has_moved = index.note("namespaces") != ascii(namespaces)
        written = sessions.written_since(0 if has_moved else index.note("newest summary") or 0)
        stamps = (file_stamp(self._state.file), file_stamp(history.folder))
        seen = ascii([stamps, history.is_kept, sessions.count(namespaces)])
        if index.note("caught up with") == seen and not written:
            return 0
        # This comes first, since the deadline may end the reading.
        for session in written:
            if session.is_edited:
                self.follow_edit(session)
        behind, failed = self.behind(), 0
        for done, (record_id, bookmarks) in enumerate(behind.items()):
            if progress:
                progress(done, len(behind))
            try:
                while not self._read_on(record_id, bookmarks, deadline):
                    deadline.check()
            except (HostError, OSError) as error:
                if not deadline.remaining():
                    return failed + len(behind) - done
                log.warning("A session was not added to the history: %s", describe(error))
                failed += 1
        self._follow_summaries(written)
        index.set_note("namespaces", ascii(namespaces))
        index.set_note("caught up with", "" if failed else seen)
        if deadline.remaining() == math.inf:
            indexing.erase_removed(index)
        return failed

    def add_captured(self, transcript: Transcript) -> None:
        """Add one whose events are at hand. What fails is left to `catch_up`, which says why."""
        with suppress(HostError, OSError, DatabaseError):
            bookmark = self._state.bookmark(transcript.path)
            left = [bookmark] if bookmark.record_path else []
            while left:
                self._read_on(bookmark.record_id, left, Deadline(), transcript)

    def behind(self) -> dict[str, list[Bookmark]]:
        """The sessions that have more to index, the newest first, each with its transcripts."""
        found: dict[str, list[Bookmark]] = {}
        read = set(self._index.rows("SELECT path, size, modified FROM transcripts"))
        for bookmark in self._state.bookmarks() if self._history.is_kept else ():
            seen = (os.fsencode(bookmark.transcript), bookmark.size, bookmark.modified)
            if bookmark.record_path and seen not in read:
                found.setdefault(bookmark.record_id, []).insert(0, bookmark)
        stamps = {file.stem: str(file_stamp(file)) for file in self._history.folder.glob("*.jsonl")}
        changed = set(self._index.rows("SELECT id, stamp FROM sessions")) ^ stamps.items()
        return found | {record_id: found.get(record_id, []) for record_id, _ in changed}

    def _read_on(
        self,
        record_id: str,
        bookmarks: list[Bookmark],
        deadline: Deadline,
        source: Transcript | None = None,
    ) -> bool:
        """Add one batch to a session. Returns whether that was the last."""
        file = self._history.file_of(record_id)
        with _locked(self._history, deadline), self._index.transaction():
            # Looked up under the lock, since it may have been forgotten meanwhile.
            session = self._sessions.get(record_id)
            stamp = self._index.value("SELECT stamp FROM sessions WHERE id = ?", record_id)
            is_intact = stamp == str(file_stamp(file))
            if bookmarks and self._add_batch(session, bookmarks[0], source, is_intact, deadline):
                del bookmarks[0]
            if file.exists():
                indexing.index_new_entries(self._index, file, session, self._home, is_intact)
            else:
                indexing.remove_session(self._index, file)
        return not bookmarks

    def _add_batch(
        self,
        session: Session | None,
        bookmark: Bookmark,
        source: Transcript | None,
        is_intact: bool,
        deadline: Deadline,
    ) -> bool:
        """Returns whether it came to the end. `is_intact`: the file is as the index last saw it."""
        path, file = os.fsencode(bookmark.transcript), self._history.file_of(bookmark.record_id)
        stored = self._index.value("SELECT cursor FROM transcripts WHERE path = ?", path)
        (cursor, is_repeating), is_at_end = json.loads(stored or "[{}, false]"), True
        settings = self._history.context.settings.capture
        if session and settings.excludes(session.folder):
            return True  # It is not noted as read, since the exclusion may end.
        if session and (source := source or transcript_at(session.agent, bookmark.transcript)):
            recording = Recording(source._replace(excluded=settings.excluded_folders()), cursor)
            recording.read(deadline)
            new = self._without_edited_out(session, recording.entries)
            # After a kill, a lost index or a rewritten transcript, some of these are kept already.
            is_repeating |= file.exists() and (recording.is_from_start or not is_intact)
            if new and is_repeating:
                kept = entries_in(file)
                _append(file, _not_among(kept, new, by_time=not cursor), kept[-1].n if kept else 0)
            elif new:
                count = self._index.value("SELECT entries FROM sessions WHERE id = ?", session.id)
                _append(file, new, count if is_intact else 0)
            cursor, is_at_end = recording.cursor, recording.is_at_end
        size = bookmark.size if is_at_end else -1
        place = json.dumps([cursor, is_repeating and not is_at_end])
        row = (path, bookmark.record_id, size, bookmark.modified, place)
        self._index.rows("REPLACE INTO transcripts VALUES (?, ?, ?, ?, ?)", *row)
        return is_at_end

    def _follow_summaries(self, written: list[Session]) -> None:
        """A summary may have been moved to another namespace, or deleted by hand."""
        index = self._index
        names = [(session.namespace, session.id) for session in written]
        index.many("UPDATE sessions SET namespace = ?1 WHERE id = ?2 AND namespace != ?1", names)
        kept = set(index.sessions_in(Scope()).values())
        context = self._history.context
        if not (has_session_store(context) or context.settings.capture.share):
            # The whole folder of summaries was deleted.
            forget(self._history, [key for key in kept if not self._sessions.get(key)])
        for bookmark in self._state.bookmarks():
            key, path = bookmark.record_id, bookmark.record_path
            if key in kept and path and self._sessions.is_deleted(key, path):
                forget(self._history, [key])
        if written:
            newest = max(session.record.modified_ns for session in written)
            index.set_note("newest summary", min(newest, time.time_ns()))

    def follow_edit(self, session: Session) -> None:
        file = self._history.file_of(session.id)
        with _locked(self._history, self._history.context.deadline), self._index.transaction():
            kept = entries_in(file)
            if (entries := self._without_edited_out(session, kept)) != kept:
                indexing.remove_session(self._index, file)
                atomic_write(file, whole_file(entries))
                indexing.index_new_entries(self._index, file, session, self._home)

    def _without_edited_out(self, session: Session, entries: list[Entry]) -> list[Entry]:
        bookmark = self._state.latest_bookmark(session.id) if session.is_edited else None
        if not (bookmark and bookmark.progress):
            return entries
        erase = eraser(bookmark.progress, session, (entry.text for entry in entries))
        return [one._replace(text=erase(one.text), subject=erase(one.subject)) for one in entries]


def _append(file: Path, new: list[Entry], count: int) -> None:
    if new:
        make_dirs(file.parent)
        append(file, [entry._replace(n=n) for n, entry in enumerate(new, count + 1)])


def _not_among(kept: list[Entry], new: list[Entry], by_time: bool) -> list[Entry]:
    """With `by_time`, an entry is known again even if a person has changed its text."""

    def key(entry: Entry) -> tuple[object, ...]:
        return (entry.time, entry.kind) if by_time and entry.time else entry[1:]

    counts, rest = Counter(map(key, kept)), []
    for entry in new:
        counts[key(entry)] -= 1
        if counts[key(entry)] < 0:
            rest.append(entry)
    return rest
