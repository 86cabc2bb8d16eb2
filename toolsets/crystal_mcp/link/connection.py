"""One start of a server, on a thread and an event loop of its own."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, nullcontext
from http import HTTPStatus
from pathlib import Path

import anyio
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from crystal_host import Deadline, HostError, ToolError
from crystal_mcp.link.session import Mailbox, Mode, OnTools, PendingCall, Questions, ServerSession
from crystal_mcp.link.transports import Diagnostics, Fault, NotRun, open_program, open_url
from crystal_mcp.pins import Json
from crystal_mcp.secrets import Variables
from crystal_mcp.server_set import Address, Program

# The SDK waits 10 seconds for `server/discover`, and then for ever for `initialize`.
DISCOVER_SECONDS = 20
START_SECONDS = 120
REVIVE_SECONDS = 5
STOP_SECONDS = 5
POLL_SECONDS = 0.2

THREAD_NAME = "crystal-mcp"
MAY_HAVE_RUN = "The call may have run, so it was not sent again."

# These log what a server sent, which may hold a secret. Our own errors say what went wrong.
for _logger in ("client", "mcp.client.streamable_http", "mcp.shared.jsonrpc_dispatcher", "httpx2"):
    logging.getLogger(_logger).addFilter(lambda record: record.threadName != THREAD_NAME)


class ServerConnection:
    """Starts at once. It ends when stopped, idle or broken, and is never started again."""

    def __init__(
        self,
        name: str,
        address: Address,
        workspace: Path,
        idle_seconds: float,
        on_tools: OnTools,
        mode: Mode = "auto",
    ) -> None:
        self._name = name
        self._workspace = workspace
        self._idle_seconds = idle_seconds
        self._on_tools = on_tools
        self.mode = mode
        self.variables = Variables(name, address)
        self._diagnostics = Diagnostics(name, self.variables)

        self._lock = threading.Lock()
        self.users = 0
        self.last_used = time.monotonic()
        self.retired = False
        """It takes no new calls, and ends after those that it has."""

        self._may_be_hung = False
        self._started: Future[ServerSession] = Future()
        self._stopping = asyncio.Event()
        self._calls: dict[asyncio.Task[Json], PendingCall] = {}
        self._turn = asyncio.Lock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def reserve(self) -> bool:
        """Keep the connection from ending as idle, until `release`."""
        with self._lock:
            if not self.retired:
                self.users += 1
            return not self.retired

    def release(self) -> None:
        with self._lock:
            self.users -= 1
            # Some servers say 400 for a session that they have forgotten. Let that one go idle.
            if self._diagnostics.http_status != HTTPStatus.BAD_REQUEST:
                self.last_used = time.monotonic()

    def wait_until_started(self, deadline: Deadline) -> ServerSession:
        if not (self._started.done() or Mailbox().wait(self._started, deadline)):
            explained = self._diagnostics.explain("has not finished starting", "Nothing was run.")
            raise ToolError(f"{deadline.reason()} {explained}")
        return self._started.result()

    def call(self, call: PendingCall) -> Json:
        deadline = call.context.deadline
        session = self.wait_until_started(deadline)
        with self._lock:
            if self.retired:
                raise self._not_run()
            outcome = asyncio.run_coroutine_threadsafe(self._call(session, call), self._loop)
        try:
            if call.mailbox.wait(outcome, deadline):
                if outcome.cancelled():
                    raise ToolError(self._diagnostics.explain("was stopped", MAY_HAVE_RUN))
                return outcome.result()
        finally:
            outcome.cancel()  # The SDK tells the server of a call that is still running.
        self._may_be_hung = not call.context.caller.cancelled.is_set()
        advice = "It was told to stop, but may still complete." if call.sent else "Nothing was run."
        raise ToolError(
            f"{deadline.reason()} {self._diagnostics.explain('did not answer', advice)}"
        )

    def stop(self) -> None:
        with self._lock:
            self.retired = True
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self._stopping.set)

    def join(self) -> None:
        self._thread.join(STOP_SECONDS)

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    async def _call(self, session: ServerSession, call: PendingCall) -> Json:
        task = asyncio.current_task()
        assert task
        self._calls[task] = call
        try:
            async with self._alone(call) if session.needs_turns(call) else nullcontext():
                await self._prepare(session, call.context.deadline)
                call.check()
                call.context.deadline.check()
                return await session.call(call)
        except HostError:
            raise
        except SessionNotFoundError:
            raise self._not_run() from None
        except ConnectionClosedError as error:
            # An HTTP session outlives a socket. But a call that had to run alone may yet ask a
            # question, which would be taken for the next call's.
            is_http = not isinstance(self.variables.address, Program)
            if not is_http or self._diagnostics.fault or session.needs_turns(call):
                self.retired = True
            fault = self._diagnostics.fault_of(error)
            if not call.sent:
                raise NotRun(self._diagnostics.explain(fault, "Nothing was run.")) from None
            raise ToolError(self._diagnostics.explain(fault, MAY_HAVE_RUN)) from None
        except Exception as error:
            raise ToolError(self._diagnostics.explain(self._diagnostics.fault_of(error))) from None
        finally:
            del self._calls[task]

    @asynccontextmanager
    async def _alone(self, call: PendingCall) -> AsyncIterator[None]:
        async with self._turn:
            try:
                yield
            except asyncio.CancelledError:
                # A late question from this call would be taken for the next call's.
                if call.sent:
                    self.retired = True
                raise

    async def _prepare(self, session: ServerSession, deadline: Deadline) -> None:
        if self.retired or session.is_broken():
            raise self._not_run()
        # After a timeout, listing the tools shows whether the server still answers at all.
        busy = any(call.sent and not task.cancelling() for task, call in self._calls.items())
        in_doubt = self._may_be_hung and not busy
        if in_doubt:
            session.tools.stale = True
        # The verdict must come before the call's own timeout, however short that is.
        patience = min(REVIVE_SECONDS, deadline.remaining() / 2) if in_doubt else None
        with anyio.move_on_after(patience) as waited:
            await session.tools.refresh(session.client.session)
        if waited.cancelled_caught:
            raise self._not_run()
        if in_doubt:
            self._may_be_hung = False

    def _not_run(self) -> NotRun:
        self.retired = True
        fault = self._diagnostics.fault or "dropped the connection"
        return NotRun(self._diagnostics.explain(fault, "Nothing was run."))

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            fault = "was stopped"
            try:
                runner.run(self._live())
            except Exception as error:
                fault = self._diagnostics.fault_of(error)
            with self._lock:
                self.retired = True
            if not self._started.done():
                self._started.set_exception(ToolError(self._diagnostics.explain(fault)))

    async def _live(self) -> None:
        try:
            await self._serve()
        except Exception:
            if self._started.done() or self._stopping.is_set():
                raise
            # Some old servers crash or hang at `server/discover`, and one that did may have been
            # upgraded since. No call has been sent yet.
            self.mode = "legacy" if self.mode == "auto" else "auto"
            self._diagnostics = Diagnostics(self._name, self.variables)
            await self._serve()

    async def _serve(self) -> None:
        address = self.variables.address
        if isinstance(address, Program):
            opening = open_program(address, self._workspace, self._diagnostics)
        else:
            opening = open_url(address, self._diagnostics)
        # The transport is outside what is cancelled, so that it can say goodbye.
        async with opening as transport, anyio.create_task_group() as tasks:
            questions = Questions(address, self._workspace)
            session = ServerSession(transport, self.mode, questions, self._on_tools)
            tasks.start_soon(self._hold, session)
            await self._until_unneeded(session)
            with anyio.move_on_after(POLL_SECONDS):
                while self._calls:  # Calls that were just cancelled are telling the server.
                    await anyio.sleep(0.01)
            tasks.cancel_scope.cancel()

    async def _hold(self, session: ServerSession) -> None:
        """Start the session, and then follow its tools until this task is cancelled."""
        seconds = DISCOVER_SECONDS if self.mode == "auto" else START_SECONDS
        with anyio.move_on_after(seconds) as starting:
            async with session.client as client, anyio.create_task_group() as tasks:
                seconds = START_SECONDS
                starting.deadline = anyio.current_time() + seconds
                tasks.start_soon(session.tools.subscribe, client.session)
                await session.list_first()
                starting.deadline = math.inf
                self._started.set_result(session)
                await session.tools.follow(client.session)
        raise Fault(f"did not start within {seconds} seconds")

    async def _until_unneeded(self, session: ServerSession) -> None:
        while not self._stopping.is_set():
            with anyio.move_on_after(POLL_SECONDS):
                await self._stopping.wait()
            with self._lock:
                idle = time.monotonic() - self.last_used >= self._idle_seconds
                broken = self._started.done() and session.is_broken()
                if not self.users and (idle or broken or self.retired):
                    self.retired = True
                    return
