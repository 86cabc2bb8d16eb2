"""Which tools `--allow` covers, and what a client will do when a model calls them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from crystal_agents.client import Client, SettingsScope
from crystal_agents.editing import SettingsFile
from crystal_agents.settings import Rules, Settings, Verdict, read_settings
from crystal_host import Caller, Check, Host, HostError, Tool

NAMES_SHOWN = 4
_EFFECTS: dict[Verdict, str] = {"ask": "ask before it runs", "deny": "refuse"}


@cache
def _shipped_folders() -> set[Path]:
    """Where our own sets are. Any package can install a set, under any name."""
    entries = distribution("crystal-host").entry_points.select(group="crystal_host")
    specs = (find_spec(entry.module) for entry in entries)
    return {Path(spec.origin).parent for spec in specs if spec and spec.origin}


def foreign_tools(host: Host) -> dict[str, str]:
    """The name of each tool that is not ours, with that of its set."""
    return {
        hosted.name: hosted.tool_set.name
        for hosted in host.catalog().tools
        if hosted.tool_set.source != "installed"
        or hosted.tool_set.directory not in _shipped_folders()
    }


def allowable_tools(host: Host, profile: str) -> list[Tool]:
    """Our tools in a profile, less those that remove things.

    A tool that only some workspaces list is among them, since the rules hold in all.
    """
    foreign = foreign_tools(host)
    return [
        hosted.tool
        for hosted in host.catalog().tools
        if hosted.name not in foreign
        and (hosted.rules.core or profile == "full")
        and not hosted.rules.removes
    ]


def guarded_tools(host: Host, profile: str) -> list[Tool]:
    """The tools that a client should ask about: the user's own, and ours that remove things."""
    foreign = foreign_tools(host)
    return [
        hosted.tool
        for hosted in host.catalog().tools
        if hosted.name in foreign
        or (hosted.rules.removes and (hosted.rules.core or profile == "full"))
    ]


def settings_with_rules(
    host: Host,
    client: Client,
    scopes: Sequence[SettingsScope],
    changed: Mapping[Path, SettingsFile],
) -> dict[Path, Settings]:
    """Every file that may hold rules in these scopes, with the changes not yet saved."""
    found: dict[Path, Settings] = {}
    for scope in scopes:
        files = client.files(scope, host.places.workspace)
        for path in (*files.other_rules, files.rules) if files else ():
            if path:
                found[path] = changed[path].value if path in changed else read_settings(path)
    return found


def permission_checks(host: Host, client: Client, profile: str, allow: str) -> Iterator[Check]:
    """Says which tools will be prompted for or refused. `allow` tells how to add our rules.

    It warns only if the client refuses every tool.
    """
    if not (rules := client.rules):
        yield Check("Clients", "note", client.without_rules)
        return
    try:
        listed = [hosted.tool for hosted in host.tools(Caller(profile="full"))]
        allowable = [tool for tool in allowable_tools(host, profile) if tool in listed]
    except (HostError, OSError):
        return  # `doctor` reports a bad host.json, which need not stop an installation.
    files = settings_with_rules(host, client, ("user", "project"), {})
    verdicts = {tool.name: rules.verdict(list(files.values()), tool) for tool in listed}
    if unruled := [
        tool.name for tool in allowable if not verdicts[tool.name] and rules.default(tool) == "ask"
    ]:
        them = "them" if len(unruled) > 1 else "it"
        message = f"It asks before it runs {_some(unruled)}, and a headless run refuses {them}."
        yield Check("Clients", "note", message, allow)
    for verdict, effect in _EFFECTS.items():
        if tools := [tool for tool in allowable if verdicts[tool.name] == verdict]:
            every = tools == allowable
            names = "all of our tools" if every else ", ".join(tool.name for tool in tools)
            source = _source(rules, files, tools, verdict)
            yield Check(
                "Clients",
                "warning" if every and verdict == "deny" else "note",
                f"Your own rules make it {effect} {names}.",
                f"If you did not mean that, change {source}. {allow}",
            )
    guarded = [tool for tool in guarded_tools(host, profile) if tool in listed]
    if rules.prompts and (unasked := [tool.name for tool in guarded if not verdicts[tool.name]]):
        message = f"It runs {_some(unasked)} without asking."
        yield Check("Clients", "note", message, rules.prompts.advice)


def _source(
    rules: Rules, files: Mapping[Path, Settings], tools: Sequence[Tool], verdict: Verdict
) -> str:
    """The setting and the files that give these tools this verdict."""
    paths = [
        str(path)
        for path, settings in files.items()
        if any(rules.verdict([settings], tool) == verdict for tool in tools)
    ]
    return f"{rules.setting_names[verdict]} in {' and '.join(paths)}"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
