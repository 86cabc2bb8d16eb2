"""Everything that the host offers at one moment. A change on disk makes a new catalog."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from crystal_host.config import Config
from crystal_host.discovery import ToolSet
from crystal_host.errors import HostError, describe, suggest
from crystal_host.manifest import ToolRules
from crystal_host.schema import portable
from crystal_host.text import one_line, well_formed
from crystal_host.tools import Tool
from crystal_host.validation import parse


@dataclass(frozen=True)
class HostedTool:
    """A tool that has won its name, as the host offers it."""

    tool: Tool
    tool_set: ToolSet
    rules: ToolRules
    """The declared rules, less any claim that the set's source may not make."""

    schema: dict[str, Any]
    fingerprint: str
    """What a grant is tied to: the set, and for a project set its trusted content."""

    @property
    def name(self) -> str:
        return self.tool.name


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
        return list(self._names.listed.values())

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
        return skipped + self._names.problems + unused + shared + self._misspelt()

    def effective_settings(self) -> dict[str, Any]:
        """`host.json` with every default filled in."""
        sets = {
            name: given if isinstance(given, dict) else given.model_dump(mode="json", by_alias=True)
            for name, given in self.settings.items()
        }
        return self.config.model_dump(by_alias=True) | {"settings": sets}

    def find(self, name: str) -> HostedTool:
        """A tool by name or alias, or a HostError that says why there is none."""
        hosted = self._names.listed.get(name) or self._names.aliases.get(name)
        if hosted is not None:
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
        # Lazy, because building schemas is the slow part of loading and few commands need them.
        names = _Names()
        owners: dict[str, ToolSet] = {}
        for one in self.active.values():
            for tool in one.loaded.tools if one.loaded else ():
                if self._disabled(tool, one):
                    continue
                omitted = f"External tool '{tool.name}' was omitted because"
                # Codex folds "-" into "_", so such names would collide there.
                folded = tool.name.replace("-", "_")
                if owner := owners.get(folded):
                    names.problems.append(
                        f"{omitted} the name is already registered. The sets '{owner.name}' and "
                        f"'{one.name}' both declare it: rename one, or run "
                        f"`crystal-host tools disable {one.name}`."
                    )
                    continue
                try:
                    names.listed[tool.name] = self._host(tool, one)
                except (Exception, SystemExit) as error:
                    reason = f"its schema in the set '{one.name}' is unusable: {describe(error)}"
                    names.problems.append(f"{omitted} {reason}")
                else:
                    owners[folded] = one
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
        if tool_set.source != "installed":
            rules = rules.model_copy(update={"core": True})
        in_project = tool_set.source == "project"
        if self.config.external_tool_approval.of(tool_set.source) == "host":
            hints = {
                "read_only": False,
                "destructive": True,
                "idempotent": False,
                "open_world": True,
            }
            rules = rules.model_copy(
                update={"approval": "inherit", **(hints if in_project else {})}
            )
        fingerprint = f"{tool_set.source}/{tool_set.name}" + (
            f"@{self.trust}" if in_project else ""
        )
        return HostedTool(tool, tool_set, rules, well_formed(portable(tool.schema())), fingerprint)
