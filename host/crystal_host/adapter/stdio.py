"""Serving one client over standard input and output."""

import asyncio
import json
import re
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

import mcp_types as types
from mcp.server.stdio import stdio_server

from crystal_host.adapter.server import HostServer
from crystal_host.adapter.shutdown import leave
from crystal_host.host import Host

MAX_LINE_BYTES = 32 * 1024 * 1024
LINGER_SECONDS = 1

_REQUEST_ID = re.compile(rb'"id" ?: ?([1-9]\d{0,17}|0|"[\w.:-]{1,100}") ?[,}]')


class _Wire:
    """The two pipes. The SDK's own file wrapper would cost three thread switches for each call."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO, ended: Callable[[], None]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._ended = ended

    async def __aiter__(self) -> AsyncIterator[str]:
        loop = asyncio.get_running_loop()
        lines: asyncio.Queue[bytes] = asyncio.Queue()

        def read() -> None:
            # It never stops reading, so a client that writes without reading cannot deadlock us.
            with suppress(OSError):
                while line := self._incoming.readline(MAX_LINE_BYTES):
                    if len(line) < MAX_LINE_BYTES or line.endswith(b"\n"):
                        loop.call_soon_threadsafe(lines.put_nowait, line)
                    else:
                        self._refuse(line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")
            self._ended()

        threading.Thread(target=read, name="crystal-stdin", daemon=True).start()
        while line := await lines.get():
            yield line.decode("utf-8-sig", "replace")

    async def write(self, text: str) -> None:
        self._outgoing.write(text.encode())

    async def flush(self) -> None:
        self._outgoing.flush()

    def _refuse(self, start: bytes) -> None:
        """Skip the rest of an oversized line, and answer it if its id is at either end."""
        end = start
        while not end.endswith(b"\n") and (more := self._incoming.readline(MAX_LINE_BYTES)):
            end = end[-200:] + more
        found = _REQUEST_ID.search(start[:100]) or _REQUEST_ID.search(end[-200:])
        message = f"The request exceeds {MAX_LINE_BYTES >> 20} MiB. Send less at once."
        error = {"code": types.INVALID_REQUEST, "message": message}
        reply = {"jsonrpc": "2.0", "id": found and json.loads(found[1]), "error": error}
        self._outgoing.write(json.dumps(reply).encode() + b"\n")
        self._outgoing.flush()


def serve_stdio(server: HostServer, host: Host, wire_in: BinaryIO, wire_out: BinaryIO) -> NoReturn:
    """Serve until the input ends or a signal arrives, then end the process."""

    def leave_after(seconds: float) -> None:
        threading.Timer(seconds, leave, [host]).start()

    async def serve() -> None:
        # The SDK winds down by itself, unless the client has also stopped reading.
        wire: Any = _Wire(wire_in, wire_out, ended=lambda: leave_after(LINGER_SECONDS))
        watching = asyncio.create_task(server.watch())
        try:
            async with stdio_server(wire, wire) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            watching.cancel()
            leave(host)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: leave_after(0))
    asyncio.run(serve())
    leave(host)
