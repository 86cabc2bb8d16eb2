"""What every page has to work with: the request, the vault, the pipeline and the templates."""

import logging
import secrets
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from crystal_host import Caller, Host, HostError, Result, one_line
from crystal_records import Record, Vault
from crystal_records.model import visibility

PAGE_SIZE = 25
MAX_NOTICES = 100

log = logging.getLogger(__name__)


class NotFound(HostError):
    pass


class CallFailed(HostError):
    def __init__(self, result: Result) -> None:
        super().__init__(result.text)
        self.value = result.value


@dataclass(frozen=True)
class Notice:
    """What was just done, and the call that would undo it."""

    text: str
    undo: tuple[str, dict[str, Any]] | None = None
    undone_at: str = "/"


def url(path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


class Site:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.csrf = secrets.token_urlsafe(32)
        self.notices: OrderedDict[str, Notice] = OrderedDict()
        self.templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.templates.globals |= {"url": url, "csrf": self.csrf, "marks": visibility.marks}
        self.templates.filters["one_line"] = one_line

    def endpoint(self, handler: Callable[["Visit"], Response]) -> Callable[[Request], Response]:
        def handle(request: Request) -> Response:
            visit = Visit(self, request)
            try:
                return handler(visit)
            except Exception as error:
                if not isinstance(error, HostError | OSError):
                    log.exception("The dashboard failed")
                status = 404 if isinstance(error, NotFound) else 400
                return visit.render("problem.html", status, message=str(error))

        return handle


class Visit:
    def __init__(self, site: Site, request: Request) -> None:
        self.site, self.host = site, site.host
        self.query = dict(request.query_params)
        self.form: dict[str, str] = getattr(request.state, "form", {})
        self._path = request.url.path

    @cached_property
    def vault(self) -> Vault:
        active = self.host.catalog().active.values()
        if not any(tool_set.data_name == "vault" for tool_set in active):
            raise HostError("No set that keeps records is active. The Tool sets page shows why.")
        return Vault(self.host.context("vault"))

    @cached_property
    def namespace(self) -> str:
        return self.vault.namespace(self.query.get("namespace"))

    @property
    def namespaces(self) -> list[str]:
        return sorted({*self.vault.namespaces(), self.vault.namespace(), self.namespace})

    @property
    def offset(self) -> int:
        given = self.query.get("offset", "")
        return int(given[:9]) if given.isdecimal() else 0

    def record(self) -> Record:
        record = self.vault.get(self.form.get("id") or self.query.get("id", ""))
        if record is None:
            raise NotFound("That record is not in the vault. It may have been forgotten.")
        return record

    def call(self, tool: str, **arguments: Any) -> Result:
        """Call a tool through the pipeline. The person's click is their approval."""
        result = self.host.call(tool, arguments, Caller("dashboard", ask=lambda *_: "once"))
        if result.is_error:
            raise CallFailed(result)
        return result

    def done(self, notice: Notice, path: str, **query: object) -> Response:
        key, notices = secrets.token_hex(8), self.site.notices
        notices[key] = notice
        if len(notices) > MAX_NOTICES:
            notices.popitem(last=False)
        return RedirectResponse(url(path, **query, done=key), 303)

    def here(self, **changes: object) -> str:
        """This page's address with some of its query changed."""
        return url(self._path, **{**self.query, "done": None, **changes})

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        notice = self.site.notices.get(self.query.get("done", ""))
        page = self.site.templates.get_template(template)
        html = page.render(visit=self, notice=notice, page_size=PAGE_SIZE, **values)
        return HTMLResponse(html.encode(errors="replace"), status)
