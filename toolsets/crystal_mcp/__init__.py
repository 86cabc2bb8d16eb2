"""The `mcp` plugin: any MCP server as a tool set. Every start imports this, so it is kept light."""

from pathlib import Path

import click

from crystal_host import Check, Host, LoadedSet, Manifest, hookimpl


@hookimpl
def crystal_load_set(manifest: Manifest, home: Path) -> LoadedSet | None:
    if manifest.runner != "mcp":
        return None
    from crystal_mcp.loading import load
    from crystal_mcp.server_set import ServerSet

    return load(ServerSet(manifest, home))


@hookimpl
def crystal_commands(wanted: str | None) -> list[click.Command]:
    if wanted != "tools":
        return []
    from crystal_mcp.commands import accept, add, remove

    return [click.Group("tools", [accept, add, remove])]


@hookimpl
def crystal_doctor(host: Host) -> list[Check]:
    from crystal_mcp.doctor import server_checks

    return list(server_checks(host))
