"""A conversation with a server: its list of tools, our calls, and its questions to our client."""

import asyncio
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Literal

import anyio
import mcp_types as types
from mcp import Client, ClientSession, MCPError
from mcp.client.subscriptions import listen
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import validate_server_result
from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError

from crystal_host import Context, Deadline, HostError, ToolError, one_line
from crystal_mcp.link.transports import Fault, Transport, first_mistake
from crystal_mcp.pins import FAULT, Json
from crystal_mcp.server_set import Address, Program

MAX_ROUNDS = 100
MAX_OPEN_QUESTIONS = 32
MAX_WAITING_REPORTS = 100
SUBSCRIBE_SECONDS = 2
ROOTS_SECONDS = 0.1
ROUND_SECONDS = 0.1
POLL_SECONDS = 0.05
MAX_PAGES = 200
MAX_TOOLS = 10_000
PAUSE_SECONDS = 0.2
RELISTEN_SECONDS = 5

OnTools = Callable[[list[Json]], None]
"""Is given the live list after each start and change, before any call is sent."""

ELICIT, SAMPLE, ROOTS = "elicitation/create", "sampling/createMessage", "roots/list"

Mode = Literal["auto", "legacy"]
"""How the SDK agrees on a protocol: by trying `server/discover` first, or only `initialize`."""


class Mailbox:
    """Work for a waiting thread. What blocks on a client must not block a connection's loop."""

    def __init__(self) -> None:
        self.work: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def wait(self, outcome: Future[Any], deadline: Deadline) -> bool:
        """Do the work that arrives until the outcome is there. False if the deadline came first."""
        outcome.add_done_callback(lambda _: self.work.put(None))
        while deadline.remaining():
            with suppress(Empty):
                if (work := self.work.get(timeout=POLL_SECONDS)) is None:
                    return True
                work()
        return outcome.done()


@dataclass(eq=False)
class PendingCall:
    """One call. Its own thread passes on what the server says meanwhile."""

    tool: str
    arguments: Json
    context: Context
    check: Callable[[], None]
    mailbox: Mailbox = field(default_factory=Mailbox)
    sent: bool = False

    async def report(self, progress: float, total: float | None, message: str | None) -> None:
        if self.mailbox.work.qsize() < MAX_WAITING_REPORTS:
            self.mailbox.work.put(partial(self.context.progress, progress, total, message))

    def ask(self, method: str, params: Json) -> asyncio.Future[Json]:
        """Put a request of the server's to this call's client."""
        answer: Future[Json] = Future()

        def ask_client() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(self.context.ask_client(method, params))
                except Exception as error:
                    answer.set_exception(error)

        self.mailbox.work.put(ask_client)
        return asyncio.wrap_future(answer)


