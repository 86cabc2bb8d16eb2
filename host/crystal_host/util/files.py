"""Writing files durably, editing JSON ones, and taking turns at them.

A crash tears nothing, and a reply means that the bytes are on disk.
"""

import json
import math
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from crystal_host.errors import HostError, LockBusy
from crystal_host.util.deadline import POLL_SECONDS, Deadline
from crystal_host.util.text import read_text

T = TypeVar("T")

MAX_DEPTH = 64

LOCK_SECONDS = 5
RENEW_NS = 100_000_000
# A waiter that has not renewed its ticket for this long was killed or suspended.
EXPIRY_NS = 500_000_000

_LOCK_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
_TICKET = r"(?P<place>\d{20}-[0-9a-f]{8})-(?P<renewed>\d+)"


def atomic_write(
    path: Path,
    data: bytes,
    *,
    mode: int = 0o600,
    staging: Path | None = None,
    before_commit: Callable[[], None] | None = None,
) -> None:
    """Replace `path` whole and durably, or not at all.

    The bytes are staged in `staging` (by default beside `path`). `before_commit` runs
    at the last moment and may raise to leave the old file in place.
    """
    if not staging:
        make_dirs(path.parent)
    staged = (staging or path.parent) / f".{os.urandom(8).hex()}.tmp"

    def commit() -> None:
        if before_commit:
            before_commit()
        os.replace(staged, path)

    try:
        with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if mode != 0o600:
                os.chmod(staged, mode)  # The umask would narrow a mode that is being kept.
            file.write(data)
            file.flush()
            _flush(file.fileno())
        # If the drive has gone, so has the staged file, and its mount point must stay empty.
        if staging and staged.exists():
            make_dirs(path.parent)
        retry_while_open(commit)
    except BaseException:
        with suppress(OSError):
            staged.unlink()
        raise
    sync_dir(path.parent)


