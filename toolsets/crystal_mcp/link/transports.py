"""Messages to and from a server, over Streamable HTTP or pipes, and what explains a failure.

The SDK's HTTP transport follows no redirect to another origin. It resumes a broken stream with a
GET, and never posts a call twice. Only a 404 ends a session, and raises SessionNotFoundError.

The SDK's stdio transport will not do: it keeps a line of any length, logs the lines that it cannot
parse, and leaves the children of a server that exits by itself.
"""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import httpx2
import psutil
from anyio.abc import ObjectReceiveStream, ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import MCPError
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.os.win32.utilities import create_windows_process, get_windows_executable_command
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, JSONRPCMessage, jsonrpc_message_adapter
from pydantic import ValidationError

from crystal_host import ToolError, describe, process_tree, redact
from crystal_mcp.secrets import Variables
from crystal_mcp.server_set import Program, Url

MAX_MESSAGE_BYTES = 32 * 2**20
TOO_LONG = f"sent a message of more than {MAX_MESSAGE_BYTES // 2**20} MiB"

KEPT_BYTES = 65536
SHOWN_CHARS = 1500

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")

CONNECT_SECONDS = 10
GOODBYE_SECONDS = 1
GRACE_SECONDS = 0.5
POLL_SECONDS = 0.2
# Shorter than servers keep a socket, so that no call is sent on one that is just being closed.
KEEP_ALIVE_SECONDS = 1.5

# `read` returns when our end of the pipe closes, which even SIGKILL brings about.
_GUARD = 'read _; sleep 0.3; kill -s TERM -- "-$1" && sleep 1 && kill -s KILL -- "-$1"'
_CLOSED = (anyio.EndOfStream, anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)


class NotRun(ToolError):
    """The server is known not to have run the call, so a new connection may try it."""


class Fault(Exception):
    """What a server did wrong, worded to follow its name: "exited with status 1"."""


class Tail:
    """The end of a stream that may be endless."""

    def __init__(self) -> None:
        self._kept = b""

    def add(self, chunk: bytes) -> None:
        self._kept = (self._kept + chunk[-KEPT_BYTES:])[-KEPT_BYTES:]

    def shown(self, variables: Variables) -> str:
        text = self._kept.decode(errors="replace")
        # Secrets are hidden before the cut, because half of one would not be recognised.
        text = variables.hide(_TERMINAL_CODES.sub("", text))
        if len(self._kept) == KEPT_BYTES:
            text = text[variables.longest :]
        return redact(text)[-SHOWN_CHARS:].strip()


class Diagnostics:
    """What one start of a server has left to explain a failure with. It shows no secret."""

    def __init__(self, name: str, variables: Variables) -> None:
        self._name = name
        self._variables = variables
        self.stderr = Tail()
        self.stray_output = Tail()
        self.fault: str | None = None
        """Set by a transport, which knows more than the SDK's "connection closed"."""

        self.http_status: int | None = None
        """Of the last POST, if it was refused."""

    def explain(self, fault: str, advice: str = "") -> str:
        sentence = f"MCP server '{self._name}' {fault}"
        parts = [f"{self._variables.hide(sentence)[:KEPT_BYTES].rstrip('.')}. {advice}".strip()]
        if self.http_status:
            is_denied = self.http_status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            hint = " Check its headers and their variables." if is_denied else ""
            parts.append(f"The HTTP status was {self.http_status}.{hint}")
        address = self._variables.address
        if isinstance(address, Program) and address.avoids_workspace:
            parts.append(
                f"It starts in {address.cwd}, because the workspace is not trusted. If it must "
                "start there, the user can run `crystal-host trust`."
            )
        if stray := self.stray_output.shown(self._variables):
            parts.append(f"It printed this, which is not MCP, on its standard output:\n{stray}")
        if stderr := self.stderr.shown(self._variables):
            parts.append(f"The end of its standard error:\n{stderr}")
        return "\n".join(parts)

    def fault_of(self, error: BaseException) -> str:
        """The error, worded to follow the server's name."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        match error:
            case Fault():
                return str(error)
            case ConnectionClosedError():
                cause = describe(error.__cause__) if error.__cause__ else error.message
                return self.fault or f"could not be reached or hung up ({cause})"
            case MCPError():
                detail = "" if error.error.data is None else f" ({error.error.data})"
                return f"answered with error {error.code}: {error.message}{detail}"
            case ValidationError():
                return f"sent something that is not valid MCP ({first_mistake(error)})"
        return f"failed: {describe(error)}"


def first_mistake(error: ValidationError) -> str:
    """Pydantic's own message quotes part of the input, perhaps part of a secret."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


