"""A progress bar that appears only for long work on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

SHOW_AFTER_SECONDS = 0.4


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the amount done and the total."""
    started = time.monotonic()
    bars: list[Any] = []
    with ExitStack() as exits:

        def report(done: int, total: int) -> None:
            if not bars and sys.stderr.isatty() and time.monotonic() - started > SHOW_AFTER_SECONDS:
                from rich.console import Console
                from rich.progress import Progress

                bar = exits.enter_context(Progress(console=Console(stderr=True), transient=True))
                bars.append((bar, bar.add_task(label)))
            for bar, task in bars:
                bar.update(task, completed=done, total=total)

        yield report
