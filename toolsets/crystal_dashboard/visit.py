"""One request: what it asks for, the vault as its person may change it, and the answer.

`State` is what the dashboard remembers from one request to the next, until it stops.
"""

import hashlib
import logging
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

from jinja2 import Environment
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from crystal_history.findings import Findings
from crystal_host import CallRecord, Context, Deadline, Host, HostError, InvalidValues, Result
from crystal_records import Record, Vault, Where, iso_time
from crystal_records.backend import Change
from crystal_records.model.reach import SESSIONS_PREFIX
from crystal_records.review import Review
from crystal_records.writing.writer import Editor, Outdated, version_of

PAGE_SIZE = 25
EVERY_NAMESPACE = "*"
REQUEST_SECONDS = 120
MAX_KEPT = 500

GONE = "That record is not in the vault. If it was forgotten, the Trash has it."

T = TypeVar("T")
Fields = dict[str, str]
Step = Callable[["Visit"], object]


class NotFound(HostError):
    pass


class Shown(NamedTuple):
    """A record, and the version of its file that a change to it must name."""

    record: Record
    version: str


class Latest(OrderedDict[str, T]):
    """Keeps only the entries that were added last."""

    def __setitem__(self, key: str, value: T) -> None:
        super().__setitem__(key, value)
        if len(self) > MAX_KEPT:
            self.popitem(last=False)


@dataclass(frozen=True)
class Notice:
    """What was just done or refused, and what Undo would take back."""

    text: str
    files: Sequence[Change] = ()
    undo: Step | None = None
    """Takes back what is not a record's file, and `redo` makes it again."""

    redo: Step | None = None
    pages: tuple[str, str] = ("/", "/")
    """Where to go when the change is undone, and where when it is made again."""

    button: str = "Undo"
    is_problem: bool = False
    purged: Sequence[str] = ()
    """The ids and notes' names whose drafts every tab is to drop."""

    form: Fields = field(default_factory=dict)
    """What was sent, which a refusal gives back."""


@dataclass
class State:
    csrf: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    notices: Latest[Notice] = field(default_factory=Latest)
    answers: Latest[str] = field(default_factory=Latest)
    """Where each form that has had its effect led."""

    findings: Latest[Findings] = field(default_factory=Latest)
    reviews: Latest[Review] = field(default_factory=Latest)
    reviewing: threading.Lock = field(default_factory=threading.Lock)


