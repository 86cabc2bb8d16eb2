"""From a set's pins to the tools that the host offers, and running them.

Loading starts nothing. Every call is checked against the server's live list before it is sent.
"""

import shlex
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from crystal_host import (
    Context,
    HostError,
    LoadedSet,
    Resource,
    Result,
    SchemaValidator,
    Tool,
    ToolError,
    check_tool_name,
    redact,
)
from crystal_mcp import pins
from crystal_mcp.pins import Changes, Json, Pin, Pins, arguments_of, quoted, same
from crystal_mcp.server_set import PATH_LIKE, Address, Program, ServerSet

if TYPE_CHECKING:
    from crystal_mcp.link import ConnectionPool

_resources: "WeakValueDictionary[str, Resource[RunningServer]]" = WeakValueDictionary()


def load(server_set: ServerSet) -> LoadedSet:
    watched = [server_set.pins_file, server_set.last_list_file]
    try:
        pinned = server_set.pinned()
        fault = f"No tool of the server '{server_set.name}' has been accepted yet."
    except HostError as error:
        pinned, fault = None, str(error)
    if pinned is None:
        problem = f"{fault} Run {server_set.accept_command}."
        return LoadedSet([], problems=[problem], watched=watched)
    live = server_set.last_list(pinned)
    changes = pins.compare(pinned, live)
    held = {
        name: _why_held(server_set, name, live, is_new=name in changes.new)
        for name in (*changes.new, *changes.changed, *changes.removed)
    }
    server = _resource_for(server_set)
    return LoadedSet(
        [
            _tool(server_set, name, pin, server)
            for name, pin in usable(server_set, pinned).items()
            if name not in held
        ],
        resources=[server],
        problems=[*_held_back(server_set, changes), *manifest_problems(server_set, pinned)],
        watched=watched,
        withheld={server_set.offered_name(name): reason for name, reason in held.items()},
        details=partial(_details, server_set.address, pinned, live),
    )


class RunningServer:
    """A set's server while a host uses it."""

    def __init__(self, server_set: ServerSet) -> None:
        self._set = server_set
        self._lock = threading.Lock()
        self._pool: ConnectionPool | None = None
        self._live: Pins | None = None
        self._closed = False

    def call(self, tool: str, pin: Pin, arguments: Json, context: Context) -> Result:
        def check() -> None:
            live = self._live or {}
            if not same(live.get(tool), pin):
                raise ToolError(_why_held(self._set, tool, live))

        address = self._set.address_in(context.host)
        if isinstance(address, Program) and address.avoids_workspace:
            # The server runs elsewhere, but "." still means the workspace.
            dots = [
                name for name in arguments if arguments[name] == "." and PATH_LIKE.fullmatch(name)
            ]
            arguments = arguments | dict.fromkeys(dots, str(context.workspace))
        return self._pool_for(tool, pin, address).call(tool, arguments, context, check)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._pool:
                self._pool.close()

    def _pool_for(self, tool: str, pin: Pin, address: Address) -> "ConnectionPool":
        from crystal_mcp.link import ConnectionPool  # The SDK is slow to import.

        with self._lock:
            if self._closed:
                raise ToolError(f"The set '{self._set.name}' was just reloaded. Try again.")
            if self._pool and (self._pool.address != address or self._is_outdated(tool, pin)):
                self._pool.close()
                self._pool = self._live = None
            self._pool = self._pool or ConnectionPool(
                self._set.name, address, self._set.keys.idle_seconds, self._on_tools
            )
            return self._pool

    def _is_outdated(self, tool: str, pin: Pin) -> bool:
        """Whether the user has accepted the tool from a newer server than the one that runs."""
        if self._live is None or same(self._live.get(tool), pin):
            return False
        return same(self._set.last_list(self._set.pinned() or {}).get(tool), pin)

    def _on_tools(self, listed: list[Json]) -> None:
        live, _ = pins.pins_of(listed)
        self._set.save_list(live)
        self._live = live


@dataclass
class ServerTool(Tool):
    own_name: str
    """What its server calls it."""

    pin: Pin
    server: Resource[RunningServer]

    def __post_init__(self) -> None:
        self.verbatim = True
        self.listing = {key: self.pin[key] for key in ("title", "outputSchema") if key in self.pin}
        self._validator = SchemaValidator(self.name, self.schema(), "Tell the server's authors.")

    def schema(self) -> Json:
        schema: Json = self.pin["inputSchema"]
        return schema

    def validate(self, arguments: Json) -> Json:
        return self._validator.validate(arguments)

    def run(self, arguments: Json, context: Context) -> Result:
        return context.use(self.server).call(self.own_name, self.pin, arguments, context)


