"""Removing sessions, on request or with age, together with all that was noted about them."""

import json
import shutil
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path

from crystal_host import Context, Deadline, HostError, atomic_write, locked, short_hash
from crystal_records import Vault
from crystal_records.sessions.edited_out import without_text
from crystal_records.sessions.state import Bookmark, State
from crystal_records.sessions.store import Sessions

LOCK_SECONDS = 5
DAY_SECONDS = 24 * 60 * 60
# A longer step of the clock is a holiday or a fault. It is believed once it has lasted for a day,
# and for this share of its own length.
BELIEVED_STEP_SECONDS, LASTING_SHARE = 2 * DAY_SECONDS, 0.1

_BELIEVED, _JUMPED = "clock believed", "clock jumped"


class CaptureState(State):
    """The hooks' state as capture uses it, with its lock and the forgotten sessions."""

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

    def now_at_least(self) -> datetime:
        """The time, or the last believed one if the clock has since been put back."""
        return datetime.fromtimestamp(max(time.time(), self.time_of(_BELIEVED)), UTC)

    def forget_text(self, old: Bookmark) -> None:
        """What stays of the bookmark only saves reading the transcript again."""
        self.keep(Bookmark(old.transcript, modified=time.time(), record_id=old.record_id))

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


def forget(context: Context, ids: Sequence[str]) -> None:
    """Delete these sessions, and never capture them again."""
    state = CaptureState(context)
    with state.locked():
        for record_id in ids:
            state.mark_forgotten(record_id)
        for bookmark in state.bookmarks():
            if bookmark.record_id in ids:
                state.forget_text(bookmark)
    Sessions(Vault(context)).forget(ids)
    _delete_history(context, ids)
    state.erase_traces()


def is_tidying_due(context: Context) -> bool:
    state = CaptureState(context)
    is_due = abs(time.time() - state.time_of(_chore(context))) > DAY_SECONDS
    return is_due or not state.time_of(_BELIEVED)


def tidy_if_due(context: Context) -> None:
    if is_tidying_due(context):
        tidy(context)


def tidy(context: Context) -> None:
    """Remove what has outlived `keep_days`, and what remains of records deleted by hand."""
    state = CaptureState(context)
    if context.caller.remote or not state.folder.is_dir():
        return
    sessions = Sessions(Vault(context))
    with state.locked():
        _follow_clock(state)
        cutoff = expiry_cutoff(context)
        expired = set(sessions.expired_here(cutoff))
        for bookmark in state.bookmarks():
            key, path = bookmark.record_id, bookmark.record_path
            is_old = bookmark.modified < cutoff.timestamp()
            if key in expired or (is_old and not path):
                state.drop(bookmark)
            elif path and not sessions.has_file(path):
                if renamed := sessions.get(key):
                    whole = state.bookmark(bookmark.transcript)
                    state.keep(whole._replace(record_path=renamed.record.path))
                else:
                    state.mark_forgotten(key)
                    state.forget_text(bookmark)
            elif is_old and _has_expired(sessions, key, cutoff):
                # Of the shared sessions, only those that were captured here are ours to remove.
                expired.add(key)
                state.drop(bookmark)
        sessions.forget(list(expired))
    _delete_history(context, list(expired), cutoff)
    state.drop_expired(noted_before=cutoff.timestamp())
    state.erase_traces()
    state.set_time_of(_chore(context), time.time())


def expiry_cutoff(context: Context) -> datetime:
    """Sessions that were last active before this have expired, however wrong the clock is now."""
    now, believed = time.time(), CaptureState(context).time_of(_BELIEVED)
    if believed and now - believed > BELIEVED_STEP_SECONDS:
        now = believed
    cutoff = now - context.settings.capture.keep_days * DAY_SECONDS
    return datetime.fromtimestamp(max(cutoff, 0), UTC)


def _delete_history(context: Context, ids: Sequence[str], cutoff: datetime | None = None) -> None:
    """That of these sessions. With a cutoff, also any other text that must not stay."""
    # Slow to import, and a session's start usually has nothing to delete.
    from crystal_history import keeping
    from crystal_history.history import History

    keeping.forget(history := History(context), ids)
    if cutoff:
        keeping.tidy(history, cutoff, CaptureState(context).is_forgotten)


def _follow_clock(state: State) -> None:
    now, jumped = time.time(), state.time_of(_JUMPED)
    believed = state.time_of(_BELIEVED)
    believed = believed or max((bookmark.modified for bookmark in state.bookmarks()), default=now)
    if jumped and now - jumped >= max(DAY_SECONDS, LASTING_SHARE * (jumped - believed)):
        believed, jumped = jumped, 0
    if abs(now - believed) <= BELIEVED_STEP_SECONDS:
        believed, jumped = now, 0
    else:
        jumped = min(jumped or now, now)
    state.set_time_of(_BELIEVED, believed)
    state.set_time_of(_JUMPED, jumped)


def _has_expired(sessions: Sessions, record_id: str, cutoff: datetime) -> bool:
    with suppress(HostError):
        session = sessions.get(record_id)
        return session is not None and session.has_expired(cutoff)
    return False


def _chore(context: Context) -> str:
    settings = context.settings.capture
    return f"tidy {settings.keep_days} {short_hash(ascii(settings.exclude))}"
