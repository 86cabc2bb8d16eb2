"""Serving a handshake client whose session another replica opened.

A session lives in the memory of one replica, which may be dead by now. So the id that a client is
given says which replica that is and what the client is called, and any other replica serves the
request without a session. The id is sealed with the token, so no other token can use it.
"""

import hmac
import json
import secrets
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

CLIENT_NAME = "crystal_client_name"
"""In the scope of a request that is served without its session."""

MAX_NAME_CHARS = 100

_HEADER = "mcp-session-id"


@dataclass(frozen=True)
class _Session:
    replica: str
    sdk_id: str
    client: str

    def sealed(self, key: str) -> str:
        text = f"{self.replica}.{self.sdk_id}.{quote(self.client, errors='replace')}"
        return f"{_seal(text, key)}.{text}"

    @classmethod
    def unsealed(cls, session_id: str, key: str) -> "_Session | None":
        seal, _, text = session_id.partition(".")
        if text.count(".") < 2 or not hmac.compare_digest(seal.encode(), _seal(text, key).encode()):
            return None
        replica, sdk_id, client = text.split(".", 2)
        return cls(replica, sdk_id, unquote(client))


def on_any_replica(with_sessions: Starlette, without_sessions: Starlette) -> ASGIApp:
    """Join the SDK's two ways of serving. The gate must have put the token in the scope."""
    this_replica = secrets.token_hex(8)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            async with without_sessions.router.lifespan_context(without_sessions):
                await with_sessions(scope, receive, send)
            return
        key, given = scope["auth"].sha256, Headers(scope=scope).get(_HEADER)
        session = _Session.unsealed(given, key) if given else None
        if session:
            MutableHeaders(scope=scope)[_HEADER] = session.sdk_id
            if session.replica != this_replica:
                await without_sessions({**scope, CLIENT_NAME: session.client}, receive, send)
                return
        body = bytearray()

        async def keep_body() -> Message:
            message = await receive()
            body.extend(message.get("body", b""))
            return message

        async def send_sealed(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if sdk_id := headers.get(_HEADER):
                    own = session or _Session(this_replica, sdk_id, _client_name(body))
                    headers[_HEADER] = own.sealed(key)
            await send(message)

        await with_sessions(scope, receive if session else keep_body, send_sealed)

    return serve


def _seal(text: str, key: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()[:32]


def _client_name(initialize: bytearray) -> str:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(initialize)["params"]["clientInfo"]["name"])[:MAX_NAME_CHARS]
    return "unknown"
