"""Things that outlive a call, such as a store and its watcher."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from crystal_host.api.context import Context

T = TypeVar("T")


class Resource(Generic[T]):
    """Decorates a generator that opens something, yields it and closes it.

    `context.use(resource)` gives the one open instance. It is shared by the sets that
    share data, and reopened when their settings change.
    """

    def __init__(self, opener: Callable[[Context], Iterator[T]]) -> None:
        self.open = contextmanager(opener)
