"""Everything that the host offers at one moment. A change on disk makes a new catalog."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from crystal_host.api.manifest import ToolRules
from crystal_host.api.resources import Resource
from crystal_host.api.tools import Tool
from crystal_host.errors import HostError, describe, suggest
from crystal_host.home.config import Config
from crystal_host.sets import verbatim
from crystal_host.sets.discovery import ToolSet
from crystal_host.sets.problems import (
    Problem,
    misspelt_names,
    reported_by_sets,
    skipped_sets,
    unused_settings,
)
from crystal_host.sets.schema import portable
from crystal_host.util.redaction.addresses import without_database_passwords
from crystal_host.util.text import one_line, well_formed
from crystal_host.util.validation import parse

_NO_CLAIMS = {"read_only": False, "destructive": True, "idempotent": False, "open_world": True}


@dataclass(frozen=True)
class HostedTool:
    """A tool as the host offers it, once clashes between names are settled."""

    tool: Tool
    tool_set: ToolSet
    rules: ToolRules
    """The declared rules, without those that the user does not let such a set decide."""

    fingerprint: str
    """What a grant is tied to: the set, and for a project set its trusted content."""

    @property
    def name(self) -> str:
        return self.tool.name

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Built on first use: it is the slow part of loading, and most commands call one tool."""
        if self.tool.verbatim:
            return verbatim.input_schema(self.tool.schema())
        return cast(dict[str, Any], well_formed(portable(self.tool.schema())))

    @cached_property
    def listing(self) -> dict[str, Any]:
        """The `title` and `outputSchema`, where the tool has them."""
        return verbatim.listing(self.tool.listing)

    @cached_property
    def fault(self) -> str | None:
        """Why the tool cannot be offered, if its schema cannot be built."""
        try:
            _ = self.schema, self.listing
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
    problems: list[Problem] = field(default_factory=list)

    def omit(self, name: str, message: str) -> None:
        self.problems.append(Problem("omitted-tool", name, message))


