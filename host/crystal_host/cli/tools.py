"""The `tools` commands."""

from itertools import chain
from typing import Any

import click

from crystal_host.api.manifest import MANIFEST_FILE
from crystal_host.cli.options import completes, json_option, pass_host, source_option
from crystal_host.cli.output import echo, echo_json, echo_table, warn
from crystal_host.cli.scaffold import scaffold
from crystal_host.errors import HostError, suggest
from crystal_host.home.places import Source
from crystal_host.host import Host
from crystal_host.sets.catalog import Catalog
from crystal_host.sets.discovery import ToolSet
from crystal_host.sets.plugins import Plugins
from crystal_host.util.textfiles import update_json

set_argument = click.argument(
    "name",
    shell_complete=completes(lambda host: [tool_set.name for tool_set in host.catalog().sets]),
)


class _Tools(click.Group):
    """Loads plugins only for a command that is not built in."""

    def _from_plugins(self) -> dict[str, click.Command]:
        return {
            name: command
            for group in chain.from_iterable(Plugins().each("crystal_commands", wanted="tools"))
            if isinstance(group, click.Group) and group.name == "tools"
            for name, command in group.commands.items()
        }

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *self._from_plugins()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._from_plugins().get(cmd_name)


@click.group(cls=_Tools)
def tools() -> None:
    """Inspect, switch and create tool sets."""


@tools.command("list")
@json_option
@pass_host
def list_sets(host: Host, as_json: bool) -> None:
    """List every set, with the reason for any that is not active."""
    catalog = host.catalog()
    sets = [_described(tool_set, catalog) for tool_set in catalog.sets]
    if as_json:
        echo_json(sets)
    elif sets:
        echo_table(
            ["Directory", "Source", "State", "Runner", "Tools or reason"],
            [
                (
                    *(row[key] or "-" for key in ("name", "source", "state", "runner")),
                    row["reason"] or ", ".join(tool["name"] for tool in row["tools"]),
                )
                for row in sets
            ],
        )
    else:
        echo("No tool sets.")
    for problem in host.problems():
        warn(problem)


@tools.command()
@set_argument
@source_option
@json_option
@pass_host
def show(host: Host, name: str, source: Source | None, as_json: bool) -> None:
    """Show one set and its tools."""
    described = _described(_find(host, name, source), host.catalog())
    if as_json:
        echo_json(described)
        return
    for key, value in described.items():
        if value and isinstance(value, str):
            echo(f"{key.capitalize()}: {value}")
    for tool in described["tools"]:
        required = tool["schema"].get("required", ())
        properties = tool["schema"].get("properties", ())
        arguments = (key if key in required else f"[{key}]" for key in properties)
        echo(
            f"\n{tool['name']}({', '.join(arguments)})\n  {tool['description']}\n"
            f"  Catalogs: {', '.join(tool['catalogs'])}. Approval: {tool['effectiveApproval']} "
            f"(declared {tool['approval']}).{' Read-only.' if tool['readOnly'] else ''}"
        )
    for problem in described["problems"]:
        warn(problem)


@tools.command()
@set_argument
@source_option
@pass_host
def enable(host: Host, name: str, source: Source | None) -> None:
    """Switch a set on, in running servers too."""
    _switch(host, _find(host, name, source), on=True)


@tools.command()
@set_argument
@source_option
@pass_host
def disable(host: Host, name: str, source: Source | None) -> None:
    """Switch a set off, in running servers too."""
    _switch(host, _find(host, name, source), on=False)


@tools.command()
@click.argument("name")
@click.option(
    "--runner", type=click.Choice(["python", "exec"]), default="python", show_default=True
)
@click.option("--project", is_flag=True, help="Create it in the workspace, not in the home.")
@pass_host
def new(host: Host, name: str, runner: str, project: bool) -> None:
    """Create a working set to start from."""
    root = host.places.project if project else host.places.home
    if root is None:
        raise HostError(f"{host.places.workspace} cannot hold project sets. Leave out --project.")
    if any(
        tool_set.name == name and tool_set.source == "installed" for tool_set in host.catalog().sets
    ):
        raise HostError(f"A set named '{name}' would replace the installed one. Pick another name.")
    tool = scaffold(root / "tools", name, runner)
    first = "crystal-host trust && " if project else ""
    echo(f"Created {root / 'tools' / name}. Try it:\n  {first}crystal-host call {tool} name=Ada")


def _find(host: Host, name: str, source: Source | None) -> ToolSet:
    sets = host.catalog().sets
    named = [
        tool_set for tool_set in sets if tool_set.name == name and source in (None, tool_set.source)
    ]
    if not named:
        hint = "" if source else suggest(name, (tool_set.name for tool_set in sets))
        raise HostError(f"Tool set '{name}' was not found.{hint}")
    return min(named, key=lambda tool_set: tool_set.state in ("shadowed", "untrusted"))


def _switch(host: Host, tool_set: ToolSet, on: bool) -> None:
    name, installed = tool_set.name, tool_set.source == "installed"
    if tool_set.state == "untrusted" or (tool_set.manifest is None and not installed):
        raise HostError(f"Tool set '{name}' was left as it is: {tool_set.reason}")
    declared_on = tool_set.manifest is None or tool_set.manifest.enabled
    if not installed and declared_on != on:
        with host.trust.kept(), update_json(tool_set.directory / MANIFEST_FILE) as manifest:
            manifest["enabled"] = on
    with update_json(host.places.config_file, host.places.lock_file) as config:
        if installed or on:
            _mark(config, "disabledToolSets", name, not on)
        if installed:
            _mark(config, "enabledToolSets", name, on and not declared_on)
    now = _find(host, name, tool_set.source)
    caveat = f" It is {now.state}: {now.reason}" if on and now.state != "active" else ""
    echo(f"{'Enabled' if on else 'Disabled'} tool set '{name}'.{caveat}")


def _mark(config: dict[str, Any], key: str, name: str, listed: bool) -> None:
    names = config.get(key, [])
    if listed != (name in names):
        config[key] = [*names, name] if listed else [other for other in names if other != name]


def _described(tool_set: ToolSet, catalog: Catalog) -> dict[str, Any]:
    return {
        "name": tool_set.name,
        "source": tool_set.source,
        "state": tool_set.state,
        "reason": tool_set.reason,
        "path": str(tool_set.directory),
        "runner": tool_set.manifest.runner if tool_set.manifest else None,
        "problems": list(tool_set.loaded.problems) if tool_set.loaded else [],
        "tools": [
            {
                "name": hosted.name,
                "description": hosted.tool.description,
                **hosted.rules.model_dump(by_alias=True),
                "approval": hosted.tool.rules.approval,
                "effectiveApproval": hosted.rules.approval,
                "schema": hosted.schema,
                **hosted.listing,
            }
            for hosted in catalog.tools
            if hosted.tool_set is tool_set
        ],
    }