class Questions:
    """A server's requests for elicitation, sampling and roots.

    All the calls on one connection are one caller's, so any of them may carry a question.
    """

    def __init__(self, address: Address, workspace: Path) -> None:
        self._workspace = workspace
        self._folders = _named_folders(address, workspace)
        self._open: dict[PendingCall, set[asyncio.Future[Json]]] = {}
        self.gave_roots = False

    @contextmanager
    def during(self, call: PendingCall) -> Iterator[None]:
        self._open[call] = set()
        try:
            yield
        finally:
            for question in self._open.pop(call):
                question.cancel()

    async def answer(self, method: str, params: Json, call: PendingCall | None = None) -> Json:
        if method not in (ELICIT, SAMPLE, ROOTS):
            raise ToolError(f"A server cannot ask a client for {method[:100]!r}.")
        if method != ROOTS:
            return await self._ask(method, params, call)
        self.gave_roots = True
        if not self._folders:
            with suppress(HostError):
                if (given := await self._ask(method, params, call)).get("roots"):
                    return given
        folders = self._folders or [self._workspace]
        return {"roots": [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]}

    def callbacks(self) -> Json:
        """For the SDK's client, which declares a capability for each.

        They are the same for every client, because a server's tools may depend on them.
        """

        def callback(method: str, answer_type: Any) -> Any:
            async def respond(context: object, params: BaseModel | None = None) -> Any:
                try:
                    answer = await self.answer(method, as_json(params) if params else {})
                except HostError as error:
                    return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))
                return TypeAdapter(answer_type).validate_python(answer)

            return respond

        sampled = types.CreateMessageResult | types.CreateMessageResultWithTools
        return {
            "elicitation_callback": callback(ELICIT, types.ElicitResult),
            "sampling_callback": callback(SAMPLE, sampled),
            "list_roots_callback": callback(ROOTS, types.ListRootsResult),
        }

    async def _ask(self, method: str, params: Json, call: PendingCall | None) -> Json:
        # If the call ends before it can ask the client, another open call asks instead.
        while self._open:
            carrier = call if call and call in self._open else self._least_busy()
            questions = self._open[carrier]
            if len(questions) >= MAX_OPEN_QUESTIONS:
                raise ToolError("Too many questions are waiting for an answer.")
            question = carrier.ask(method, params)
            questions.add(question)
            try:
                await asyncio.wait([question])
            finally:
                questions.discard(question)
                question.cancel()
            if not question.cancelled():
                return question.result()
        raise ToolError("There is no client to ask outside a tool call.")

    def _least_busy(self) -> PendingCall:
        return min(reversed(self._open), key=lambda call: len(self._open[call]))


class ToolList:
    def __init__(self, on_tools: OnTools) -> None:
        self._on_tools = on_tools
        self._reading = anyio.Lock(fast_acquire=True)
        self._changed = anyio.Event()
        self._malformed: dict[str, Json] = {}
        self.stale = True
        self.listening = anyio.Event()

    async def set_aside_malformed(self, request: Any, send: Any) -> Json:
        """Middleware for the SDK, which would refuse a whole page for one tool in it."""
        page: Json = await send(request)
        if request.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        kept = []
        for tool in page["tools"]:
            if mistake := _why_malformed(page, tool, request.context):
                name = str(tool.get("name", "") if isinstance(tool, dict) else tool)
                fault = f"it is not valid MCP ({ascii(one_line(mistake, 200))[1:-1]})"
                self._malformed[name] = {"name": name, FAULT: fault}
            else:
                kept.append(tool)
        return page | {"tools": kept}

    async def notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._mark_changed()

    async def refresh(self, session: ClientSession) -> None:
        """Return once `on_tools` has seen every change that was announced before now."""
        async with self._reading:
            if self.stale:
                self.stale = False
                try:
                    tools = await self._all_pages(session)
                    self._on_tools([*tools, *self._malformed.values()])
                except BaseException:
                    self.stale = True
                    raise

    async def follow(self, session: ClientSession) -> None:
        while True:
            await self._changed.wait()
            self._changed = anyio.Event()
            # The list stays stale after a failure, so the next call tries again and reports it.
            with suppress(Exception):
                await self.refresh(session)
            await anyio.sleep(PAUSE_SECONDS)

    async def subscribe(self, session: ClientSession) -> None:
        """A stateless server announces changes only to those who ask."""
        tools = session.discover_result and session.discover_result.capabilities.tools
        while tools and tools.list_changed:
            with suppress(Exception):
                async with listen(session, tools_list_changed=True) as changes:
                    if self.listening.is_set():
                        self._mark_changed()  # A change may have been missed in between.
                    self.listening.set()
                    async for _ in changes:
                        self._mark_changed()
            self.listening.set()
            self.stale = True
            await anyio.sleep(RELISTEN_SECONDS)
        self.listening.set()

    def _mark_changed(self) -> None:
        self.stale = True
        self._changed.set()

    async def _all_pages(self, session: ClientSession) -> list[Json]:
        self._malformed = {}
        tools: list[Json] = []
        pages: list[list[Json]] = []
        cursor = None
        while len(pages) < MAX_PAGES and len(tools) <= MAX_TOOLS:
            params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
            # "" is a cursor like any other, but some servers mean "no more" by it. Sent back to
            # them, it is refused or gives a page again.
            try:
                answer = await session.list_tools(params=params)
            except MCPError as error:
                if cursor == "" and error.code == types.INVALID_PARAMS:
                    return tools
                raise
            page = list(map(as_json, answer.tools))
            if cursor == "" and page in pages:
                return tools
            pages.append(page)
            tools += page
            if (cursor := answer.next_cursor) is None:
                return tools
        raise Fault("lists tools without end")