class Catalog:
    def __init__(
        self, config: Config, config_file: Path, trust: str | None, sets: list[ToolSet]
    ) -> None:
        self.config = config
        self.trust = trust
        self.settings: dict[str, Any] = dict(config.settings)
        self.sets = [self._read_settings(tool_set, config_file) for tool_set in sets]
        self.active = {
            tool_set.name: tool_set for tool_set in self.sets if tool_set.state == "active"
        }

    @property
    def tools(self) -> list[HostedTool]:
        """Those that can be offered to a model."""
        named = self._names.listed.values()
        return [hosted for hosted in named if not (hosted.rules.for_hooks or hosted.fault)]

    @cached_property
    def resources(self) -> set[Resource[Any]]:
        """The resources that the active sets declare."""
        loaded = filter(None, (tool_set.loaded for tool_set in self.active.values()))
        return {resource for loaded_set in loaded for resource in loaded_set.resources}

    @property
    def data_names(self) -> set[str]:
        return {tool_set.data_name for tool_set in self.active.values()}

    @property
    def problems(self) -> list[str]:
        return [problem.message for problem in self.diagnose()]

    def diagnose(self) -> list[Problem]:
        return [
            *skipped_sets(self.sets),
            *reported_by_sets(self.sets),
            *self._names.problems,
            *(
                Problem("omitted-tool", hosted.name, hosted.fault)
                for hosted in self._names.listed.values()
                if not hosted.rules.for_hooks and hosted.fault
            ),
            *unused_settings(self.config, self.sets),
            *misspelt_names(self.config, self.sets),
        ]

    def effective_settings(self) -> dict[str, Any]:
        """`host.json` with every default filled in, for showing."""
        sets = {
            name: given if isinstance(given, dict) else given.model_dump(mode="json", by_alias=True)
            for name, given in self.settings.items()
        }
        return self.config.model_dump(by_alias=True) | {
            "settings": without_database_passwords(sets)
        }

    def named(self, name: str) -> HostedTool | None:
        """The tool that holds this name, without building its schema."""
        return self._names.listed.get(name)

    def find(self, name: str) -> HostedTool:
        """A tool by name or alias, or a HostError that says why there is none."""
        hosted = self._names.listed.get(name) or self._names.aliases.get(name)
        if hosted is not None and not hosted.fault:
            return hosted
        shown = one_line(name, 64)
        for tool_set in self.active.values():
            for tool in tool_set.loaded.tools if tool_set.loaded else ():
                if name in (tool.name, *tool.rules.aliases) and self._disabled(tool, tool_set):
                    raise HostError(
                        f"Tool '{shown}' is disabled. Remove it from disabledTools in host.json."
                    )
            if tool_set.loaded and name in tool_set.loaded.withheld:
                raise HostError(tool_set.loaded.withheld[name])
        known = [name for name, other in self._names.listed.items() if not other.rules.for_hooks]
        raise HostError(
            f"Unknown tool '{shown}'.{suggest(name, known)} "
            "`crystal-host tools list` shows every set and why any is off."
        )

    def _read_settings(self, tool_set: ToolSet, config_file: Path) -> ToolSet:
        """A wrong value is the user's error, and raises. Any other failure breaks only the set."""
        if not (tool_set.loaded and (model := tool_set.loaded.settings_model)):
            return tool_set
        name = tool_set.data_name
        given = self.config.settings.get(name, {})
        try:
            parsed = parse(model, given, config_file, ("settings", name))
        except (Exception, SystemExit) as error:
            if given and isinstance(error, HostError):
                raise
            return replace(tool_set, state="broken", reason=describe(error), loaded=None)
        # Where sets share settings through `dataOf`, the model of the set that owns them wins.
        if tool_set.name == name or isinstance(self.settings.get(name, given), dict):
            self.settings[name] = parsed
        return tool_set

    def _disabled(self, tool: Tool, tool_set: ToolSet) -> bool:
        names = {tool.name, f"{tool_set.name}/{tool.name}", *tool.rules.aliases}
        return not names.isdisjoint(self.config.disabled_tools)

    @cached_property
    def _names(self) -> _Names:
        names = _Names()
        owners: dict[str, HostedTool] = {}
        for tool_set in self.active.values():
            for tool in tool_set.loaded.tools if tool_set.loaded else ():
                if self._disabled(tool, tool_set):
                    continue
                # Codex folds "-" into "_", so such names would collide there.
                folded = tool.name.replace("-", "_")
                if (owner := owners.get(folded)) and not owner.fault:
                    fix = tool.clash_fix or owner.tool.clash_fix or "rename one"
                    names.omit(
                        tool.name,
                        f"External tool '{tool.name}' was omitted because the name is already "
                        f"registered. The sets '{owner.tool_set.name}' and '{tool_set.name}' both "
                        f"declare it: {fix.rstrip('.')}, or run "
                        f"`crystal-host tools disable {tool_set.name}`.",
                    )
                    continue
                if owner and owner.fault:
                    names.omit(owner.name, owner.fault)
                    del names.listed[owner.name]
                names.listed[tool.name] = owners[folded] = self._hosted(tool, tool_set)
        for hosted in names.listed.values():
            for alias in hosted.rules.aliases:
                if alias in names.listed or names.aliases.setdefault(alias, hosted) is not hosted:
                    names.omit(
                        alias,
                        f"The alias '{alias}' of '{hosted.name}' was omitted because the name is "
                        f"already registered. Remove it from the set '{hosted.tool_set.name}'.",
                    )
        return names

    def _hosted(self, tool: Tool, tool_set: ToolSet) -> HostedTool:
        rules = tool.rules
        in_project = tool_set.source == "project"
        if tool_set.source != "installed":
            rules = rules.model_copy(update={"core": True, "for_hooks": False})
        # Nobody is there to answer a hook's question.
        if self.config.external_tool_approval.of(tool_set.source) == "host" and not rules.for_hooks:
            rules = rules.model_copy(
                update={"approval": "inherit", **(_NO_CLAIMS if in_project else {})}
            )
        fingerprint = f"{tool_set.source}/{tool_set.name}" + (
            f"@{self.trust}" if in_project else ""
        )
        return HostedTool(tool, tool_set, rules, fingerprint)
