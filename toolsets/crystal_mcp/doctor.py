"""What `doctor` can tell about the servers without starting any."""

import os
import shutil
from collections.abc import Iterator

from crystal_host import Check, Host, HostError
from crystal_mcp.secrets import Secrets, passing_on, variables_named
from crystal_mcp.server_set import Program, ServerSet

AREA = "MCP servers"


def server_checks(host: Host) -> Iterator[Check]:
    for tool_set in host.catalog().active.values():
        if tool_set.manifest and tool_set.manifest.runner == "mcp":
            server_set = ServerSet(tool_set.manifest, host.places.home)
            yield from _program(server_set)
            yield from _variables(server_set)
            yield from _stored_secrets(server_set)


def _program(server_set: ServerSet) -> Iterator[Check]:
    address = server_set.address
    if not isinstance(address, Program) or "${" in address.command[0]:
        return
    if not shutil.which(address.command[0], path=address.env.get("PATH")):
        message = f"{server_set.name}: the program '{address.command[0]}' was not found."
        fix = f"Install it, or correct the command in {server_set.manifest.path}."
        yield Check(AREA, "warning", message, fix)


def _variables(server_set: ServerSet) -> Iterator[Check]:
    for variable in variables_named(server_set.keys):
        needs, advice = f"{server_set.name} needs {variable}", passing_on([variable])
        if variable in os.environ:
            yield Check(AREA, "note", f"{needs}, which is set here.", advice)
        else:
            fix = f"Export it where your clients start. {advice}"
            yield Check(AREA, "warning", f"{needs}, which is not set.", fix)


def _stored_secrets(server_set: ServerSet) -> Iterator[Check]:
    path = server_set.manifest.path
    try:
        if Secrets(server_set.name, server_set.keys).values:
            fix = "Export it as a variable, and write ${NAME} in its place."
            yield Check(AREA, "warning", f"{path} seems to hold a secret.", fix)
    except HostError as error:
        yield Check(AREA, "warning", f"{path}: {error}")