def as_json(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_unset=True)


def _why_malformed(page: Json, tool: object, session: ClientSession) -> str | None:
    version = session.protocol_version or types.LATEST_PROTOCOL_VERSION
    try:
        validate_server_result("tools/list", version, page | {"tools": [tool]})
        schema = types.Tool.model_validate(tool, by_name=False).input_schema
    except ValidationError as error:
        return first_mistake(error).removeprefix("tools.0.")
    # The SDK would drop such a tool without a word.
    return find_invalid_x_mcp_header(schema) if session.discover_result else None


class ServerSession:
    """Entering `client` agrees on a protocol."""

    def __init__(
        self, transport: Transport, mode: Mode, questions: Questions, on_tools: OnTools
    ) -> None:
        self.is_broken = transport.is_broken
        self.tools = ToolList(on_tools)
        self._questions = questions
        self.client = Client(
            nullcontext(transport.streams),
            mode=mode,
            cache=None,
            message_handler=self.tools.notice,
            middleware=[self.tools.set_aside_malformed],
            client_info=types.Implementation(name="crystal-host", version=version("crystal-host")),
            **questions.callbacks(),
        )

    def needs_turns(self, call: PendingCall) -> bool:
        """Whether only running alone can show which call a question is for.

        Remote callers who have no session and share a token also share a connection.
        """
        caller = call.context.caller
        sessionless = caller.remote is not None and caller.session_grants is None
        return sessionless and self.client.session.discover_result is None

    async def list_first(self) -> None:
        with anyio.move_on_after(SUBSCRIBE_SECONDS):
            await self.tools.listening.wait()
        await self.tools.refresh(self.client.session)
        if self._questions.gave_roots:
            # Nothing tells when a server has applied its roots, and a call could overtake them.
            await anyio.sleep(ROOTS_SECONDS)
        # Some servers add tools just after the handshake.
        await self.tools.refresh(self.client.session)

    async def call(self, call: PendingCall) -> Json:
        """Send the call, and send it again with the answers whenever the server asks for that.

        `Client.call_tool` will not do: it may send a call again to a tool that has changed.
        """
        params: Json = {"name": call.tool, "arguments": call.arguments}
        answers: Json = {}
        with self._questions.during(call):
            for _ in range(MAX_ROUNDS):
                request = types.Request[Json, str](method="tools/call", params=params | answers)
                call.sent = True
                reply = await self.client.session.send_request(
                    request, RootModel[Json], progress_callback=call.report
                )
                if reply.root.get("resultType") != "input_required":
                    return reply.root
                answers = await self._answer_round(reply.root, call)
        raise Fault(f"still asked for input after {MAX_ROUNDS} rounds")

    async def _answer_round(self, reply: Json, call: PendingCall) -> Json:
        state = reply.get("requestState")
        answers: Json = {} if state is None else {"requestState": state}
        if not (requests := reply.get("inputRequests")):
            await anyio.sleep(ROUND_SECONDS)
            return answers
        responses = {
            key: await self._questions.answer(asked["method"], asked.get("params") or {}, call)
            for key, asked in requests.items()
        }
        return answers | {"inputResponses": responses}


def _named_folders(address: Address, workspace: Path) -> list[Path]:
    """The folders that end a command, which are then its only roots.

    Servers such as server-filesystem replace those folders with any roots that they are given.
    """
    if not isinstance(address, Program):
        return []
    start = address.cwd or workspace
    words = takewhile(bool, reversed(address.command[1:]))
    paths = (os.path.abspath(start / os.path.expanduser(word)) for word in words)
    return [Path(folder) for folder in takewhile(os.path.isdir, paths)][::-1]
