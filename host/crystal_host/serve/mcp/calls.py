"""Running the blocking pipeline under MCP, in both protocol eras.

A call runs once, on its own thread. When it needs the client, as for approval or sampling, the
handshake era lets the server send a request. From 2026-07-28 the server must instead end the
call with "input required" and be called again; the thread then waits, parked under a nonce.
"""

import asyncio
import secrets
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from crystal_host.api.context import Host
from crystal_host.api.sampling import Message, Sampling
from crystal_host.api.values import Answer, Caller, Result
from crystal_host.errors import ToolError, describe
from crystal_host.serve.mcp import convert
from crystal_host.util.deadline import POLL_SECONDS, Deadline
from crystal_host.util.text import one_line, well_formed
from crystal_host.util.workers import spawn

ClientRequest = types.ElicitRequest | types.CreateMessageRequest | types.ListRootsRequest

_REQUESTS: dict[str, type[ClientRequest]] = {
    "elicitation/create": types.ElicitRequest,
    "sampling/createMessage": types.CreateMessageRequest,
    "roots/list": types.ListRootsRequest,
}
RESULTS: dict[str, tuple[type[types.Result], ...]] = {
    "elicitation/create": (types.ElicitResult,),
    "sampling/createMessage": (types.CreateMessageResultWithTools, types.CreateMessageResult),
    "roots/list": (types.ListRootsResult,),
}
"""The types that a reply may have. The first can hold any reply."""

# `includeContext` would show one set what the client holds from the others.
_NOT_PASSED_ON = ("_meta", "task", "includeContext")

ANSWER_SECONDS = 600
MAX_PARKED = 256
SHUTTING_DOWN = "The server is shutting down and takes no new calls. Try again shortly."

_INPUT_KEY = "input"
_ASKABLE = ("elicitation", "sampling", "roots")

Request = ServerRequestContext[Any]
Reply = types.CallToolResult | types.InputRequiredResult


@dataclass(frozen=True)
class Question:
    request: ClientRequest
    reply: Future[object] = field(default_factory=Future)
    """Cancelled once the asker stops waiting."""

    def answer(self, reply: object) -> None:
        with suppress(InvalidStateError):
            self.reply.set_result(reply)


class _Progress(NamedTuple):
    done: float
    total: float | None
    message: str | None


