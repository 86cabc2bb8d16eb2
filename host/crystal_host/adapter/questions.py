"""The requests that a running call sends to its client."""

import secrets
from collections.abc import Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp_types.methods import serialize_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from crystal_host.errors import ToolError
from crystal_host.util.text import one_line, well_formed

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


@dataclass(frozen=True)
class Question:
    request: ClientRequest
    reply: Future[object] = field(default_factory=Future)
    """Cancelled once the asker stops waiting."""

    def answer(self, reply: object) -> None:
        with suppress(InvalidStateError):
            self.reply.set_result(reply)


def lacking(method: str, params: Mapping[str, Any], capabilities: Mapping[str, Any]) -> str | None:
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


def client_request(
    method: str, params: Mapping[str, Any], capabilities: Mapping[str, Any], revision: str
) -> ClientRequest:
    """A tool's request in the form that this client takes, or a ToolError."""
    if method not in _REQUESTS:
        raise ToolError(
            f"A client answers only {', '.join(_REQUESTS)}, not {one_line(method, 64)}."
        )
    if capability := lacking(method, params, capabilities):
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
            serialize_server_result("tools/call", revision, as_json(reply))
    except ValidationError:
        raise ToolError(f"The tool's {method} request is not valid in MCP {revision}.") from None
    return request


def as_json(message: types.Result | types.ClientCapabilities) -> dict[str, Any]:
    return message.model_dump(mode="json", by_alias=True, exclude_none=True)
