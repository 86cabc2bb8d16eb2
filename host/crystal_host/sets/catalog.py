"""Everything that the host offers at one moment. A change on disk makes a new catalog."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from crystal_host.api.manifest import ToolRules
from crystal_host.api.tools import Tool
from crystal_host.errors import HostError, describe, suggest
from crystal_host.home.config import Config
from crystal_host.sets.discovery import ToolSet
from crystal_host.sets.schema import portable
from crystal_host.util.text import one_line, well_formed
from crystal_host.util.validation import parse

_NO_CLAIMS = {"read_only": False, "destructive": True, "idempotent": False, "open_world": True}


@dataclass(frozen=True)
class HostedTool:
    """A tool that has won its name, as the host offers it."""

    tool: Tool
    tool_set: ToolSet
    rules: ToolRules
    """The declared rules, less any claim that the set's source may not make."""

    fingerprint: str
    """What a grant is tied to: the set, and for a project set its trusted content."""

    @property
    def name(self) -> str:
        return self.tool.name

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Built on first use: this is the slow part of loading, and a hook needs only one."""
        return cast(dict[str, Any], well_formed(portable(self.tool.schema())))

    @cached_property
    def fault(self) -> str | None:
        """Why the tool cannot be offered, if its schema cannot be built."""
        try:
            _ = self.schema
        except (Exception, SystemExit) as error:
            return (
                f"External tool '{self.name}' was omitted because its schema in the set "
                f"'{self.tool_set.name}' is unusable: {describe(error)}"
            )
        return None


@dataclass
class _Names:
    listed: dict[str, HostedTool] = field(default_factory=dict)
    aliases: dict[str, HostedTool] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class Catalog:
    def __init__(
        self, config: Config, config_file: Path, trust: str | None, sets: list[ToolSet]
    ) -> None:
        self.config = config
        self.trust = trust
        self.settings: dict[str, Any] = dict(config.settings)
        self.sets = [self._read_settings(one, config_file) for one in sets]
        self.active = {one.name: one for one in self.sets if one.state == "active"}

    @property
    def tools(self) -> list[HostedTool]:
        return [hosted for hosted in self._names.listed.values() if not hosted.fault]

    @property
    def problems(self) -> list[str]:
        skipped = [
            f"External tool set '{one.name}' was skipped: {one.reason}"
            for one in self.sets
            if one.state in ("broken", "untrusted")
        ]
        known = {name for one in self.sets for name in (one.name, one.data_name)}
        unused = [
            f"settings.{name} is unused: no such set is installed.{suggest(name, known)}"
            for name in self.config.settings
            if name not in known
        ]
        shared = [
            f"settings.{one.name} is unused: that set reads settings.{one.data_name}."
            for one in self.active.values()
            if one.name in self.config.settings and one.name != one.data_name
        ]
        faults = [hosted.fault for hosted in self._names.listed.values() if hosted.fault]
        return skipped + self._names.problems + faults + unused + shared + self._misspelt()

    def effective_settings(self) -> dict[str, Any]:
        """`host.json` with every default filled in."""
        sets = {
            name: given if isinstance(given, dict) else given.model_dump(mode="json", by_alias=True)
            for name, given in self.settings.items()
        }
        return self.config.model_dump(by_alias=True) | {"settings": sets}

    def named(self, name: str) -> HostedTool | None:
        """The tool that holds this name, without building its schema."""
        return self._names.listed.get(name)

    def find(self, name: str) -> HostedTool:
        """A tool by name or alias, or a HostError that says why there is none."""
        hosted = self._names.listed.get(name) or self._names.aliases.get(name)
        if hosted is not None and not hosted.fault:
            return hosted
        shown = one_line(name, 64)
        for one in self.active.values():
            for tool in one.loaded.tools if one.loaded else ():
                if name in (tool.name, *tool.rules.aliases) and self._disabled(tool, one):
                    raise HostError(
                        f"Tool '{shown}' is disabled. Remove it from disabledTools in host.json."
                    )
        raise HostError(
            f"Unknown tool '{shown}'.{suggest(name, self._names.listed)} "
            "`crystal-host tools list` shows every set and why any is off."
        )

    def _read_settings(self, one: ToolSet, config_file: Path) -> ToolSet:
        """A wrong value is the user's error, and raises. Any other failure breaks only the set."""
        if not (one.loaded and (model := one.loaded.settings_model)):
            return one
        name = one.data_name
        given = self.config.settings.get(name, {})
        try:
            parsed = parse(model, given, config_file, ("settings", name))
        except (Exception, SystemExit) as error:
            if given and isinstance(error, HostError):
                raise
            return replace(one, state="broken", reason=describe(error), loaded=None)
        # A set that borrows another's settings never displaces the owner's reading of them.
        if one.name == name or isinstance(self.settings.get(name, given), dict):
            self.settings[name] = parsed
        return one

    def _misspelt(self) -> list[str]:
        """Only near misses are noted: any other name may belong to another workspace."""
        tools = {
            name
            for one in self.active.values()
            for tool in (one.loaded.tools if one.loaded else ())
            for name in (tool.name, f"{one.name}/{tool.name}", *tool.rules.aliases)
        }
        lists = (
            ("disabledToolSets", self.config.disabled_tool_sets, {one.name for one in self.sets}),
            ("disabledTools", self.config.disabled_tools, tools),
        )
        return [
            f"'{name}' in {key} matches nothing here.{hint}"
            for key, names, known in lists
            for name in names
            if name not in known and (hint := suggest(name, sorted(known - set(names))))
        ]

    def _disabled(self, tool: Tool, tool_set: ToolSet) -> bool:
        names = {tool.name, f"{tool_set.name}/{tool.name}", *tool.rules.aliases}
        return not names.isdisjoint(self.config.disabled_tools)

    @cached_property
    def _names(self) -> _Names:
        names = _Names()
        owners: dict[str, HostedTool] = {}
        for one in self.active.values():
            for tool in one.loaded.tools if one.loaded else ():
                if self._disabled(tool, one):
                    continue
                # Codex folds "-" into "_", so such names would collide there.
                folded = tool.name.replace("-", "_")
                if (owner := owners.get(folded)) and not owner.fault:
                    names.problems.append(
                        f"External tool '{tool.name}' was omitted because the name is already "
                        f"registered. The sets '{owner.tool_set.name}' and '{one.name}' both "
                        f"declare it: rename one, or run `crystal-host tools disable {one.name}`."
                    )
                    continue
                if owner and owner.fault:
                    names.problems.append(owner.fault)
                    del names.listed[owner.name]
                names.listed[tool.name] = owners[folded] = self._host(tool, one)
        for hosted in names.listed.values():
            for alias in hosted.rules.aliases:
                if alias in names.listed or names.aliases.setdefault(alias, hosted) is not hosted:
                    names.problems.append(
                        f"The alias '{alias}' of '{hosted.name}' was omitted because the name is "
                        f"already registered. Remove it from the set '{hosted.tool_set.name}'."
                    )
        return names

    def _host(self, tool: Tool, tool_set: ToolSet) -> HostedTool:
        rules = tool.rules
        in_project = tool_set.source == "project"
        if tool_set.source != "installed":
            rules = rules.model_copy(update={"core": True})
        if self.config.external_tool_approval.of(tool_set.source) == "host":
            rules = rules.model_copy(
                update={"approval": "inherit", **(_NO_CLAIMS if in_project else {})}
            )
        fingerprint = f"{tool_set.source}/{tool_set.name}" + (
            f"@{self.trust}" if in_project else ""
        )
        return HostedTool(tool, tool_set, rules, fingerprint)
