"""Showing a person how long work is going."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from crystal_records.backend import Progress

SHOW_AFTER_SECONDS = 0.4


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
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
