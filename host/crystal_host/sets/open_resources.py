"""The resources that a host has open, kept in step with its newest catalog."""

import logging
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from crystal_host.api.context import Catalog, Context, Resource
from crystal_host.errors import ToolError, describe
from crystal_host.util.deadline import POLL_SECONDS

T = TypeVar("T")
_Key = tuple[Resource[Any], str]
"""A resource, and the data name of the sets that share it."""

log = logging.getLogger(__name__)


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    exits: ExitStack = field(default_factory=ExitStack)
    opened: list[Any] = field(default_factory=list)


class OpenResources:
    """Later calls share what one call opens, so it is always opened with the newest settings."""

    def __init__(self) -> None:
        self._slots: dict[_Key, _Slot] = {}
        self._newest: Catalog | None = None
        self._changing = threading.Lock()

    def get(self, resource: Resource[T], context: Context) -> T:
        key = (resource, context.data_name)
        with self._changing:
            context = self._up_to_date(resource, context)
            slot = self._slots.get(key) or self._slots.setdefault(key, _Slot())
        while not slot.lock.acquire(timeout=POLL_SECONDS):
            context.deadline.check()
        try:
            if not slot.opened:
                slot.opened.append(slot.exits.enter_context(resource.open(context)))
            if self._slots.get(key) is not slot:
                # The slot was closed meanwhile: closing never waits for an opener, which may hang.
                slot.exits.close()
                raise _reloaded(context)
            return cast(T, slot.opened[0])
        finally:
            slot.lock.release()

    def follow(self, catalog: Catalog) -> None:
        """Take this as the newest catalog, and close what its changes have outdated."""
        with self._changing:
            old, self._newest = self._newest or catalog, catalog
            dropped = _declared(old) - _declared(catalog)
            outdated = {
                (resource, name): self._slots.pop((resource, name))
                for resource, name in list(self._slots)
                if resource in dropped or _settings_differ(name, old, catalog)
            }
        _close(outdated)

    def close(self) -> None:
        with self._changing:
            slots, self._slots = self._slots, {}
        _close(slots)

    def _up_to_date(self, resource: Resource[Any], context: Context) -> Context:
        """The context to open a resource in. A call keeps the catalog that it started with."""
        own, newest = context._catalog, self._newest
        if newest is None or newest is own:
            return context
        if resource in _declared(own) - _declared(newest):
            raise _reloaded(context)
        if not _settings_differ(context.data_name, own, newest):
            return context
        if context.data_name in _data_names(own) - _data_names(newest):
            # The set is now off, so nothing has validated its new settings.
            raise _reloaded(context)
        return replace(context, _catalog=newest)


def _declared(catalog: Catalog) -> set[Resource[Any]]:
    return {resource for found in catalog.active.values() for resource in found.loaded.resources}


def _data_names(catalog: Catalog) -> set[str]:
    return {tool_set.data_name for tool_set in catalog.active.values()}


def _settings_differ(data_name: str, old: Catalog, new: Catalog) -> bool:
    return old.config.settings.get(data_name) != new.config.settings.get(data_name)


def _reloaded(context: Context) -> ToolError:
    return ToolError(f"The set '{context.data_name}' was just reloaded. Try again.")


def _close(slots: dict[_Key, _Slot]) -> None:
    """Close the newest first, and carry on after a failure."""
    for (_, data_name), slot in reversed(slots.items()):
        try:
            slot.exits.close()
        except (Exception, SystemExit) as error:
            log.warning("A resource of '%s' failed to close: %s", data_name, describe(error))
