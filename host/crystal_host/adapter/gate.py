"""What an HTTP request must pass before MCP sees it."""

import logging
from collections.abc import Collection
from urllib.parse import urlsplit

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crystal_host.adapter.calls import SHUTTING_DOWN
from crystal_host.errors import HostError, describe
from crystal_host.home.tokens import Token, Tokens

HEALTH_PATH = "/health"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
REVOKED_SECONDS = 0.5

log = logging.getLogger(__name__)


class Gate:
    """Checks Host, Origin and the token, and counts the calls that a shutdown must wait for."""

    def __init__(self, app: ASGIApp, tokens: Tokens, host_names: Collection[str]) -> None:
        self.draining = False
        self.in_flight = 0
        self._app = app
        self._tokens = tokens
        self._names = {_host_name(name) or name.lower() for name in host_names}
        self._open: dict[anyio.CancelScope, Token] = {}

    async def cut_off_revoked(self) -> None:
        """End the requests of revoked tokens, even those that are sending nothing."""
        while True:
            await anyio.sleep(REVOKED_SECONDS)
            valid = self._valid_hashes() if self._open else set()
            for request, token in list(self._open.items()):
                if token.sha256 not in valid:
                    request.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if answer := self._own_answer(scope, headers):
            return await answer(scope, receive, send)
        # Streams that only listen never end by themselves.
        counts = scope["method"] == "POST" and headers.get("mcp-method") != "subscriptions/listen"
        self.in_flight += counts
        try:
            await self._while_valid(scope, receive, send)
        finally:
            self.in_flight -= counts

    async def _while_valid(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request, but send no more of the reply once its token is revoked."""
        token, request = scope["auth"], anyio.CancelScope()
        started = finished = False

        async def checked_send(message: Message) -> None:
            nonlocal started, finished
            # A reply that is not a stream is checked only at its start. Its headers
            # promise a length, so it cannot be cut short after that.
            brings_news = not started or message.get("more_body")
            if brings_news and token.sha256 not in self._valid_hashes():
                request.cancel()
            if not request.cancel_called:
                started = True
                finished = message["type"] == "http.response.body" and not message.get("more_body")
                await send(message)

        self._open[request] = token
        try:
            with request:
                await self._app(scope, receive, checked_send)
        finally:
            del self._open[request]
        if request.cancel_called and not started:
            await _unauthorized()(scope, receive, send)
        elif request.cancel_called and not finished:
            await send({"type": "http.response.body"})

    def _valid_hashes(self) -> set[str]:
        try:
            return {token.sha256 for token in self._tokens.all()}
        except (HostError, OSError):
            return set()

    def _own_answer(self, scope: Scope, headers: Headers) -> Response | None:
        # Against DNS rebinding: a web page can point its own host name at this address, but
        # that name is then not among the allowed ones.
        host, origin = headers.get("host", ""), headers.get("origin")
        if _host_name(host) not in {*LOOPBACK, *self._names, (scope.get("server") or [""])[0]}:
            return _error(421, "This Host is not allowed. Start the server with --allow-host NAME.")
        if origin is not None:
            site = origin.lower().partition("://")[2]
            if site != host.lower() and _host_name(site) not in self._names:
                return _error(
                    403, "This Origin is not allowed. Start the server with --allow-host."
                )
        if scope["path"] == HEALTH_PATH:
            return _error(503, SHUTTING_DOWN) if self.draining else JSONResponse({"status": "ok"})
        return self._authenticate(scope, headers)

    def _authenticate(self, scope: Scope, headers: Headers) -> Response | None:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        try:
            token = self._tokens.find(secret.strip()) if scheme.lower() == "bearer" else None
        except (HostError, OSError) as error:
            log.warning("%s", describe(error))
            return _error(503, "The server cannot read its tokens. Its log says why.")
        if token is None:
            return _unauthorized()
        # With this the SDK lets only the token that opened a session use it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=token.sha256, scopes=[]))
        scope["auth"] = token
        return None


def _host_name(address: str) -> str | None:
    try:
        return None if "@" in address else urlsplit(f"//{address}").hostname
    except ValueError:
        return None


def _unauthorized() -> Response:
    refusal = _error(401, "Send a bearer token that `crystal-host token new` made.")
    refusal.headers["WWW-Authenticate"] = "Bearer"
    return refusal


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
