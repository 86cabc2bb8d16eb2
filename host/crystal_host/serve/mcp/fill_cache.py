"""Filling the front's cache, by asking the real server what each kind of client would ask."""

import asyncio
import logging
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distribution, entry_points
from importlib.util import find_spec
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
    folders = {Path(__file__).parents[2], *_plugin_packages()}
    for attachment in find_attachments(host):
        if attachment.source == "installed":
            folders.add(attachment.directory.parent)
    trusted_files = []
    for tool_set in host.catalog().sets:
        if tool_set.source == "installed":
            folders.add(tool_set.directory)
            data = host.places.project_data_dir(tool_set.data_name)
            if tool_set.manifest and data and host.trust.recorded():
                trusted_files += [data / name for name in tool_set.manifest.trusted_files]
    modules = [file for file in _editable_modules() if folders.isdisjoint(file.parents)]
    watched = [path for tool_set in host.catalog().sets for path in tool_set.loaded.watched]
    return [*folders, *modules, *trusted_files, *watched]


def _plugin_packages() -> Iterator[Path]:
    for entry in entry_points(group=PROJECT):
        with suppress(ImportError, ValueError):
            if spec := find_spec(entry.module.partition(".")[0]):
                locations = spec.submodule_search_locations or filter(None, [spec.origin])
                yield from map(Path, locations)


def _editable_modules() -> Iterator[Path]:
    standard_library = sysconfig.get_path("stdlib")
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not (file.startswith(standard_library) or "-packages" in file):
            yield Path(file)
