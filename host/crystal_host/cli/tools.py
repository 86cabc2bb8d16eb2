"""The `tools` commands, and the files that `tools new` writes."""

import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

import click

from crystal_host import hooks
from crystal_host.api.context import Catalog, Host, ToolSet
from crystal_host.api.manifest import MANIFEST_FILE, check_set_name
from crystal_host.api.plugins import Plugins
from crystal_host.cli import options
from crystal_host.cli.options import echo, echo_json, echo_table, pass_host, warn
from crystal_host.errors import HostError, suggest
from crystal_host.home.places import Source
from crystal_host.util.files import update_json

set_argument = click.argument(
    "name",
    shell_complete=options.completes(
        lambda host: [tool_set.name for tool_set in host.catalog().sets]
    ),
)

_MODULE = '''\
"""Every public function here is a tool. A running server picks up your edits."""

from crystal_host import Context


def {tool}(name: str, context: Context, excited: bool = False) -> str:
    """Greet someone by name."""
    return f"Hello, {{name}}, from {{context.workspace.name}}" + ("!" if excited else ".")
'''

_PROGRAM = '''\
#!/usr/bin/env python3
"""Reads its arguments as JSON on standard input, and prints its answer."""

import json
import sys

arguments = json.load(sys.stdin.buffer)
sys.stdout.buffer.write(f"Hello, {arguments['name']}.".encode())
'''


class _Tools(click.Group):
    """Loads plugins only for a command that is not built in."""

    def _from_plugins(self) -> dict[str, click.Command]:
        added = chain.from_iterable(Plugins(hooks).each("crystal_commands", wanted="tools"))
        groups = (item for item in added if isinstance(item, click.Group) and item.name == "tools")
        return {name: command for group in groups for name, command in group.commands.items()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *self._from_plugins()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._from_plugins().get(cmd_name)


@click.group(cls=_Tools)
def tools() -> None:
    """Inspect, switch and create tool sets."""


@tools.command("list")
@options.json_option
@pass_host
def list_sets(host: Host, as_json: bool) -> None:
    """List every set, with the reason for any that is not active."""
    catalog = host.catalog()
    sets = [_described(tool_set, catalog) for tool_set in catalog.sets]
    if as_json:
        echo_json(sets)
    elif sets:
        echo_table(["Directory", "Source", "State", "Runner", "Tools or reason"], map(_row, sets))
    else:
        echo("No tool sets.")
    for problem in host.problems():
        warn(problem)


@tools.command()
@set_argument
@options.source_option
@options.json_option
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
@options.source_option
@pass_host
def enable(host: Host, name: str, source: Source | None) -> None:
    """Switch a set on, in running servers too."""
    _switch(host, _find(host, name, source), on=True)


@tools.command()
@set_argument
@options.source_option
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
    if any(other.name == name and other.source == "installed" for other in host.catalog().sets):
        raise HostError(f"A set named '{name}' would replace the installed one. Pick another name.")
    tool = _scaffold(root / "tools", name, runner)
    first = "crystal-host trust && " if project else ""
    echo(f"Created {root / 'tools' / name}. Try it:\n  {first}crystal-host call {tool} name=Ada")


def _find(host: Host, name: str, source: Source | None) -> ToolSet:
    sets = host.catalog().sets
    named = [found for found in sets if found.name == name and source in (None, found.source)]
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
            _set_listed(config, "disabledToolSets", name, not on)
        if installed:
            _set_listed(config, "enabledToolSets", name, on and not declared_on)
    now = _find(host, name, tool_set.source)
    caveat = f" It is {now.state}: {now.reason}" if on and now.state != "active" else ""
    echo(f"{'Enabled' if on else 'Disabled'} tool set '{name}'.{caveat}")


def _set_listed(config: dict[str, Any], key: str, name: str, listed: bool) -> None:
    names = config.get(key, [])
    if listed != (name in names):
        config[key] = [*names, name] if listed else [other for other in names if other != name]


def _row(described: dict[str, Any]) -> list[str]:
    cells = [described[key] or "-" for key in ("name", "source", "state", "runner")]
    return [*cells, described["reason"] or ", ".join(tool["name"] for tool in described["tools"])]


def _described(tool_set: ToolSet, catalog: Catalog) -> dict[str, Any]:
    return {
        "name": tool_set.name,
        "source": tool_set.source,
        "state": tool_set.state,
        "reason": tool_set.reason,
        "path": str(tool_set.directory),
        "runner": tool_set.manifest.runner if tool_set.manifest else None,
        "problems": list(tool_set.loaded.problems),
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


def _scaffold(parent: Path, name: str, runner: str) -> str:
    """Write a set with one tool, and return that tool's name."""
    try:
        directory = parent / check_set_name(name)
    except ValueError as error:
        raise HostError(f"A set's name {error}.") from None
    if directory.exists():
        raise HostError(f"{directory} already exists. Pick another name.")
    directory.mkdir(parents=True)
    tool = re.sub(r"\W", "_", name)[:58] + "_greet"
    rules = {"approval": "always", "readOnly": True}
    manifest: dict[str, Any] = {"runner": runner}
    if runner == "python":
        manifest |= {"module": "tools", "tools": {tool: rules}}
        (directory / "tools.py").write_text(_MODULE.format(tool=tool), "utf-8")
    else:
        schema = {
            "type": "object",
            "properties": {"name": {"type": "string"}},
            "required": ["name"],
        }
        entry = {"name": tool, "description": "Greet someone by name.", "schema": schema}
        manifest |= {"command": ["greet.py"], "tools": [entry | rules]}
        (directory / "greet.py").write_text(_PROGRAM, "utf-8")
        (directory / "greet.py").chmod(0o755)
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")
    return tool
