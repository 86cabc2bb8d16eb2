"""Serving one client over standard input and output."""

import asyncio
import io
import signal
import threading
from typing import BinaryIO, NoReturn

import anyio
from mcp.server.stdio import stdio_server

from crystal_host.adapter.server import HostServer
from crystal_host.adapter.shutdown import leave
from crystal_host.host import Host


def serve_stdio(server: HostServer, host: Host, wire_in: BinaryIO, wire_out: BinaryIO) -> NoReturn:
    """Serve until the input ends or a signal arrives, then end the process."""

    async def serve() -> None:
        reader = anyio.wrap_file(io.TextIOWrapper(wire_in, "utf-8", "replace"))
        writer = anyio.wrap_file(io.TextIOWrapper(wire_out, "utf-8", newline="\n"))
        watching = asyncio.create_task(server.watch())
        try:
            async with stdio_server(reader, writer) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            watching.cancel()
            leave(host)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(
                getattr(signal, name),
                lambda *_: threading.Thread(target=leave, args=[host]).start(),
            )
    asyncio.run(serve())
    leave(host)
