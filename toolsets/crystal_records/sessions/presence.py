"""Which process runs a session, so that a killed session is never taken for a running one."""

import os
import sys
from contextlib import suppress

from crystal_host import Context
from crystal_records.sessions.session import Session, record_id
from crystal_records.sessions.state import Presence, State

# What may stand between a client and its hook or server. Windows starts Python through a launcher.
_GO_BETWEENS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "ash", "busybox", "env", "cmd"}
_GO_BETWEENS |= {"powershell", "pwsh", "uv", "uvx", "pipx", "crystal-host"}
_GO_BETWEENS |= {"python", "py"} if sys.platform == "win32" else set()
# Linux works a start time out from the clock, which may have been adjusted since.
START_TOLERANCE_SECONDS = 2


def is_alive(presence: Presence) -> bool | None:
    """None if that cannot be told."""
    import psutil

    if not presence.pid:
        return None
    try:
        process = psutil.Process(presence.pid)
        is_same = abs(process.create_time() - presence.process_started) < START_TOLERANCE_SECONDS
        return is_same and process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return False
    except (psutil.Error, OSError):
        return None


def presence_of(context: Context, session: Session) -> Presence | None:
    record = session.record
    return State(context.host.places.home).presence(record.agent, record.text("session"))


def _own_presence(context: Context) -> Presence | None:
    return State(context.host.places.home).presence(context.client, context.session_id)


def note(context: Context, presence: Presence) -> None:
    State(context.host.places.home).note_presence(context.client, context.session_id, presence)


def known_process(context: Context) -> Presence | None:
    """What was noted, if that process started this one. Looking any closer is slow."""
    noted = _own_presence(context)
    return noted if noted and noted.pid == os.getppid() else None


def note_process(context: Context) -> Presence:
    before = _own_presence(context)
    pid, started = _calling_process()
    noted = (before or Presence())._replace(pid=pid, process_started=started)
    if noted != before:
        note(context, noted)
    return noted


def _calling_process() -> tuple[int, float]:
    """The id and the start time of the client that started us. Zeros if it cannot be seen."""
    import psutil

    with suppress(psutil.Error, OSError):
        process = psutil.Process().parent()
        while process and process.name().lower().removesuffix(".exe") in _GO_BETWEENS:
            process = process.parent()
        # The first process adopts a hook whose client has died.
        if process and process.pid != 1:
            return process.pid, process.create_time()
    return 0, 0


def own_session(context: Context, sessions: list[Session]) -> str:
    """The record id of the caller's session. A tool call has only its process to show for it."""
    named = record_id(context.client, context.session_id)
    if context.caller.remote or _own_presence(context):
        return named
    noted = {session.id: found for session in sessions if (found := presence_of(context, session))}
    pid = _calling_process()[0] if noted else 0
    ours = (key for key, found in noted.items() if pid and found.pid == pid and is_alive(found))
    return next(ours, named)
