"""Writing files so that a crash tears nothing and a reply means that the bytes are on disk."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from crystal_host.util.deadline import POLL_SECONDS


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


def retry_while_open(change: Callable[[], object]) -> None:
    """Replace, rename or delete a file. Windows refuses while anyone has it open, even to read."""
    for _ in range(40 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            change()
            return
        time.sleep(POLL_SECONDS)
    change()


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
