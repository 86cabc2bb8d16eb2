"""Memory notes. They belong to another set, so even reading them goes through its tools."""

import hashlib
import re
from contextlib import suppress

from starlette.responses import Response

from crystal_dashboard.markdown import rendered
from crystal_dashboard.pages import Notice, Visit, url
from crystal_host import HostError
from crystal_records import REDACTED

CONFLICT = "This note changed while you had it open. Saving again replaces the text shown above."


def listing(visit: Visit) -> Response:
    scopes: dict[str, list[tuple[str, str]] | str] = {}
    for scope in ("project", "global"):
        try:
            text = visit.call("memory_list", scope=scope)
            scopes[scope] = re.findall(r"^- ([a-z0-9-]+): ?(.*)", text, re.MULTILINE)
        except HostError as error:
            scopes[scope] = str(error)
    return visit.render("notes.html", scopes=scopes)


def note(visit: Visit) -> Response:
    stored = _read(visit, visit.query)
    return _page(visit, stored, stored, None)


def save(visit: Visit) -> Response:
    typed = {key: visit.form.get(key, "") for key in ("name", "scope", "title", "body")}
    stored = typed | {"title": "Deleted note", "body": ""}
    with suppress(HostError):
        stored = _read(visit, typed)
    try:
        if visit.form.get("version") != _version(stored):
            raise HostError(CONFLICT)
        reply = visit.call("memory_write", **typed)
    except HostError as error:
        return _page(visit, stored, typed, str(error))
    text = f"Saved. {REDACTED}" if REDACTED in reply else "Saved."
    return visit.done(_undoable(text, stored), "/note", name=typed["name"], scope=typed["scope"])


def forget(visit: Visit) -> Response:
    stored = _read(visit, visit.form)
    visit.call("memory_forget", name=stored["name"], scope=stored["scope"])
    return visit.done(_undoable(f"Forgot “{stored['title']}”.", stored), "/notes")


def _read(visit: Visit, given: dict[str, str]) -> dict[str, str]:
    place = {"name": given.get("name", ""), "scope": given.get("scope", "global")}
    text = visit.call("memory_read", **place)
    if re.search(r"\n\[truncated to \d+ characters\]\Z", text):
        raise HostError("This note is longer than maxOutputChars. Edit its file instead.")
    title, _, body = text.removeprefix("# ").partition("\n\n")
    return place | {"title": title, "body": body}


def _undoable(text: str, stored: dict[str, str]) -> Notice:
    page = url("/note", name=stored["name"], scope=stored["scope"])
    return Notice(text, ("memory_write", stored), page)


def _version(note: dict[str, str]) -> str:
    return hashlib.sha256(f"{note['title']}\n{note['body']}".encode()).hexdigest()


def _page(
    visit: Visit, stored: dict[str, str], typed: dict[str, str], problem: str | None
) -> Response:
    return visit.render(
        "note.html",
        stored=stored,
        body=rendered(stored["body"]),
        version=_version(stored),
        typed=typed,
        problem=problem,
    )