def manifest_problems(server_set: ServerSet, pinned: Pins) -> Iterator[str]:
    """Where the manifest does not fit the tools. A misspelt path argument would go unfenced."""
    keys, path = server_set.keys, server_set.manifest.path
    if unknown := server_set.unknown_keys():
        yield f"{path}: {quoted(unknown)} is not a known key, and has no effect. Correct its name."
    faults = _name_faults(server_set, pinned)
    for name, pin in pinned.items():
        if fault := faults.get(name):
            yield (
                f"The tool {quoted([name])} of '{server_set.name}' is left out: a name {fault}. "
                f'In {path}, give it one: "tools": {{"ITS NAME": {{"name": "new_name"}}}}.'
            )
        declared = server_set.rules(name, arguments_of(pin)).path_arguments
        if unknown := [argument for argument in declared if argument not in arguments_of(pin)]:
            yield f"{path}: {quoted([name])} has no argument {quoted(unknown)}. Correct the name."
    if unknown := unknown_path_arguments(server_set, pinned):
        yield f"{path}: no tool has the argument {quoted(unknown)}. Correct pathArguments."
    if unknown := [name for name in keys.only or keys.tools if name not in pinned]:
        yield (
            f"{path} names {quoted(unknown)}, but no such tool has been accepted. "
            f"Use the server's own name for it, or run {server_set.accept_command}."
        )


def unknown_path_arguments(server_set: ServerSet, pinned: Pins) -> list[str]:
    known = {argument for pin in pinned.values() for argument in arguments_of(pin)}
    return [argument for argument in server_set.keys.path_arguments if argument not in known]


def _tool(server_set: ServerSet, name: str, pin: Pin, server: Resource[RunningServer]) -> Tool:
    rules = server_set.rules(name, arguments_of(pin))
    offered = server_set.offered_name(name)
    tool = ServerTool(offered, pin.get("description", ""), rules, name, pin, server)
    tool.clash_fix = f'set a "prefix" in {server_set.manifest.path}'
    return tool


def _resource_for(server_set: ServerSet) -> Resource[RunningServer]:
    """The same resource for as long as the server is the same, so that a reload leaves it be."""

    def open_server(context: Context) -> Iterator[RunningServer]:
        with closing(RunningServer(server_set)) as running:
            yield running

    keys = server_set.keys
    identity = repr((server_set.last_list_file, server_set.address, keys.idle_seconds, keys.only))
    return _resources.setdefault(identity, Resource(open_server))


def _why_held(server_set: ServerSet, tool: str, live: Pins, is_new: bool = False) -> str:
    subject = f"The server '{server_set.name}'"
    if tool not in live:
        return (
            f"{subject} no longer offers {quoted([tool])}. If it should, ask the user to run "
            f"{server_set.accept_command}."
        )
    return (
        f"{subject} has {'added' if is_new else 'changed'} {quoted([tool])}, so it is held back. "
        f"Ask the user to review it with {server_set.accept_command}."
    )


def _held_back(server_set: ServerSet, changes: Changes) -> Iterator[str]:
    if changes:
        kinds = {"added": changes.new, "changed": changes.changed, "removed": changes.removed}
        what = "; ".join(f"{kind} {quoted(names)}" for kind, names in kinds.items() if names)
        yield (
            f"The server '{server_set.name}' has {what}. A new or changed tool is held back "
            f"until you review it with {server_set.accept_command}."
        )


def _details(address: Address, pinned: Pins, live: Pins) -> dict[str, str]:
    if isinstance(address, Program):
        label, place = "Command", shlex.join(address.command)
    else:
        label, place = "Address", address.url
    return {
        label: pins.visible(redact(place)),
        "Held-back change": "\n".join(pins.change_lines(pinned, live)),
    }


def usable(server_set: ServerSet, pinned: Pins) -> Pins:
    """Those that can be offered under their name."""
    faults = _name_faults(server_set, pinned)
    return {name: pin for name, pin in pinned.items() if name not in faults}


def _name_faults(server_set: ServerSet, pinned: Pins) -> dict[str, str]:
    faults, owners = {}, dict[str, str]()
    for name in pinned:
        offered = server_set.offered_name(name)
        try:
            owner = owners.setdefault(check_tool_name(offered).replace("-", "_"), name)
            if owner != name:
                faults[name] = f"must differ from that of {quoted([owner])} by more than - or _"
        except ValueError as error:
            faults[name] = str(error)
    return faults
