"""Ending a program together with everything that it started."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from crystal_host.util.windows_job import job_of

if TYPE_CHECKING:
    import psutil


@contextmanager
def process_tree(pid: int) -> Iterator[Callable[[], None]]:
    """Gives a function that kills the process and its descendants, even after it has ended.

    Start the process with `start_new_session=True`, and enter this before waiting for it.
    Leaving the block kills nothing.
    """
    import psutil

    # Taken before the process is reaped, so that psutil can tell when its id has been reused.
    root = None
    with suppress(psutil.Error):
        root = psutil.Process(pid)
    with job_of(pid) as end_job:

        def kill() -> None:
            _kill_tree(pid, root)
            end_job()

        yield kill


def _kill_tree(pid: int, root: "psutil.Process | None") -> None:
    import psutil

    if root and not root.is_running() and psutil.pid_exists(pid):
        return  # The process id now belongs to an unrelated process.
    # Killing the process group reaches orphans. Walking the tree reaches children that left it.
    tree: list[psutil.Process] = []
    with suppress(psutil.Error):
        tree = [root, *root.children(recursive=True)] if root else []
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        for other in psutil.pids():
            with suppress(OSError, psutil.Error):
                if other and os.getsid(other) == pid:
                    tree.append(psutil.Process(other))
    for member in tree:
        with suppress(psutil.Error):
            member.kill()