class Visit:
    def __init__(self, host: Host, state: State, templates: Environment, request: Request) -> None:
        self.host, self.state = host, state
        self.query = dict(request.query_params)
        self.fields: list[tuple[str, str]] = getattr(request.state, "form", [])
        self.form = dict(self.fields)
        self.is_browser = request.headers.get("sec-fetch-mode") == "navigate"
        self.is_done = False
        # The person's click is their approval.
        self.editor = Editor("dashboard", ask=lambda *_: "once")
        self._templates, self._path = templates, request.url.path

    # Reading

    def context(self, data_name: str) -> Context:
        if all(found.data_name != data_name for found in self.host.catalog().active.values()):
            raise HostError(f"The {data_name} set is not active. The Tool sets page shows why.")
        context = self.host.context(data_name, self.editor)
        return replace(context, deadline=Deadline(REQUEST_SECONDS))

    @cached_property
    def vault(self) -> Vault:
        return Vault(self.context("vault"))

    @cached_property
    def namespace(self) -> str:
        return self.vault.namespace(self.query.get("namespace"))

    @cached_property
    def namespaces(self) -> list[str]:
        """Those to choose from."""
        names = {*self.vault.namespaces(), self.vault.namespace(), self.namespace}
        return sorted(n for n in names - {EVERY_NAMESPACE} if not n.startswith(SESSIONS_PREFIX))

    @property
    def where(self) -> Where:
        """Every record of the chosen namespace, or of all."""
        names = self.namespaces if self.namespace == EVERY_NAMESPACE else [self.namespace]
        return Where(names[0], also_in=names[1:], private=True)

    @property
    def offset(self) -> int:
        given = self.query.get("offset", "")
        return int(given[:9]) if given.isdecimal() else 0

    @property
    def page_end(self) -> int:
        return self.offset + PAGE_SIZE

    def shown(self, key: str | None = None) -> Shown:
        """The record that the key, or else the request, names, as its file now is."""
        key = key or self.form.get("id") or self.query.get("id", "")
        found = self.vault.read(key)
        if found:
            return Shown(found[0], version_of(found[1]))
        for path, reason in self.vault.issues():
            # A record's file is named after the start of its id.
            if path.endswith(f"-{key[:8]}.md"):
                raise NotFound(f"Its file {path} cannot be read: {reason}. Mend it, then reload.")
        raise NotFound(GONE)

    def each_shown(self, records: Iterable[Record]) -> list[Shown]:
        """The index may be behind the files, so a row with a button is read from its file."""
        found = filter(None, (self.vault.read(record.id) for record in records))
        return [Shown(record, version_of(data)) for record, data in found]

    # Changing

    def as_seen(self, key: str | None = None, version: str | None = None) -> Record:
        """The record as the person saw it. The next write commits only if it still is."""
        record, present = self.shown(key)
        if (version or self.form.get("version", present)) != present:
            raise Outdated(f"“{record.title}” changed while you had it open.")
        self.editor.seen[record.path] = present
        return record

    def call(self, tool: str, /, **arguments: Any) -> Result:
        result = self.host.call(tool, arguments, self.editor)
        if result.is_error:
            self.validated(tool, arguments)
            raise HostError(result.text)
        return result

    def validated(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Refuses what the tool would, in the words of a form."""
        try:
            return self.host.catalog().find(tool).tool.validate(arguments)
        except InvalidValues as error:
            told = (f"{_label(place, arguments)} {problem}." for place, problem in error.problems)
            raise HostError(" ".join(dict.fromkeys(told))) from None

    @contextmanager
    def logged(self, name: str) -> Iterator[None]:
        """Put a change for which there is no tool in the activity log, beside the calls."""
        started = time.monotonic()
        outcome: Literal["ok", "error"] = "error"
        try:
            yield
            outcome = "ok"
        finally:
            call = CallRecord(
                time=iso_time(datetime.now(UTC)),
                client=self.editor.client,
                session=self.editor.session_id,
                workspace=str(self.host.places.workspace),
                tool=f"({name})",
                tool_set=None,
                approval=None,
                outcome=outcome,
                duration_ms=round((time.monotonic() - started) * 1000, 2),
            )
            list(self.host.plugins.each("crystal_call_finished", host=self.host, record=call))

    def form_key(self) -> str:
        """The same only when one showing of a form is sent again, with the same text."""
        sent = [self._path, *((name, text) for name, text in self.fields if name != "csrf")]
        return hashlib.sha256(ascii(sent).encode()).hexdigest() if "once" in self.form else ""

    # Answering

    @property
    def notice(self) -> Notice | None:
        return self.state.notices.get(self.query.get("done", ""))

    def back(self, otherwise: str, name: str = "back") -> str:
        """The page that the form is to return to."""
        page = (self.form or self.query).get(name, "")
        is_ours = page[:1] == "/" and page[1:2] not in ("/", "\\") and page.isprintable()
        return page.partition("#")[0] if is_ours else otherwise

    def done(
        self,
        text: str,
        page: str,
        undone_at: str = "",
        undo: Step | None = None,
        redo: Step | None = None,
    ) -> Response:
        """Go to a page that tells what was done, and offers to undo all that this visit wrote."""
        notice = Notice(text, self.editor.committed, undo, redo, (undone_at or page, page))
        return self.tell(notice, page)

    def tell(self, notice: Notice, page: str) -> Response:
        self.is_done = not notice.is_problem
        key = secrets.token_hex(8)
        self.state.notices[key] = replace(notice, form=self.form)
        return self.redirect(url(page, done=key))

    def problem(self, message: str, status: int) -> Response:
        if self.is_browser and self.form:
            return self.tell(Notice(message, is_problem=True), self.back("/", "shown_at"))
        # A form's page keeps its address, so that its draft shows and a reload can bring it back.
        values = {"message": message, "is_missing": status == 404}
        return self.render("problem.html", 200 if self.notice else status, **values)

    def redirect(self, address: str) -> Response:
        return RedirectResponse(address, 303)

    def here(self, **changes: object) -> str:
        """This page's address with some of its query changed."""
        return url(self._path, **{**self.query, "done": None, "sent": None, **changes})

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        html = self._templates.get_template(template).render(visit=self, **values)
        return HTMLResponse(html.encode(errors="replace"), status)


def url(path: str, /, **query: object) -> str:
    """The address with these parts of its query added, changed or, if empty, removed."""
    path, _, given = path.partition("?")
    kept = {name: value for name, value in {**dict(parse_qsl(given)), **query}.items() if value}
    return f"{path}?{urlencode(kept, errors='replace')}" if kept else path


def _label(place: Sequence[str | int], arguments: dict[str, Any]) -> str:
    """A tool names a value as an agent writes it, such as `tags[0]`. A person knows its label."""
    name, *within = place or ("form",)
    label = str(name).removeprefix("rejected_").replace("_", " ")
    if within and isinstance(within[0], int):
        return f"{label.removesuffix('s').capitalize()} {within[0] + 1}"
    return f"The list of {label}" if isinstance(arguments.get(str(name)), list) else f"The {label}"


def log_if_unexpected(error: Exception) -> None:
    if not isinstance(error, HostError | OSError):
        logging.getLogger(__name__).error("The dashboard failed", exc_info=error)
