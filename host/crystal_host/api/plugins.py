"""Finding plugins and calling their hooks, so that one plugin's fault stays its own."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from crystal_host.api.manifest import MANIFEST_FILE
from crystal_host.errors import HostError, describe
from crystal_host.util.stamps import Stamps, stamps
from crystal_host.util.text import one_line

PROJECT = "crystal_host"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
log = logging.getLogger(__name__)


class Plugins:
    """The built-in plugins and those in the `crystal_host` entry point group."""

    def __init__(self, hookspecs: ModuleType, built_in: Iterable[object] = ()) -> None:
        self.problems: list[str] = []
        self._set_dirs: dict[str, Path] = {}
        self._manager = pluggy.PluginManager(PROJECT)
        self._manager.add_hookspecs(hookspecs)
        for plugin in built_in:
            self._manager.register(plugin)
        self._manager.register(self, __name__)
        # pluggy's own entry point loader stops at the first broken import.
        with redirect_stdout(sys.stderr):
            for entry in _entries(stamps(import_path())):
                self._load(entry)

    @property
    def hook(self) -> pluggy.HookRelay:
        """Calls hooks through pluggy itself, so that a plugin's failure reaches the caller."""
        return self._manager.hook

    def implementing(self, hook: str) -> list[str]:
        """The names of the plugins that implement a hook, in the order in which they are asked."""
        return [implementation.plugin_name for implementation in self.implementations(hook)]

    def implementations(self, hook: str) -> list[pluggy.HookImpl]:
        """`tryfirst` and `trylast` ones stand where pluggy would call them.

        Between those come the others, in the order of loading. pluggy would reverse these.
        """
        loaded: list[pluggy.HookImpl] = getattr(self.hook, hook).get_hookimpls()
        first = [found for found in reversed(loaded) if found.tryfirst and not found.trylast]
        ordinary = [found for found in loaded if not (found.tryfirst or found.trylast)]
        last = [found for found in reversed(loaded) if found.trylast]
        return first + ordinary + last

    def each(self, hook: str, only: str | None = None, **arguments: Any) -> Iterator[Any]:
        """The answers of every plugin that has one. A plugin that fails is logged and skipped."""
        for implementation in self.implementations(hook):
            if only not in (None, implementation.plugin_name):
                continue
            try:
                answer = implementation.function(*map(arguments.get, implementation.argnames))
            except (Exception, SystemExit) as error:
                name = implementation.plugin_name
                log.warning("Plugin '%s' failed in %s: %s", name, hook, describe(error))
            else:
                if answer is not None:
                    yield answer

    def set_directories(self) -> list[tuple[str, Path]]:
        """The name and directory of every installed set."""
        found = []
        for named in self.each("crystal_tool_sets"):
            try:
                found += [(str(name), Path(directory)) for name, directory in named.items()]
            except (AttributeError, TypeError):
                self.problems.append(
                    f"A plugin's crystal_tool_sets answered {one_line(repr(named), 100)}. "
                    "It must return a mapping of set names to directories."
                )
        return found

    @hookimpl
    def crystal_tool_sets(self) -> dict[str, Path]:
        """An entry point with a `tools.json` beside its module is a set of the same name."""
        return self._set_dirs

    def _load(self, entry: EntryPoint) -> None:
        plugin = None
        try:
            plugin = entry.load()
            self._manager.register(plugin, entry.name)
            self._manager.check_pending()
            self._refuse_wrappers(plugin)
            spec = find_spec(entry.module)
        except (Exception, SystemExit) as error:
            if plugin is not None and self._manager.get_plugin(entry.name) is plugin:
                self._manager.unregister(plugin)
            package = entry.dist.name if entry.dist else entry.module
            self.problems.append(
                f"Plugin '{entry.name}' was skipped: {describe(error)}. "
                f"Repair or uninstall the package '{package}'."
            )
            return
        if spec and spec.origin and Path(spec.origin).with_name(MANIFEST_FILE).is_file():
            self._set_dirs[entry.name] = Path(spec.origin).parent

    def _refuse_wrappers(self, plugin: object) -> None:
        """`each` asks every plugin separately, so there is no joint call for a wrapper to wrap."""
        for hook in self._manager.get_hookcallers(plugin) or ():
            if hook.name == "crystal_load_set" or not hook.has_spec():
                continue
            for found in hook.get_hookimpls():
                if found.plugin is plugin and (found.wrapper or found.hookwrapper):
                    raise HostError(
                        f"its {hook.name} is a hook wrapper, and only crystal_load_set can be "
                        "wrapped. Make it a plain hook, with tryfirst or trylast if order matters"
                    )


def import_path() -> list[Path]:
    """One of these folders changes when a package is installed."""
    return list(map(Path, sys.path))


@lru_cache(1)
def _entries(folders: Stamps) -> list[EntryPoint]:
    """Finding them reads every package's metadata, and a plugin's command needs them twice."""
    return sorted(entry_points(group=PROJECT), key=lambda entry: entry.name)
