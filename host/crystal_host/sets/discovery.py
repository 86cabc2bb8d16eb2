"""Finding tool sets, and deciding which of each name counts."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from crystal_host.api.manifest import MANIFEST_FILE, Manifest, check_set_name
from crystal_host.api.tools import LoadedSet
from crystal_host.errors import HostError, describe
from crystal_host.home.config import Config
from crystal_host.home.places import Places, Source
from crystal_host.util.stamps import Stamps, files_under, holds_dependencies, stamps

State = Literal["active", "disabled", "shadowed", "untrusted", "broken"]

UNTRUSTED = "the workspace is not trusted. Review it, then run `crystal-host trust`."


@dataclass(frozen=True)
class ToolSet:
    name: str
    source: Source
    directory: Path
    state: State = "active"
    reason: str = ""
    manifest: Manifest | None = None
    loaded: LoadedSet | None = None
    lacks_module: bool = False
    """Whether it is broken by a failed import, which installing a package may mend."""

    @property
    def data_name(self) -> str:
        return (self.manifest and self.manifest.data_of) or self.name


def read_set(name: str, source: Source, directory: Path) -> ToolSet:
    try:
        check_set_name(name)
        return ToolSet(name, source, directory, manifest=Manifest.read(directory))
    except ValueError as error:
        return ToolSet(name, source, directory, "broken", f"its directory name {error}.")
    except (HostError, OSError) as error:
        return ToolSet(name, source, directory, "broken", describe(error))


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
    winners = {
        os.path.normcase(tool_set.name): tool_set
        for tool_set in found
        if tool_set.state != "untrusted"
    }
    decided = []
    for tool_set in found:
        winner = winners.get(os.path.normcase(tool_set.name), tool_set)
        if tool_set.state != "untrusted" and winner is not tool_set:
            tool_set = replace(tool_set, state="shadowed", reason=f"replaced by {winner.directory}")
        elif tool_set.state == "active" and (reason := _switched_off(tool_set, config, only)):
            tool_set = replace(tool_set, state="disabled", reason=reason)
        decided.append(tool_set)
    return sorted(decided, key=lambda tool_set: (tool_set.source != "installed", tool_set.name))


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
