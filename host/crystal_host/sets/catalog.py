"""Making a catalog of loaded sets: their settings, who holds each name, and what is wrong."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from crystal_host.api.context import Catalog, HostedTool, LoadedSet, Tool, ToolSet
from crystal_host.errors import HostError, NotOffered, describe, suggest
from crystal_host.home.config import Config, without_database_passwords
from crystal_host.util.text import one_line
from crystal_host.util.validation import parse_settings

_NO_CLAIMS = {"read_only": False, "destructive": True, "idempotent": False, "open_world": True}


class LoadedCatalog(Catalog):
    def __init__(
        self, config: Config, config_file: Path, trust: str | None, sets: list[ToolSet]
    ) -> None:
        self.config, self.trust = config, trust
        self.settings = dict(config.settings)
        self.sets = [self._read_settings(tool_set, config_file) for tool_set in sets]
        self.active = {found.name: found for found in self.sets if found.state == "active"}
        self._listed: dict[str, HostedTool] = {}
        self._aliases: dict[str, HostedTool] = {}
        self._clashes: list[str] = []
        self._assign_names()
        self._assign_aliases()

    @property
    def tools(self) -> list[HostedTool]:
        return [hosted for hosted in self._for_models() if not hosted.fault]

    def named(self, name: str) -> HostedTool | None:
        return self._listed.get(name)

    def find(self, name: str) -> HostedTool:
        hosted = self._listed.get(name) or self._aliases.get(name)
        if hosted is not None and not hosted.fault:
            return hosted
        shown = one_line(name, 64)
        for tool_set in self.active.values():
            for tool in tool_set.loaded.tools:
                if name in (tool.name, *tool.rules.aliases) and self._is_disabled(tool, tool_set):
                    fix = "Remove it from disabledTools in host.json."
                    raise NotOffered(f"Tool '{shown}' is disabled. {fix}", tool.name, tool_set.name)
            if name in tool_set.loaded.withheld:
                raise NotOffered(tool_set.loaded.withheld[name], shown, tool_set.name)
        hint = suggest(name, (other.name for other in self._for_models()))
        raise HostError(
            f"Unknown tool '{shown}'.{hint} "
            "`crystal-host tools list` shows every set and why any is off."
        )

    def effective_settings(self) -> dict[str, Any]:
        sets = {
            name: given if isinstance(given, dict) else given.model_dump(mode="json", by_alias=True)
            for name, given in self.settings.items()
        }
        shown = without_database_passwords(sets)
        return self.config.model_dump(by_alias=True) | {"settings": shown}

    def problems(self) -> list[str]:
        reported = [text for found in self.active.values() for text in found.loaded.problems]
        faults = [hosted.fault for hosted in self._for_models() if hosted.fault]
        return reported + self._clashes + faults

    def idle_settings(self) -> list[str]:
        return [*self._unused_settings(), *self._misspelt_names()]

    def _for_models(self) -> list[HostedTool]:
        return [hosted for hosted in self._listed.values() if not hosted.rules.for_hooks]

    def _read_settings(self, tool_set: ToolSet, config_file: Path) -> ToolSet:
        """A wrong value is the user's error, and raises. Any other failure breaks only the set."""
        if not (model := tool_set.loaded.settings_model):
            return tool_set
        name = tool_set.data_name
        given = self.config.settings.get(name, {})
        try:
            parsed = parse_settings(model, given, config_file, ("settings", name))
        except (Exception, SystemExit) as error:
            if given and isinstance(error, HostError):
                raise
            return replace(tool_set, state="broken", reason=describe(error), loaded=LoadedSet(()))
        # Where sets share settings through `dataOf`, the model of the set that owns them wins.
        if tool_set.name == name or isinstance(self.settings.get(name, given), dict):
            self.settings[name] = parsed
        return tool_set

    def _is_disabled(self, tool: Tool, tool_set: ToolSet) -> bool:
        return not _spellings(tool, tool_set).isdisjoint(self.config.disabled_tools)

    def _declared(self) -> list[tuple[Tool, ToolSet]]:
        return [(tool, found) for found in self.active.values() for tool in found.loaded.tools]

    def _assign_names(self) -> None:
        owners: dict[str, HostedTool] = {}
        for tool, tool_set in self._declared():
            if self._is_disabled(tool, tool_set):
                continue
            # Codex folds "-" into "_", so such names would collide there.
            folded = tool.name.replace("-", "_")
            if (owner := owners.get(folded)) and not owner.fault:
                fix = tool.clash_fix or owner.tool.clash_fix or "rename one"
                self._clashes.append(
                    f"External tool '{tool.name}' was omitted because the name is already "
                    f"registered. The sets '{owner.tool_set.name}' and '{tool_set.name}' both "
                    f"declare it: {fix.rstrip('.')}, or run "
                    f"`crystal-host tools disable {tool_set.name}`."
                )
                continue
            if owner and owner.fault:
                self._clashes.append(owner.fault)
                del self._listed[owner.name]
            self._listed[tool.name] = owners[folded] = self._hosted(tool, tool_set)

    def _assign_aliases(self) -> None:
        for hosted in self._listed.values():
            for alias in hosted.rules.aliases:
                if alias in self._listed or self._aliases.setdefault(alias, hosted) is not hosted:
                    self._clashes.append(
                        f"The alias '{alias}' of '{hosted.name}' was omitted because the name is "
                        f"already registered. Remove it from the set '{hosted.tool_set.name}'."
                    )

    def _hosted(self, tool: Tool, tool_set: ToolSet) -> HostedTool:
        rules, fingerprint = tool.rules, f"{tool_set.source}/{tool_set.name}"
        if tool_set.source != "installed":
            rules = rules.model_copy(update={"core": True, "for_hooks": False})
        # Nobody is there to answer a hook's question.
        if self.config.external_tool_approval.of(tool_set.source) == "host" and not rules.for_hooks:
            claims = _NO_CLAIMS if tool_set.source == "project" else {}
            rules = rules.model_copy(update={"approval": "inherit", **claims})
        if tool_set.source == "project":
            fingerprint += f"@{self.trust}"
        return HostedTool(tool, tool_set, rules, fingerprint)

    def _unused_settings(self) -> Iterator[str]:
        known = {name for tool_set in self.sets for name in (tool_set.name, tool_set.data_name)}
        for name in self.config.settings:
            if name not in known:
                yield f"settings.{name} is unused: no such set is installed.{suggest(name, known)}"
            elif (tool_set := self.active.get(name)) and name != tool_set.data_name:
                yield f"settings.{name} is unused: that set reads settings.{tool_set.data_name}."

    def _misspelt_names(self) -> Iterator[str]:
        """Only near misses are noted: any other name may belong to another workspace."""
        tools = {name for tool, found in self._declared() for name in _spellings(tool, found)}
        for key, names, known in (
            ("disabledToolSets", self.config.disabled_tool_sets, {s.name for s in self.sets}),
            ("disabledTools", self.config.disabled_tools, tools),
        ):
            for name in names:
                if name not in known and (hint := suggest(name, sorted(known - set(names)))):
                    yield f"'{name}' in {key} matches nothing here.{hint}"


def _spellings(tool: Tool, tool_set: ToolSet) -> set[str]:
    """The names by which `disabledTools` can mean a tool."""
    return {tool.name, f"{tool_set.name}/{tool.name}", *tool.rules.aliases}