class Transport(NamedTuple):
    streams: tuple[Any, Any]
    """Incoming and outgoing. The SDK does not export their types."""

    is_broken: Callable[[], bool] = lambda: False
    """Whether no new call should be sent."""


@asynccontextmanager
async def open_url(address: Url, diagnostics: Diagnostics) -> AsyncIterator[Transport]:
    headers = {name: value.strip() for name, value in address.headers.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\t -~]*", value):
            raise Fault(f"cannot be sent the header {name}: its value must be one line of ASCII")

    async def inspect(response: httpx2.Response) -> None:
        if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _BoundedBody(response.stream, diagnostics)
        if response.request.method == "POST":
            diagnostics.http_status = response.status_code if response.is_error else None

    client = httpx2.AsyncClient(
        # A compressed body could grow past the limit after it has been counted.
        headers={"Accept-Encoding": "identity", **headers},
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS),
        event_hooks={"response": [inspect]},
    )
    transport = streamable_http_client(
        address.url,
        http_client=client,
        max_sse_event_size=MAX_MESSAGE_BYTES,
        keep_open_on_network_error=True,
    )
    with anyio.CancelScope() as goodbye:
        async with client, transport as streams:
            try:
                yield Transport(streams)
            finally:
                goodbye.deadline = anyio.current_time() + GOODBYE_SECONDS


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, diagnostics: Diagnostics) -> None:
        self._body = body
        self._diagnostics = diagnostics

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                self._diagnostics.fault = TOO_LONG
                raise httpx2.ReadError(TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


@asynccontextmanager
async def open_program(
    program: Program, workspace: Path, diagnostics: Diagnostics
) -> AsyncIterator[Transport]:
    async with _running(program, workspace) as process, anyio.create_task_group() as tasks:
        pipes = _Pipes(process, diagnostics)
        tasks.start_soon(pipes.keep_stderr)
        tasks.start_soon(pipes.end_at_exit)
        yield Transport((pipes, pipes), pipes.is_broken)
        tasks.cancel_scope.cancel()


class _Pipes(ObjectReceiveStream[SessionMessage], ObjectSendStream[SessionMessage]):
    def __init__(self, process: Process, diagnostics: Diagnostics) -> None:
        assert process.stdout
        self._process = process
        self._diagnostics = diagnostics
        self._lines = BufferedByteReceiveStream(process.stdout)
        self._stderr_ended = anyio.Event()

    async def send(self, item: SessionMessage) -> None:
        assert self._process.stdin
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        # `receive` reports a server that has gone, with its status and its last words.
        with suppress(*_CLOSED):
            await self._process.stdin.send(line.encode())

    async def receive(self) -> SessionMessage:
        while True:
            # Reading a buffered line never yields, so let the handlers of earlier lines run first.
            await anyio.sleep(0)
            line = await self._next_line()
            if message := _parse(line):
                return SessionMessage(message)
            self._diagnostics.stray_output.add(line + b"\n")

    async def aclose(self) -> None:
        """The pipes are closed when the process is stopped."""

    def is_broken(self) -> bool:
        # The return code is set a moment after the process has gone.
        has_gone = self._process.returncode is not None or not psutil.pid_exists(self._process.pid)
        return has_gone or self._diagnostics.fault is not None

    async def keep_stderr(self) -> None:
        assert self._process.stderr
        with suppress(*_CLOSED):
            while True:
                self._diagnostics.stderr.add(await self._process.stderr.receive())
                await anyio.sleep(0.005)  # A flood must not take the processor.
        self._stderr_ended.set()

    async def end_at_exit(self) -> None:
        """A child that holds the pipe open would hide the server's exit."""
        while self._process.returncode is None:
            await anyio.sleep(POLL_SECONDS)
        await anyio.sleep(GRACE_SECONDS)
        await self._lines.aclose()

    async def _next_line(self) -> bytes:
        try:
            return await self._lines.receive_until(b"\n", MAX_MESSAGE_BYTES)
        except anyio.DelimiterNotFound:
            self._diagnostics.fault = TOO_LONG
        except (anyio.IncompleteRead, *_CLOSED):
            self._diagnostics.stray_output.add(self._lines.buffer)
            exited = await _has_exited(self._process, GRACE_SECONDS)
            with anyio.move_on_after(POLL_SECONDS):
                await self._stderr_ended.wait()
            status = self._process.returncode
            self._diagnostics.fault = (
                f"exited with status {status}" if exited else "closed its output"
            )
        raise anyio.EndOfStream


def _parse(line: bytes) -> JSONRPCMessage | None:
    """The line's message. A byte order mark or a banner without a line end may precede it."""
    try:
        data = json.loads(line[line.index(b"{") :].decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    try:
        return jsonrpc_message_adapter.validate_python(data, by_name=False)
    except ValueError:
        if "jsonrpc" not in data or "method" in data or type(data.get("id")) is not int:
            return None
        error = ErrorData(code=PARSE_ERROR, message="The answer is not valid JSON-RPC.")
        return JSONRPCError(jsonrpc="2.0", id=data["id"], error=error)


@asynccontextmanager
async def _running(program: Program, workspace: Path) -> AsyncIterator[Process]:
    """The server's process, which ends with its children however we end."""
    try:
        # A cancellation in here would lose the process.
        with anyio.CancelScope(shield=True):
            process = await _launch(program, program.cwd or workspace)
    except (OSError, ValueError) as error:
        raise Fault(f"could not be started: {describe(error)}. Check its command") from None
    with process_tree(process.pid) as kill, ExitStack() as stack:
        try:
            stack.enter_context(_guarded(process.pid))
            yield process
        finally:
            with anyio.CancelScope(shield=True):
                await _stop(process, kill)


async def _launch(program: Program, cwd: Path) -> Process:
    command, env = program.command, {**get_default_environment(), **program.env}
    if sys.platform == "win32":
        # The SDK finds `npx.cmd`, and puts the process in a job that ends when we do.
        executable = get_windows_executable_command(command[0])
        return await create_windows_process(
            executable, list(command[1:]), env, subprocess.PIPE, cwd
        )
    return await anyio.open_process(command, env=env, cwd=cwd, start_new_session=True)


async def _stop(process: Process, kill: Callable[[], None]) -> None:
    """Close its input, then ask, then insist."""
    children: list[psutil.Process] = []
    if process.returncode is None:
        # Once it has gone, the children that left its process group cannot be found.
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
    assert process.stdin
    with anyio.move_on_after(GRACE_SECONDS), suppress(OSError, anyio.BrokenResourceError):
        await process.stdin.aclose()
    await _has_exited(process, GRACE_SECONDS)
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGTERM)
            await _has_exited(process, GRACE_SECONDS)
    kill()
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    with anyio.move_on_after(GRACE_SECONDS), suppress(OSError):
        await process.aclose()


async def _has_exited(process: Process, within: float) -> bool:
    """`Process.wait` will not do: it also waits for the children that hold the pipes."""
    with anyio.move_on_after(within):
        while process.returncode is None:
            await anyio.sleep(0.005)
    return process.returncode is not None


@contextmanager
def _guarded(pid: int) -> Iterator[None]:
    """Have the process and its children ended if we die inside this block (POSIX only)."""
    if sys.platform == "win32":
        yield
        return
    guard = subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "crystal-host-guard", str(pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        start_new_session=True,
    )
    with guard:
        try:
            yield
        finally:
            guard.kill()
