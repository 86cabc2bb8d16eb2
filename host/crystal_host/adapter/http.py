"""Serving many clients over Streamable HTTP."""

import asyncio
import socket
import time
from collections.abc import Callable, Collection
from types import FrameType
from typing import NoReturn

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette

from crystal_host.adapter.connections import Acceptor
from crystal_host.adapter.gate import LOOPBACK, Gate
from crystal_host.adapter.parse_errors import with_matchable_errors
from crystal_host.adapter.remote import RemoteServer
from crystal_host.adapter.replicas import on_any_replica
from crystal_host.adapter.shutdown import leave
from crystal_host.errors import HostError
from crystal_host.home.tokens import TokenFile
from crystal_host.host import Host

MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_SESSIONS = 10_000
DRAIN_SECONDS = 30


def serve_http(
    server: RemoteServer,
    host: Host,
    address: tuple[str, int],
    host_names: Collection[str],
    announce: Callable[[str], None],
) -> NoReturn:
    """Serve until a signal arrives, finish the calls in flight, then end the process."""
    tokens = host.tokens().store
    # Servers that share their tokens through a plugin are replicas. Its store is not asked here,
    # since a replica must be able to start while that is down.
    is_replica = not isinstance(tokens, TokenFile)
    if not (is_replica or tokens.all()):
        raise HostError("HTTP always needs a token. Make one with `crystal-host token new NAME`.")
    sdk = _sdk_app(server)
    app = on_any_replica(sdk, _sdk_app(server, stateless=True)) if is_replica else sdk
    name = address[0]
    named = [] if name in (*LOOPBACK, "0.0.0.0", "::") else [name]
    gate = Gate(with_matchable_errors(app), host, [*named, *host_names])
    listener = _listen(address)
    shown = f"[{name}]" if ":" in name else name
    announce(f"Serving MCP at http://{shown}:{listener.getsockname()[1]}/mcp")

    class Draining(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            # uvicorn's own handler cuts every event stream, and a call's reply is one.
            self.force_exit = gate.draining
            # Requests still pass the gate, since a call in flight may be waiting for an answer.
            gate.draining = server.calls.draining = True

    async def serve() -> None:
        web = Draining(uvicorn.Config(gate, log_config=None, access_log=False, ws="none"))
        # uvicorn gets no socket of its own: the acceptor hands it each connection.
        serving = asyncio.create_task(web.serve([]))
        acceptor = Acceptor(listener, web)
        watching = asyncio.gather(server.watch(), gate.cut_off_lapsed(), acceptor.run())
        while not (gate.draining or serving.done()):
            await asyncio.sleep(0.1)
        give_up = time.monotonic() + DRAIN_SECONDS
        while not web.force_exit and time.monotonic() < give_up:
            if not (gate.in_flight or server.calls.running):
                break
            await asyncio.sleep(0.05)
        # The last replies are still on their way to the socket.
        await asyncio.sleep(0.1)
        watching.cancel()
        leave(host, 0 if gate.draining else 1)

    asyncio.run(serve())
    leave(host, 1)


def _sdk_app(server: RemoteServer, stateless: bool = False) -> Starlette:
    return server.streamable_http_app(
        stateless_http=stateless,
        max_request_body_size=MAX_BODY_BYTES,
        max_sessions=MAX_SESSIONS,
        # The gate makes both checks, for every bind address and before the token's.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )


def _listen(address: tuple[str, int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, TypeError) as error:
        # A name that cannot be encoded gives the TypeError.
        reason = getattr(error, "strerror", None) or error
        raise HostError(
            f"Could not listen on {address[0]} port {address[1]}: {reason}. "
            "Choose another address with --http."
        ) from None
    # Connections inherit this. Without it a small reply can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
