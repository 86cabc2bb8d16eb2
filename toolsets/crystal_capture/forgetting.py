"""Removing sessions, on request or with age, together with all that was noted about them."""

import time
from collections.abc import Sequence
from contextlib import suppress

from crystal_capture.state import Bookmark, State
from crystal_host import Context, HostError
from crystal_records import Vault
from crystal_records.sessions.store import Sessions

TIDY_EVERY_SECONDS = 24 * 60 * 60


def forget(context: Context, ids: Sequence[str]) -> None:
    """Delete these sessions, and never capture them again."""
    state = State(context)
    with state.locked():
        for record_id in ids:
            state.mark_forgotten(record_id)
        for bookmark in state.bookmarks():
            if bookmark.record_id in ids:
                forget_text(state, bookmark)
    Sessions(Vault(context)).forget(ids)


def forget_text(state: State, bookmark: Bookmark) -> None:
    """What stays of the bookmark only saves reading the transcript again."""
    state.keep(Bookmark(bookmark.transcript, modified=time.time(), record_id=bookmark.record_id))


def tidy_if_due(context: Context) -> None:
    state = State(context)
    is_due = abs(time.time() - state.time_of(_chore(context))) > TIDY_EVERY_SECONDS
    if is_due and state.folder.is_dir() and not context.caller.remote:
        tidy(context)


def tidy(context: Context) -> None:
    """Remove what has outlived `keep_days`, and what remains of records deleted by hand."""
    state, sessions = State(context), Sessions(Vault(context))
    with state.locked():
        expired, old_bookmarks = sessions.expired_here(), []
        for bookmark in state.bookmarks():
            key, path = bookmark.record_id, bookmark.record_path
            if bookmark.modified < sessions.kept_since.timestamp() or key in expired:
                old_bookmarks.append(bookmark)
                # Of the shared sessions, only those that were captured here are ours to remove.
                expired += [key] if path and _has_expired(sessions, key) else []
            elif path and sessions.is_deleted(key, path):
                state.mark_forgotten(key)
                forget_text(state, bookmark)
        for bookmark in old_bookmarks:
            state.drop(bookmark)
        sessions.forget(list(dict.fromkeys(expired)), erase_in_vault=False)
    for file in state.folder.glob("clients/*"):
        with suppress(OSError):
            if file.stat().st_mtime < sessions.kept_since.timestamp():
                file.unlink()
    state.set_time_of(_chore(context), time.time())


def _has_expired(sessions: Sessions, record_id: str) -> bool:
    with suppress(HostError):
        session = sessions.get(record_id)
        return session is not None and session.last_active < sessions.kept_since
    return False


def _chore(context: Context) -> str:
    return f"tidy {context.settings.capture.keep_days}"