class RunningCall:
    """One call's thread, and the events that it sends to the event loop."""

    def __init__(self, request: Request, session: Caller) -> None:
        self.events: asyncio.Queue[Result | Question | _Progress] = asyncio.Queue()
        self.ended = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._progress: _Progress | None = None
        offered = request.session.client_capabilities or types.ClientCapabilities()
        declared = _as_json(offered)
        capabilities = {name: declared[name] for name in _ASKABLE if name in declared}
        self._revision = request.protocol_version
        shows_forms = not _missing_capability("elicitation/create", {}, capabilities)
        params = request.session.client_params
        self.caller = replace(
            session,
            client=params.client_info.name if params else "unknown",
            ask=self._ask if shows_forms else None,
            sample=self._sample if offered.sampling else None,
            capabilities=capabilities,
            ask_client=self._pass_on,
            progress=self._report,
            cancelled=threading.Event(),
        )

    def start(self, host: Host, params: types.CallToolRequestParams) -> asyncio.Future[Result]:
        work = partial(host.call, params.name, params.arguments or {}, self.caller)
        outcome = asyncio.wrap_future(spawn(work))
        outcome.add_done_callback(self._finish)
        return outcome

    def take_progress(self) -> _Progress | None:
        latest, self._progress = self._progress, None
        return latest

    def _finish(self, outcome: asyncio.Future[Result]) -> None:
        error = outcome.exception()
        result = Result(describe(error), is_error=True) if error else outcome.result()
        self.events.put_nowait(result)
        self.ended.set()

    def _send(self, event: Question | _Progress) -> None:
        self._loop.call_soon_threadsafe(self.events.put_nowait, event)

    def _report(self, done: float, total: float | None, message: str | None) -> None:
        # Only the latest report waits, so a tool that reports in a tight loop queues nothing up.
        # Converted here, so that a wrong value fails in the tool and not in the protocol.
        text = None if message is None else well_formed(str(message))
        report = _Progress(float(done), None if total is None else float(total), text)
        waiting, self._progress = self._progress, report
        if waiting is None:
            self._send(report)

    def _ask(self, question: str, choices: Sequence[Answer]) -> Answer | None:
        patience = Deadline(ANSWER_SECONDS, self.caller.cancelled)
        reply = self._exchange(convert.approval_request(question, choices), patience)
        return convert.approval_answer(reply, choices)

    def _sample(self, request: Sampling, deadline: Deadline) -> Message:
        capabilities = self.caller.capabilities
        params = convert.sampling_params(request, "tools" in capabilities["sampling"])
        sent = _client_request("sampling/createMessage", params, capabilities, self._revision)
        reply = self._exchange(sent, deadline)
        if isinstance(reply, types.CreateMessageResult | types.CreateMessageResultWithTools):
            return convert.sampled_message(reply)
        raise _unanswered("sample its model", reply, deadline)

    def _pass_on(
        self, method: str, params: Mapping[str, Any], deadline: Deadline
    ) -> dict[str, Any]:
        request = _client_request(method, params, self.caller.capabilities, self._revision)
        deadline.check()
        # A person fills in a form, and may be asked to approve sampling. Roots need nobody.
        with nullcontext() if method == "roots/list" else deadline.paused():
            reply = self._exchange(request, Deadline(ANSWER_SECONDS, parent=deadline))
        if isinstance(reply, RESULTS[method]):
            return _as_json(reply)
        raise _unanswered(f"answer {method}", reply, deadline)

    def _exchange(self, request: ClientRequest, deadline: Deadline) -> object:
        """The client's reply or error, or None. Questions that overlap are put one at a time."""
        question = Question(request)
        # The event loop is gone if a tool's own thread asks after the server has stopped.
        with suppress(RuntimeError):
            self._send(question)
            while deadline.remaining() and not self.ended.is_set():
                if wait([question.reply], POLL_SECONDS).done:
                    return question.reply.result()
        question.reply.cancel()
        return None


@dataclass(frozen=True)
class _Parked:
    call: RunningCall
    question: Question
    asked_for: tuple[object, ...]
    patience: Deadline = field(default_factory=lambda: Deadline(ANSWER_SECONDS))

    def is_abandoned(self) -> bool:
        """A call may end while its question is open. Its result then waits for the answer."""
        given_up = self.call.caller.cancelled.is_set() or not self.patience.remaining()
        return given_up and self.call.ended.is_set()


class Calls:
    """Serves `tools/call`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._parked: dict[str, _Parked] = {}
        self.draining = False
        self.running: set[RunningCall] = set()
        """Includes calls that await a client's answer, and those whose client has left."""

    async def handle(
        self, request: Request, params: types.CallToolRequestParams, session: Caller
    ) -> Reply:
        asked_for = (session.session_id, params.name, params.arguments or {})
        revision = request.protocol_version
        if params.request_state is None:
            if self.draining:
                return convert.call_result(Result(SHUTTING_DOWN, is_error=True), revision)
            call = RunningCall(request, session)
            call.start(self._host, params).add_done_callback(lambda _: self.running.discard(call))
            self.running.add(call)
        else:
            parked = self._take(params.request_state, session)
            if parked is None or parked.asked_for != asked_for:
                if parked:
                    parked.call.caller.cancelled.set()
                stale = "This answer is expired, already used or for another call. Call again."
                return convert.call_result(Result(stale, is_error=True), revision)
            call = parked.call
            parked.question.answer((params.input_responses or {}).get(_INPUT_KEY))
        try:
            while not isinstance(event := await call.events.get(), Result):
                if isinstance(event, _Progress):
                    latest = call.take_progress() or event
                    await request.session.report_progress(*latest)
                elif event.reply.cancelled() or call.ended.is_set():
                    continue
                elif revision in MODERN_PROTOCOL_VERSIONS:
                    return self._park(_Parked(call, event, asked_for))
                else:
                    event.answer(await _ask_client(request, event, call))
        except BaseException:
            call.caller.cancelled.set()
            raise
        return convert.call_result(event, revision)

    def _take(self, nonce: str, session: Caller) -> _Parked | None:
        """Only the caller who was given a nonce can use it. Another's try leaves it valid."""
        parked = self._parked.get(nonce)
        if parked and parked.call.caller.session_id == session.session_id:
            return self._parked.pop(nonce)
        return None

    def _park(self, parked: _Parked) -> types.InputRequiredResult:
        self._parked = {key: old for key, old in self._parked.items() if not old.is_abandoned()}
        if len(self._parked) >= MAX_PARKED:
            # To make room, drop the oldest question of the caller who has most of them open.
            owners = {key: old.call.caller.session_id for key, old in self._parked.items()}
            held = Counter(owners.values())
            dropped = self._parked.pop(max(owners, key=lambda key: held[owners[key]]))
            dropped.call.caller.cancelled.set()
        nonce = secrets.token_urlsafe(24)
        self._parked[nonce] = parked
        return types.InputRequiredResult(
            input_requests={_INPUT_KEY: parked.question.request}, request_state=nonce
        )


