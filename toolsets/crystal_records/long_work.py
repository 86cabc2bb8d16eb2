"""Long work: showing a person its progress, or leaving it to another process."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

SHOW_AFTER_SECONDS = 0.4


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar that appears only for long work on a terminal. Call it with the done and the total."""
    started = time.monotonic()
    bar: Any = None
    with ExitStack() as exits:

        def report(done: int, total: int) -> None:
            nonlocal bar
            is_long = time.monotonic() - started > SHOW_AFTER_SECONDS
            if bar is None and is_long and sys.stderr.isatty():
                import rich.console
                import rich.progress

                console = rich.console.Console(stderr=True)
                bar = exits.enter_context(rich.progress.Progress(console=console, transient=True))
                bar.add_task(label)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total)

        yield report


def start_detached(module: str, *arguments: object) -> None:
    """Run one of our modules as a process that outlives this one."""
    # Slow to import, and the quick hook seldom starts a process.
    import subprocess
    import threading

    # `-P` keeps the working folder, which may hold a stranger's modules, off the import path.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    # A server must collect it, or it stays in the list of processes.
    threading.Thread(target=process.wait, daemon=True).start()
