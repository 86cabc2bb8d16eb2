"""Running code that may never return, without going down with it."""

import threading
from collections.abc import Callable
from typing import TypeVar

from crystal_host.deadline import POLL_SECONDS, Deadline, DeadlinePassed
from crystal_host.errors import describe

T = TypeVar("T")

# Time to notice the deadline and stop, or to report a write that landed just before it.
GRACE_SECONDS = 0.4


class Aborted(Exception):
    """Stands in for SystemExit and its kind, which must not travel further."""


def run_until(deadline: Deadline, work: Callable[[], T]) -> T:
    """Run `work` on a daemon thread, and stop waiting for it when the deadline passes."""
    results: list[T] = []
    errors: list[Exception] = []
    done = threading.Event()

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)
        except BaseException as error:
            errors.append(Aborted(describe(error)))
        finally:
            done.set()

    threading.Thread(target=run, name="crystal-work", daemon=True).start()
    while not done.wait(POLL_SECONDS) and deadline.remaining():
        pass
    if not done.wait(GRACE_SECONDS):
        raise DeadlinePassed(f"{deadline.reason()} It could not be stopped and may still complete.")
    if errors:
        raise errors[0]
    return results[0]