async def _ask_client(request: Request, question: Question, call: RunningCall) -> object:
    """The client's reply or error; None if the call ends or the asker gives up first."""
    reply = asyncio.ensure_future(
        request.session.send_request(
            question.request,
            RESULTS[question.request.method][0],
            metadata=ServerMessageMetadata(related_request_id=request.request_id),
        )
    )
    ended = asyncio.ensure_future(call.ended.wait())
    try:
        outcomes: list[asyncio.Future[Any]] = [reply, ended, asyncio.wrap_future(question.reply)]
        await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        return reply.result() if reply.done() else None
    except (MCPError, ValidationError) as error:
        return error
    finally:
        reply.cancel()
        ended.cancel()


def _unanswered(action: str, reply: object, deadline: Deadline) -> ToolError:
    deadline.check()
    reason = reply if isinstance(reply, MCPError) else "it sent no usable reply"
    return ToolError(f"The client did not {action}: {reason}")


def _missing_capability(
    method: str, params: Mapping[str, Any], capabilities: Mapping[str, Any]
) -> str | None:
    """The capability that this request needs and the client did not declare, if any."""
    name = method.partition("/")[0]
    if (declared := capabilities.get(name)) is None:
        return name
    if name == "elicitation":
        # A bare elicitation capability means forms.
        mode = params.get("mode") or "form"
        return None if mode in (declared or ["form"]) else f"{mode} elicitation"
    if name == "sampling" and params.get("tools") and "tools" not in declared:
        return "sampling with tools"
    return None


def _client_request(
    method: str, params: Mapping[str, Any], capabilities: Mapping[str, Any], revision: str
) -> ClientRequest:
    """A tool's request in the form that this client takes, or a ToolError."""
    if method not in _REQUESTS:
        raise ToolError(
            f"A client answers only {', '.join(_REQUESTS)}, not {one_line(method, 64)}."
        )
    if capability := _missing_capability(method, params, capabilities):
        raise ToolError(f"The client does not support {capability}. Use a client that does.")
    passed = {key: well_formed(value) for key, value in params.items() if key not in _NOT_PASSED_ON}
    if passed.get("mode") == "url":
        # Only 2025-11-25 has this id, and there it is required.
        passed.setdefault("elicitationId", secrets.token_hex(16))
    try:
        request = _REQUESTS[method].model_validate({"method": method, "params": passed or None})
        if revision in MODERN_PROTOCOL_VERSIONS:
            # The SDK checks this as it sends, which is too late to tell the tool.
            reply = types.InputRequiredResult(input_requests={method: request})
            serialize_server_result("tools/call", revision, _as_json(reply))
    except ValidationError:
        raise ToolError(f"The tool's {method} request is not valid in MCP {revision}.") from None
    return request


def _as_json(message: types.Result | types.ClientCapabilities) -> dict[str, Any]:
    return message.model_dump(mode="json", by_alias=True, exclude_none=True)
