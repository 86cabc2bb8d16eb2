"""Filling the front's cache, by asking the real server what each kind of client would ask."""

import asyncio
import logging
import sys
import sysconfig
from collections.abc import Iterator
from importlib.metadata import distribution, entry_points
from pathlib import Path

import anyio
import mcp_types as types
from mcp.shared.message import SessionMessage
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from crystal_host.api.context import Host, Tool
from crystal_host.api.plugins import PROJECT
from crystal_host.prompts import PLACEHOLDER, find_attachments
from crystal_host.runners.python import PythonTool
from crystal_host.serve.fast_start.cache import Opening, ReplyCache, Results
from crystal_host.serve.mcp.server import HostServer

PATIENCE_SECONDS = 10

_NEVER_THE_SAME = {"clock", "date", "session", "session_id", "time"}
_CAPABILITIES: list[dict[str, object]] = [{}, {"sampling": {}}]
_EVERY_KIND = [
    Opening(revision in MODERN_PROTOCOL_VERSIONS, revision, capabilities, "crystal-host")
    for revision in (*HANDSHAKE_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS)
    for capabilities in _CAPABILITIES
]

log = logging.getLogger(__name__)


async def fill_cache(cache: ReplyCache, server: HostServer, host: Host, opening: Opening) -> None:
    """Cache replies for every kind of client, or only for this one if others' may differ."""
    texts = server.attached_texts()
    placeholders = {name.lower() for text in texts for name in PLACEHOLDER.findall(text)}
    if placeholders & _NEVER_THE_SAME:
        return
    try:
        if has_load_failures(host):
            return
        depends_on_client = bool(placeholders) or _has_unknown_conditions(host)
        async with asyncio.timeout(PATIENCE_SECONDS):
            kinds = [opening] if depends_on_client else _EVERY_KIND
            variants = {kind.variant: await _replies_to(server, kind) for kind in kinds}
        cache.write(variants, _sources(host), opening if depends_on_client else None)
    except Exception:
        log.debug("The replies for the next start were not kept.", exc_info=True)


async def _replies_to(server: HostServer, opening: Opening) -> Results:
    to_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_server = anyio.create_memory_object_stream[SessionMessage]()
    results = {}
    async with anyio.create_task_group() as tasks, to_server, from_server:
        tasks.start_soon(server.run, incoming, outgoing, server.create_initialization_options())
        for method, params in opening.requests().items():
            request = types.JSONRPCRequest(jsonrpc="2.0", id=method, method=method, params=params)
            await to_server.send(SessionMessage(request))
            reply = (await from_server.receive()).message
            results[method] = reply.model_dump(mode="json", by_alias=True)["result"]
    return results


def has_load_failures(host: Host) -> bool:
    """Whether an import or a plugin's runner failed. The cache cannot know what would mend it."""
    broken = [tool_set for tool_set in host.catalog().sets if tool_set.state == "broken"]
    runners = {tool_set.manifest.runner for tool_set in broken if tool_set.manifest}
    # "dotnet" is Crystal Code's, and always skipped.
    in_plugin = host.plugins.problems or runners - {"python", "exec", "dotnet"}
    return bool(in_plugin) or any(tool_set.lacks_module for tool_set in broken)


def _has_unknown_conditions(host: Host) -> bool:
    """Whether a tool's availability may depend on something that the cache's key leaves out.

    The shipped tools depend only on the settings and on whether the client can sample.
    """
    ours = distribution("crystal-host").entry_points.select(group=PROJECT).names
    return any(
        _is_conditional(hosted.tool)
        for hosted in host.catalog().tools
        if hosted.tool_set.source != "installed" or hosted.tool_set.name not in ours
    )


def _is_conditional(tool: Tool) -> bool:
    if isinstance(tool, PythonTool):
        return tool.condition is not None
    return type(tool).available is not Tool.available


def _sources(host: Host) -> list[Path]:
    """The files and folders that can change the replies while every version stays the same."""
    sets, attachments = host.catalog().sets, find_attachments(host)
    folders = {Path(__file__).parents[2]}
    folders |= {found.directory for found in sets if found.source == "installed"}
    folders |= {found.directory.parent for found in attachments if found.source == "installed"}
    modules = [file for file in _changeable_modules() if folders.isdisjoint(file.parents)]
    trusted_files = host.trust.other_files if host.trust.recorded() else []
    watched = [path for tool_set in sets for path in tool_set.loaded.watched]
    return [*folders, *modules, *trusted_files, *watched]


def _changeable_modules() -> Iterator[Path]:
    """The loaded modules of plugins, and any that no installer has put in place."""
    plugins = {entry.module.partition(".")[0] for entry in entry_points(group=PROJECT)}
    standard_library = sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            is_installed = file.startswith(standard_library) or "-packages" in file
            if name.partition(".")[0] in plugins or not is_installed:
                yield Path(file)
