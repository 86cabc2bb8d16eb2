"""Things that outlive a call, such as a store and its watcher."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from crystal_host.api.deadline import POLL_SECONDS
from crystal_host.errors import ToolError, describe

if TYPE_CHECKING:
    from crystal_host.api.context import Context

T = TypeVar("T")

log = logging.getLogger(__name__)


class Resource(Generic[T]):
    """Decorates a generator that opens something, yields it and closes it.

    `context.use(resource)` gives the one open instance. It is shared by the sets that
    share data, and reopened when their settings change.
    """

    def __init__(self, opener: Callable[[Context], Iterator[T]]) -> None:
        self.open = contextmanager(opener)


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    exits: ExitStack = field(default_factory=ExitStack)
    opened: list[Any] = field(default_factory=list)


class OpenResources:
    """The resources that one host has open, by resource and data name."""

    def __init__(self) -> None:
        self._slots: dict[tuple[Resource[Any], str], _Slot] = {}

    def get(self, resource: Resource[T], context: Context) -> T:
        key = (resource, context.data_name)
        slot = self._slots.get(key) or self._slots.setdefault(key, _Slot())
        while not slot.lock.acquire(timeout=POLL_SECONDS):
            context.deadline.check()
        try:
            if not slot.opened:
                slot.opened.append(slot.exits.enter_context(resource.open(context)))
            if self._slots.get(key) is not slot:
                # `close` does not wait for an opener, which might never return.
                slot.exits.close()
                raise ToolError(f"The set '{context.data_name}' was just reloaded. Try again.")
            return cast(T, slot.opened[0])
        finally:
            slot.lock.release()

    def close(self, wanted: Callable[[Resource[Any], str], bool] = lambda *_: False) -> None:
        """Close all but the wanted ones, newest first, carrying on after a failure."""
        for key in reversed(list(self._slots)):
            if not wanted(*key) and (slot := self._slots.pop(key, None)):
                try:
                    slot.exits.close()
                except (Exception, SystemExit) as error:
                    log.warning("A resource of '%s' failed to close: %s", key[1], describe(error))
