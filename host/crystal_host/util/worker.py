"""Running code that may never return, without going down with it."""

import contextvars
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

from crystal_host.errors import describe
from crystal_host.util.deadline import POLL_SECONDS, Deadline, DeadlinePassed

T = TypeVar("T")

# Time to notice the deadline and stop, or to report a write that landed just before it.
GRACE_SECONDS = 0.4
MAX_IDLE_THREADS = 16

_idle: list[SimpleQueue[Callable[[], None]]] = []


class Aborted(Exception):
    """Stands in for SystemExit and its kind, which must not travel further."""


def spawn(work: Callable[[], None]) -> None:
    """Run `work` at once on a daemon thread of its own, reusing an idle one if there is any.

    The standard pool will not do: hung tools would fill it, and it joins its threads at exit.
    """
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="crystal-work", daemon=True).start()
    inbox.put(work)


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        contextvars.Context().run(inbox.get())
        if len(_idle) >= MAX_IDLE_THREADS:
            return
        _idle.append(inbox)


def run_until(deadline: Deadline, work: Callable[[], T]) -> T:
    """Run `work` on another thread, and stop waiting for it when the deadline passes."""
    results: list[T] = []
    errors: list[Exception] = []
    running = threading.Lock()
    running.acquire()

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)
        except BaseException as error:
            errors.append(Aborted(describe(error)))
        finally:
            running.release()

    spawn(run)
    while not running.acquire(timeout=POLL_SECONDS):
        if not deadline.remaining():
            if running.acquire(timeout=GRACE_SECONDS):
                break
            reason = deadline.reason()
            raise DeadlinePassed(f"{reason} It could not be stopped and may still complete.")
    if errors:
        raise errors[0]
    return results[0]