def retry_while_open(change: Callable[[], T]) -> T:
    """Replace, rename or delete a file. Windows refuses while anyone has it open, even to read."""
    for _ in range(40 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return change()
        time.sleep(POLL_SECONDS)
    return change()


def make_dirs(path: Path) -> None:
    """Create an owner-only directory and its parents so that they survive a power cut."""
    if not path.is_dir():
        make_dirs(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_dir(path.parent)


def sync_dir(path: Path) -> None:
    """Make a directory's entries durable, where the system has a way to ask."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _flush(descriptor)
        finally:
            os.close(descriptor)


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # On macOS, fsync stops at the drive's cache. Not every file system has the stronger call.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    """Whether a JSON-like value nests more than `levels` containers."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(too_deep(item, levels - 1) for item in items)


def parse_object(text: str, source: object) -> dict[str, Any]:
    """Parse a JSON object; errors name `source`."""
    nested = HostError(f"{source} nests more than {MAX_DEPTH} levels deep. Flatten it.")
    try:
        value = json.loads(text)
    except RecursionError:
        raise nested from None
    except ValueError as error:
        raise HostError(
            f"{source} is not valid JSON: {error}. "
            "JSON needs double quotes and allows no comments or trailing commas."
        ) from None
    if not isinstance(value, dict):
        raise HostError(f"{source} must hold a JSON object, written {{...}}.")
    if too_deep(value):
        raise nested
    return value


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. A missing or empty file is an empty object."""
    try:
        text = read_text(path)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return parse_object(text, path) if text.strip() else {}


@contextmanager
def update_json(path: Path, lock: Path | None = None) -> Iterator[dict[str, Any]]:
    """Yield a file's JSON object, and write it back if it changed. Holds `lock` if given."""
    with locked(lock) if lock else nullcontext():
        value = read_json(path)
        before = json.dumps(value)
        yield value
        if json.dumps(value) != before:
            # Dotfile managers link settings into place: write through the link.
            target = path.resolve()
            mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600
            text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
            atomic_write(target, text.encode(errors="backslashreplace"), mode=mode)


@contextmanager
def locked(path: Path, deadline: Deadline | None = None, name: str | None = None) -> Iterator[None]:
    """Hold a lock across threads and processes. The system frees it if the holder dies.

    Waiters are served in turn until the deadline, or for five seconds if it has no limit. Only the
    system's file lock keeps holders apart. The queue beside it decides who tries that lock next, so
    whatever happens to the queue's files can change the order but never let two in.
    """
    make_dirs(path.parent)
    deadline = deadline or Deadline()
    # Early enough that a short call hears of a suspended holder before it times out.
    look_at = time.monotonic() + min(LOCK_SECONDS, 0.8 * deadline.remaining())
    with ExitStack() as held:
        with closing(_Ticket(path.with_name(f"{path.name}.queue"))) as ticket:
            while True:
                deadline.check()
                if not (ahead := ticket.waiters_ahead()) and _try_lock(path, held):
                    break
                ticket.renew()
                if time.monotonic() > look_at:
                    look_at = time.monotonic() + LOCK_SECONDS
                    _give_up_if_hopeless(path, deadline, name or str(path))
                time.sleep(min(0.001 + 0.002 * ahead, 0.05))
        yield


def _try_lock(path: Path, held: ExitStack) -> bool:
    """The file is opened for each try, since it may have been deleted and made anew."""
    # These take the same lock as `FileLock`, and much more quickly.
    from filelock import lock_descriptor, unlock_descriptor

    with ExitStack() as attempt:
        descriptor = retry_while_open(lambda: os.open(path, _LOCK_FLAGS, 0o666))
        attempt.callback(os.close, descriptor)
        if not lock_descriptor(descriptor, blocking=False):
            return False
        attempt.callback(unlock_descriptor, descriptor)
        held.push(attempt.pop_all())
    return True


def _give_up_if_hopeless(path: Path, deadline: Deadline, name: str) -> None:
    if holder := _suspended_holder(path):
        raise LockBusy(
            f"could not lock {name}: {holder} holds the lock and is suspended, as by Ctrl-Z or a "
            "debugger. Resume or end that process, then try again."
        )
    if deadline.remaining() == math.inf:
        raise LockBusy(
            f"could not lock {name} within {LOCK_SECONDS}s; another process is writing. Try again."
        )


def _suspended_holder(path: Path) -> str | None:
    """The system is asked, because a note of the holder's would cost every save a write."""
    import psutil

    real = os.path.realpath(path)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            stopped = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            if stopped and any(file.path == real for file in process.open_files()):
                return f"process {process.pid} ({process.name()})"
    return None


class _Ticket:
    """A place in the queue: an empty file, named by when its waiter came and last renewed it.

    The times are in the name because some file systems round file times to seconds.
    """

    def __init__(self, queue: Path) -> None:
        self._queue = queue
        self._place = f"{time.time_ns():020}-{os.urandom(4).hex()}"
        self._renewed = 0

    def waiters_ahead(self) -> int:
        try:
            names = os.listdir(self._queue)
        except OSError:
            return 0
        now, places = time.time_ns(), set()
        for ticket in filter(None, (re.fullmatch(_TICKET, name) for name in names)):
            # A ticket that a cloud drive brings from another machine may be dated in the future.
            if abs(now - int(ticket["renewed"])) > EXPIRY_NS:
                self._remove(ticket[0])
            elif ticket["place"] < self._place:
                places.add(ticket["place"])
        return len(places)

    def renew(self) -> None:
        """Join the queue, or stay in it. A waiter whose ticket expired gets its place back."""
        now = time.time_ns()
        if abs(now - self._renewed) > RENEW_NS:
            with suppress(OSError):
                self._queue.mkdir(0o700, exist_ok=True)
                (self._queue / f"{self._place}-{now}").touch(0o600)
                self._remove(f"{self._place}-{self._renewed}")
                self._renewed = now

    def close(self) -> None:
        if self._renewed:
            self._remove(f"{self._place}-{self._renewed}")
            # The folder stays while it holds other waiters' tickets.
            with suppress(OSError):
                self._queue.rmdir()

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            (self._queue / name).unlink()
