"""What an HTTP request must pass before MCP sees it."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crystal_host.adapter.calls import SHUTTING_DOWN
from crystal_host.adapter.rate_limit import RateLimit
from crystal_host.adapter.shared_state import LiveTokens, Polled, Unavailable, health_problems
from crystal_host.home.tokens import Token, hashed
from crystal_host.host import Host

HEALTH_PATH = "/health"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
RECHECK_SECONDS = 0.25


class Gate:
    """Checks Host, Origin and the token, and counts the calls that a shutdown must wait for."""

    def __init__(self, app: ASGIApp, host: Host, host_names: Collection[str]) -> None:
        self.draining = False
        self.in_flight = 0
        self._app = app
        self._tokens = LiveTokens(host)
        self._health = Polled("the server's health", partial(health_problems, host))
        self._rate = RateLimit(host.catalog().config.max_requests_per_second)
        self._names = {_host_name(name) or name.lower() for name in host_names}
        self._open: dict[anyio.CancelScope, Token] = {}

    async def cut_off_lapsed(self) -> None:
        """End the requests of revoked and expired tokens, even those that are sending nothing."""
        while True:
            await anyio.sleep(RECHECK_SECONDS)
            if self._open:
                # An outage revokes nothing: a call that was let in is still owed its reply.
                with suppress(Unavailable):
                    await self._tokens.refresh()
            lapsed = set(filter(self._has_lapsed, set(self._open.values())))
            for request, token in list(self._open.items()):
                if token in lapsed:
                    request.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if answer := await self._own_answer(scope, headers):
            return await answer(scope, receive, send)
        # Streams that only listen never end by themselves.
        counts = scope["method"] == "POST" and headers.get("mcp-method") != "subscriptions/listen"
        self.in_flight += counts
        try:
            await self._while_valid(scope, receive, send)
        finally:
            self.in_flight -= counts

    async def _while_valid(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request, but send no more of the reply once its token has lapsed."""
        token, request = scope["auth"], anyio.CancelScope()
        started = finished = False

        async def checked_send(message: Message) -> None:
            nonlocal started, finished
            # A reply that is not a stream is checked only at its start. Its headers
            # promise a length, so it cannot be cut short after that.
            brings_news = not started or message.get("more_body")
            if brings_news and self._has_lapsed(token):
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
            await _unauthorized(token)(scope, receive, send)
        elif request.cancel_called and not finished:
            await send({"type": "http.response.body"})

    def _has_lapsed(self, token: Token) -> bool:
        current = self._tokens.last_known(token.sha256)
        return current is None or current.expired

    async def _own_answer(self, scope: Scope, headers: Headers) -> Response | None:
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
            return await self._health_report()
        return await self._authenticate(scope, headers)

    async def _health_report(self) -> Response:
        try:
            problems = [SHUTTING_DOWN] if self.draining else await self._health.answer()
        except Unavailable:
            problems = ["The server cannot check its health. Its log says why."]
        return _error(503, " ".join(problems)) if problems else JSONResponse({"status": "ok"})

    async def _authenticate(self, scope: Scope, headers: Headers) -> Response | None:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return _unauthorized(None)
        try:
            token = await self._tokens.find(hashed(secret.strip()))
        except Unavailable:
            message = "The server cannot read its tokens; its database may be down. Try again."
            return _error(503, message, {"Retry-After": "1"})
        if token is None or token.expired:
            return _unauthorized(token)
        if seconds := self._rate.seconds_to_wait(token.name):
            message = (
                f"The token '{token.name}' sent more than {self._rate.per_second} requests a "
                "second. Slow down, or raise maxRequestsPerSecond in the server's host.json."
            )
            return _error(429, message, {"Retry-After": str(seconds)})
        # With this the SDK lets only the token that opened a session use it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=token.sha256, scopes=[]))
        scope["auth"] = token
        return None


def _host_name(address: str) -> str | None:
    try:
        return None if "@" in address else urlsplit(f"//{address}").hostname
    except ValueError:
        return None


def _unauthorized(token: Token | None) -> Response:
    message = "Send a bearer token that `crystal-host token new` made."
    if token and token.expired:
        message = f"The token '{token.name}' expired at {token.expires}. {message}"
    return _error(401, message, {"WWW-Authenticate": "Bearer"})


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)
