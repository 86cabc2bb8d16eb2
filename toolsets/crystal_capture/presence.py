"""Which process runs a session, so that a killed session is never taken for a running one."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crystal_capture.state import State, load, store
from crystal_host import Context
from crystal_records.sessions.session import record_id

# What may stand between a client and its hook or server. Windows starts Python through a launcher.
_GO_BETWEENS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "ash", "busybox", "env", "cmd"}
_GO_BETWEENS |= {"powershell", "pwsh", "uv", "uvx", "pipx", "crystal-host"}
_GO_BETWEENS |= {"python", "py"} if sys.platform == "win32" else set()
# Linux works a start time out from the clock, which may have been adjusted since.
START_TOLERANCE_SECONDS = 2


@dataclass(frozen=True)
class Presence:
    """What the hooks have noted about one session."""

    pid: int = 0
    process_started: float = 0
    was_reminded: bool = False
    compactions_answered: int = 0

    def is_alive(self) -> bool | None:
        """None if that cannot be told."""
        import psutil

        if not self.pid:
            return None
        try:
            process = psutil.Process(self.pid)
            is_same = abs(process.create_time() - self.process_started) < START_TOLERANCE_SECONDS
            return is_same and process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
        except psutil.NoSuchProcess:
            return False
        except psutil.Error:
            return None


def presence_of(context: Context, key: str) -> Presence | None:
    return load(Presence, _folder(context) / f"{Path(key).name}.json")


def note(context: Context, key: str, presence: Presence) -> None:
    store(presence, _folder(context) / f"{key}.json")


def calling_process() -> tuple[int, float]:
    """The id and the start time of the client that started us. Zeros if it cannot be seen."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process().parent()
        while process and process.name().lower().removesuffix(".exe") in _GO_BETWEENS:
            process = process.parent()
        # The first process adopts a hook whose client has died.
        if process and process.pid != 1:
            return process.pid, process.create_time()
    return 0, 0


def own_session(context: Context, ids: list[str]) -> str:
    """The record id of the caller's session. A tool call has only its process to show for it."""
    named = record_id(context.client, context.session_id)
    if context.caller.remote or presence_of(context, named):
        return named
    noted = {key: presence for key in ids if (presence := presence_of(context, key))}
    pid = calling_process()[0] if noted else 0
    ours = (key for key, found in noted.items() if pid and found.pid == pid and found.is_alive())
    return next(ours, named)


def _folder(context: Context) -> Path:
    return State(context).folder / "clients"
