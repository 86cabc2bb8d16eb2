"""Talking to another MCP server. This loads the SDK, so import it only to start one.

A pool holds a `connection` for each caller. That is one start of the server: it opens one of the
`transports`, and holds a `session` over it.
"""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path

from crystal_host import Context, Deadline, Result, ToolError
from crystal_mcp.link.connection import ServerConnection
from crystal_mcp.link.session import Mode, OnTools, PendingCall
from crystal_mcp.link.transports import NotRun
from crystal_mcp.pins import Json
from crystal_mcp.server_set import Address

MAX_CONNECTIONS = 16
POLL_SECONDS = 0.05


def list_tools(
    name: str, address: Address, deadline: Deadline, workspace: Path | None = None
) -> list[Json]:
    """Start the server, read all its tools, and stop it."""
    lists: list[list[Json]] = []
    connection = ServerConnection(name, address, workspace or Path.cwd(), math.inf, lists.append)
    try:
        connection.wait_until_started(deadline)
        return lists[-1]
    finally:
        connection.stop()
        connection.join()


class ConnectionPool:
    """A server as its tools see it: started when called, and once for each remote caller."""

    def __init__(self, name: str, address: Address, idle_seconds: float, on_tools: OnTools) -> None:
        self._name = name
        self.address = address
        self._idle_seconds = idle_seconds
        self._on_tools = on_tools
        self._lock = threading.Lock()
        self._by_caller: dict[tuple[str, str] | None, ServerConnection] = {}
        self._ending: list[ServerConnection] = []
        self._mode: Mode = "auto"
        self._closed = False

    def call(
        self, tool: str, arguments: Json, context: Context, check: Callable[[], None]
    ) -> Result:
        """Call a tool. `check` runs just before the call is sent, and raises to prevent that."""
        try:
            return self._call_once(PendingCall(tool, arguments, context, check))
        except NotRun:
            return self._call_once(PendingCall(tool, arguments, context, check))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            connections = [*self._by_caller.values(), *self._ending]
        for connection in connections:
            connection.stop()
        for connection in connections:
            connection.join()

    def _call_once(self, call: PendingCall) -> Result:
        context = call.context
        while not (connection := self._reserve(context)):
            if not context.deadline.remaining():
                raise ToolError(
                    f"{context.deadline.reason()} MCP server '{self._name}' is busy with "
                    f"{MAX_CONNECTIONS} other callers. Nothing was run; try again."
                )
            time.sleep(POLL_SECONDS)
        try:
            reply = connection.call(call)
        finally:
            connection.release()
        self._mode = connection.mode
        return _as_result(reply, connection.variables.hide)

    def _reserve(self, context: Context) -> ServerConnection | None:
        """The caller's connection, or None while there is no room for one.

        Remote callers share none: a server may keep state for its client, and in the handshake
        era its questions do not say which call they belong to.
        """
        remote = context.caller.remote
        caller = (remote.token, context.session_id) if remote else None
        with self._lock:
            if self._closed:
                raise ToolError(f"MCP server '{self._name}' was stopped. Try the call again.")
            if (connection := self._by_caller.get(caller)) and connection.reserve():
                return connection
            if not self._make_room():
                return None
            connection = self._by_caller[caller] = ServerConnection(
                self._name,
                self.address,
                context.workspace,
                self._idle_seconds,
                self._on_tools,
                self._mode,
            )
            # One that has failed already is still returned, to report why.
            connection.users += 1
            return connection

    def _make_room(self) -> bool:
        """Forget retired connections. At the limit, stop the one that has been idle longest."""
        live = self._by_caller
        self._ending = [connection for connection in self._ending if not connection.has_ended]
        self._ending += [live.pop(caller) for caller in list(live) if live[caller].retired]
        if len(self._ending) >= MAX_CONNECTIONS:
            return False
        if len(live) >= MAX_CONNECTIONS:
            if not (idle := [caller for caller in live if not live[caller].users]):
                return False
            oldest = live.pop(min(idle, key=lambda caller: live[caller].last_used))
            oldest.stop()
            self._ending.append(oldest)
        return True


def _as_result(reply: Json, hide_secrets: Callable[[str], str]) -> Result:
    blocks: list[Json] = reply.get("content") or []
    texts = [block for block in blocks if block.get("type") == "text"]
    failed = bool(reply.get("isError"))
    if failed:
        for block in texts:
            block["text"] = hide_secrets(block["text"])
    text = "\n".join(block["text"] for block in texts)
    return Result(text, is_error=failed, data=reply.get("structuredContent"), content=blocks)
