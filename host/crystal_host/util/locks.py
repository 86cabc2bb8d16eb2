"""Taking turns, among threads and processes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crystal_host.errors import LockBusy
from crystal_host.util.deadline import POLL_SECONDS, Deadline
from crystal_host.util.durable import make_dirs

LOCK_SECONDS = 5


@contextmanager
def locked(path: Path, deadline: Deadline | None = None, name: str | None = None) -> Iterator[None]:
    """Hold a lock across threads and processes. The system frees it if the holder dies."""
    import filelock

    make_dirs(path.parent)
    lock = filelock.FileLock(path)
    give_up = time.monotonic() + LOCK_SECONDS
    while not lock.is_locked:
        if deadline:
            deadline.check()
        if time.monotonic() > give_up:
            raise LockBusy(
                f"could not lock {name or path} within {LOCK_SECONDS}s; another process is "
                "writing. Try again."
            )
        with suppress(filelock.Timeout):
            lock.acquire(timeout=POLL_SECONDS, poll_interval=0.002)
    try:
        yield
    finally:
        lock.release()
