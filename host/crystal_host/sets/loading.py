"""Finding tool sets, deciding which of each name counts, and loading them through their runners."""

import importlib
import os
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import partial
from os.path import normcase
from pathlib import Path

from crystal_host.api.context import LoadedSet, ToolSet
from crystal_host.api.manifest import MANIFEST_FILE, Manifest, check_set_name
from crystal_host.api.plugins import Plugins, import_path
from crystal_host.errors import HostError, describe
from crystal_host.home.config import Config
from crystal_host.home.places import Places, Source
from crystal_host.util.deadline import Deadline
from crystal_host.util.stamps import Stamps, files_under, holds_dependencies, stamps
from crystal_host.util.workers import run_until

UNTRUSTED = "the workspace is not trusted. Review it, then run `crystal-host trust`."

LOAD_SECONDS = 10


def discover(
    installed: list[ToolSet],
    places: Places,
    config: Config,
    trusted: bool,
    only: Collection[str] | None,
) -> list[ToolSet]:
    """Every set, in the order in which they claim tool names: installed ones, then by name."""
    found = installed + [
        read_set(folder.name, source, folder)
        if trusted or source == "home"
        else ToolSet(folder.name, source, folder, "untrusted", UNTRUSTED)
        for source, folder in places.overlay("tools", MANIFEST_FILE)
    ]
    # The last set of a name wins even if it is disabled or broken: the user meant to replace
    # the earlier one, and would not expect it to run.
    winners = {normcase(other.name): other for other in found if other.state != "untrusted"}
    decided = []
    for tool_set in found:
        winner = winners.get(normcase(tool_set.name), tool_set)
        if tool_set.state != "untrusted" and winner is not tool_set:
            tool_set = replace(tool_set, state="shadowed", reason=f"replaced by {winner.directory}")
        elif tool_set.state == "active" and (reason := _switched_off(tool_set, config, only)):
            tool_set = replace(tool_set, state="disabled", reason=reason)
        decided.append(tool_set)
    return sorted(decided, key=lambda tool_set: (tool_set.source != "installed", tool_set.name))


def read_set(name: str, source: Source, directory: Path) -> ToolSet:
    try:
        check_set_name(name)
        return ToolSet(name, source, directory, manifest=Manifest.read(directory))
    except ValueError as error:
        return ToolSet(name, source, directory, "broken", f"its directory name {error}.")
    except (HostError, OSError) as error:
        return ToolSet(name, source, directory, "broken", describe(error))


def _switched_off(tool_set: ToolSet, config: Config, only: Collection[str] | None) -> str | None:
    if only is not None and tool_set.name not in only:
        return "not named in --toolsets"
    if tool_set.name in config.disabled_tool_sets:
        return "listed in disabledToolSets"
    forced_on = tool_set.source == "installed" and tool_set.name in config.enabled_tool_sets
    if tool_set.manifest and not tool_set.manifest.enabled and not forced_on:
        return f'"enabled" is false in its {MANIFEST_FILE}'
    return None


def code_stamps(directory: Path) -> Stamps:
    """Stamps of the files that are read when a set loads."""
    with suppress(OSError):
        # This runs before every call, and an MCP server's folder holds nothing to walk.
        if all(name.endswith(".json") for name in os.listdir(directory)):
            return stamps([directory / MANIFEST_FILE])
    files = files_under(directory, skip=holds_dependencies)
    return stamps([directory / MANIFEST_FILE, *(path for path in files if path.suffix == ".py")])


@dataclass
class _Version:
    """A set as it was loaded, with the state of the files that it was loaded from."""

    tool_set: ToolSet
    code: Stamps
    watched: Sequence[Path]
    watched_stamps: Stamps
    outdated: bool = False


class Loader:
    def __init__(self, plugins: Plugins, home: Path) -> None:
        self._plugins = plugins
        self._home = home
        self._loaded: dict[Path, _Version] = {}

    def load(self, tool_set: ToolSet) -> ToolSet:
        """An active set with its tools, or marked broken. Other sets are returned as they are."""
        if tool_set.state != "active" or (manifest := tool_set.manifest) is None:
            return tool_set
        code = () if tool_set.source == "installed" else code_stamps(tool_set.directory)
        known = self._loaded.get(tool_set.directory)
        # The manifest was read before the stamps were taken, and may have changed in between.
        same_manifest = known and known.tool_set.manifest == manifest
        if known and same_manifest and known.code == code and not known.outdated:
            return known.tool_set
        # A set that breaks keeps its watched files, since mending one of them may mend it.
        watched = known.watched if known else ()
        before = stamps(watched)
        try:
            loaded = self._run_in_time(tool_set, manifest)
            if tuple(loaded.watched) != watched:
                watched = tuple(loaded.watched)
                before = stamps(watched)
                # These files were stamped after the set read them, and so may be newer.
                if any(map(_just_written, watched)):
                    loaded = self._run_in_time(tool_set, manifest)
            result = replace(tool_set, loaded=loaded)
        except Exception as error:
            if folders := _awaited_folders(error):
                watched = tuple({*watched, *folders})
                before = stamps(watched)
            result = replace(
                tool_set, state="broken", reason=describe(error), lacks_module=bool(folders)
            )
        self._loaded[tool_set.directory] = _Version(result, code, watched, before)
        return result

    def notice_changes(self) -> bool:
        """Outdate each set whose watched files changed. True if there are any."""
        changed = [
            known
            for known in self._loaded.values()
            if not known.outdated and stamps(known.watched) != known.watched_stamps
        ]
        for known in changed:
            known.outdated = True
            importlib.invalidate_caches()
        return bool(changed)

    def _run_in_time(self, tool_set: ToolSet, manifest: Manifest) -> LoadedSet:
        # Installed code may be slow on its first import, while it is being compiled.
        limit = Deadline(None if tool_set.source == "installed" else LOAD_SECONDS)
        ask = partial(self._plugins.hook.crystal_load_set, manifest=manifest, home=self._home)
        with redirect_stdout(sys.stderr):
            answers: list[LoadedSet] = run_until(limit, ask)
        if not answers:
            raise HostError(
                f"the runner '{manifest.runner}' is not supported. "
                f'Set "runner" in {manifest.path} to "exec" or "python".'
            )
        return answers[0]


def _just_written(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime < LOAD_SECONDS
    except OSError:
        return False


def _awaited_folders(error: BaseException | None) -> list[Path]:
    """If an import failed, the folders that will change when its module is installed."""
    while error and not isinstance(error, ImportError):
        error = error.__context__
    if not isinstance(error, ImportError):
        return []
    # An installer makes a package's folder before it fills it, so that folder counts too.
    parts = (error.name or "").split(".")
    depths = range(len(parts) + 1)
    return [top.joinpath(*parts[:depth]) for top in import_path() for depth in depths]
