"""Accepting HTTP connections, so that silent ones cannot crowd out a real client.

uvicorn's own loop accepts until the process has no descriptors left, and waits for ever for a
request's headers.
"""

import asyncio
import logging
import socket
import sys
import time
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_CONNECTIONS = 10_000
# Left for the vault's files, the index and the programs that tools run.
SPARE_DESCRIPTORS = 128
HEADER_SECONDS = 10
WARNING_SECONDS = 60

log = logging.getLogger(__name__)


class Connection(H11Protocol):
    """Closes itself unless a request's headers arrive in time."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_headers()

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._await_headers()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def is_in_use(self) -> bool:
        """Whether a request with a valid token is being answered. The gate sets `auth`."""
        if not (self.cycle and "auth" in self.cycle.scope):
            return False
        return not self.cycle.response_complete or self.transport.get_write_buffer_size() > 0

    def close_if_unused(self) -> None:
        if not self.is_in_use():
            self.transport.abort()

    def _await_headers(self) -> None:
        self.idle_since = time.monotonic()
        self._header_timer = self.loop.call_later(HEADER_SECONDS, self.close_if_unused)


class Acceptor:
    def __init__(self, listener: socket.socket, web: uvicorn.Server) -> None:
        self._listener, self._web = listener, web
        self._limit = _connection_limit()
        self._quiet_until = 0.0

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        while not self._web.started:
            await asyncio.sleep(0.01)
        while True:
            try:
                accepted, _ = await loop.sock_accept(self._listener)
                await self._make_room()
                await loop.connect_accepted_socket(self._connection, accepted)
            except ConnectionError:
                continue
            except OSError as error:
                self._warn(f"Could not accept a connection: {error.strerror or error}.")
                await asyncio.sleep(0.1)

    def _connection(self) -> Connection:
        return Connection(self._web.config, self._web.server_state, self._web.lifespan.state)

    async def _make_room(self) -> None:
        """At the limit, close the connection that has been unused longest, or wait for one."""
        connections = self._web.server_state.connections
        while len(connections) >= self._limit:
            self._warn(
                f"{self._limit} connections are open, which is the limit. Unused ones are closed "
                "to make room. To allow more, raise the limit on open files (`ulimit -n`)."
            )
            unused = [c for c in connections if isinstance(c, Connection) and not c.is_in_use()]
            if unused:
                min(unused, key=lambda connection: connection.idle_since).close_if_unused()
            await asyncio.sleep(0 if unused else 0.05)

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + WARNING_SECONDS
            log.warning("%s", message)


def _connection_limit() -> int:
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(MAX_CONNECTIONS, max(descriptors // 2, descriptors - SPARE_DESCRIPTORS))
