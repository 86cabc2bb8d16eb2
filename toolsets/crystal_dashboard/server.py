"""Serving the pages on loopback, behind a guard that every request must pass."""

import hmac
import mimetypes
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

import uvicorn
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crystal_dashboard.pages import ACTIONS, PAGES
from crystal_dashboard.rendering import plain, with_changes
from crystal_dashboard.visit import PAGE_SIZE, NotFound, State, Visit, log_if_unexpected, url
from crystal_history.history import TURN_ON
from crystal_host import Host, HostError, echo, one_line
from crystal_records import marks
from crystal_records.model.where import is_deliverable

STATIC = Path(__file__).with_name("static")
STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
MAX_FORM_BYTES = 8 * 1024 * 1024

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}

Handler = Callable[[Visit], Response]


def serve(host: Host, port: int, open_browser: bool) -> None:
    host.serve()
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise HostError(
            f"Could not listen on port {port}: {error.strerror}. Use --port 0 to pick a free one."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port, token, site = listener.getsockname()[1], secrets.token_urlsafe(32), Site(host)
    # Windows' registry often calls a script plain text, which a browser then refuses to run.
    for suffix, kind in STATIC_TYPES.items():
        mimetypes.add_type(kind, suffix)
    routes = [
        *(Route(path, site.page(page)) for path, page in PAGES.items()),
        *(Route(path, site.action(act), methods=["POST"]) for path, act in ACTIONS.items()),
        Route("/alive", lambda _: PlainTextResponse(site.csrf)),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    pages = Starlette(routes=routes, exception_handlers=dict.fromkeys([404, 405], site.not_found))
    app = Guard(pages, port, token, site.csrf)
    link = f"http://127.0.0.1:{port}/?token={token}"
    echo(link)
    threading.Thread(target=host.open_resources, daemon=True).start()
    if open_browser:
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
    options = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    uvicorn.Server(options).run([listener])


class Site:
    """Makes a `Visit` of each request, and gives it to the page's function."""

    def __init__(self, host: Host) -> None:
        self._host, self._state = host, State()
        self.csrf = self._state.csrf
        self._acting = threading.Lock()
        self._templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals |= {
            "url": url,
            "csrf": self.csrf,
            "marks": marks,
            "page_size": PAGE_SIZE,
            "new_key": lambda: secrets.token_hex(8),
            "with_changes": with_changes,
            "is_deliverable": is_deliverable,
            "turn_on_history": TURN_ON,
        }
        self._templates.filters |= {"one_line": one_line, "plain": plain, "number": "{:,}".format}

    def page(self, handler: Handler) -> Callable[[Request], Response]:
        return lambda request: _answer(self._visit(request), handler)

    def action(self, handler: Handler) -> Callable[[Request], Response]:
        """A form that is sent again gets its first answer, and changes nothing more."""

        def once(request: Request) -> Response:
            visit = self._visit(request)
            key = visit.form_key()
            with self._acting:
                if address := self._state.answers.get(key):
                    return visit.redirect(address)
                response = _answer(visit, handler)
                if key and visit.is_done:
                    self._state.answers[key] = response.headers["location"]
                return response

        return once

    def not_found(self, request: Request, error: Exception) -> Response:
        return self._visit(request).problem("The dashboard has no page at this address.", 404)

    def _visit(self, request: Request) -> Visit:
        return Visit(self._host, self._state, self._templates, request)


class Guard:
    """Checks the Host, the Origin and the token, and for a change, the CSRF token."""

    def __init__(self, app: ASGIApp, port: int, token: str, csrf: str) -> None:
        self._app, self._token, self._csrf = app, token, csrf
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        # Browsers share cookies among ports, so two dashboards need two names.
        self._cookie = f"crystal_{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
                if message["status"] == 200 and scope["path"].startswith("/static/"):
                    # Otherwise every key that settles an item would fetch them all again.
                    MutableHeaders(scope=message)["Cache-Control"] = "private, max-age=60"
            await send(message)

        request = Request(scope, receive)
        answer = self._check(request) or await self._read_form(request)
        await (answer or self._app)(scope, receive, send_with_headers)

    def _check(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if host not in self._hosts:
            return PlainTextResponse(f"Use http://{self._hosts[0]}.", 421)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Other sites may not use the dashboard.", 403)
        # A browser fetches icons when it likes, perhaps without the cookie.
        if request.url.path in ("/favicon.ico", "/static/icon.svg"):
            return FileResponse(STATIC / "icon.svg")
        if request.method == "GET" and _matches(request.query_params.get("token"), self._token):
            response = RedirectResponse("/", 303)
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="strict")
            return response
        if not _matches(request.cookies.get(self._cookie), self._token):
            if request.method == "GET" and request.headers.get("sec-fetch-site") == "cross-site":
                # The browser holds the cookie back from another site's link, but not from our own.
                again = {"Refresh": f"0; url={_own_address(request)}"}
                return PlainTextResponse("Opening the dashboard.", headers=again)
            return PlainTextResponse("Open the link that `crystal-host dashboard` printed.", 401)
        return None

    async def _read_form(self, request: Request) -> Response | None:
        if request.method in ("GET", "HEAD"):
            return None
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_FORM_BYTES:
                return PlainTextResponse("That is too much text. Go back and shorten it.", 413)
        fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
        # Browsers send every line end as CRLF.
        form = [(name, value.replace("\r\n", "\n")) for name, value in fields]
        if not _matches(dict(form).get("csrf"), self._csrf):
            return PlainTextResponse(
                "This form is out of date. Go back, copy your text, reload.", 403
            )
        request.state.form = form
        return None


def _answer(visit: Visit, handler: Handler) -> Response:
    try:
        return handler(visit)
    except Exception as error:
        log_if_unexpected(error)
        return visit.problem(str(error), 404 if isinstance(error, NotFound) else 400)


def _own_address(request: Request) -> str:
    path = quote("/" + request.url.path.lstrip("/"))
    return f"{path}?{urlencode(request.query_params.multi_items())}".removesuffix("?")


def _matches(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), secret.encode())
