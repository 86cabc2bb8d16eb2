"""Memory notes. They belong to another set, so even reading them goes through its tools."""

import hashlib
from contextlib import suppress

from starlette.responses import Response

from crystal_dashboard.markdown import rendered
from crystal_dashboard.site import CallFailed, Notice, Visit, url
from crystal_host import HostError
from crystal_records import REDACTED

SCOPES = ("project", "global")
CONFLICT = "This note changed while you had it open. Saving again replaces the text shown above."


def listing(visit: Visit) -> Response:
    notes: dict[str, dict[str, str]] = {}
    problems: dict[str, CallFailed] = {}
    for scope in SCOPES:
        try:
            notes[scope] = visit.call("memory_list", scope=scope).value
        except CallFailed as error:
            problems[scope] = error
    return visit.render("notes.html", scopes=SCOPES, notes=notes, problems=problems)


def note(visit: Visit) -> Response:
    stored = _read(visit, visit.query)
    return _page(visit, stored, stored, None)


def save(visit: Visit) -> Response:
    typed = {key: visit.form.get(key, "") for key in ("name", "scope", "title", "body")}
    stored = typed | {"title": "Deleted note", "body": ""}
    try:
        with suppress(CallFailed):
            stored = _read(visit, typed, to_change=True)
        if visit.form.get("version") != _version(stored):
            raise HostError(CONFLICT)
        redacted = visit.call("memory_write", **typed).value["redacted"]
    except HostError as error:
        return _page(visit, stored, typed, str(error))
    text = f"Saved. {REDACTED}" if redacted else "Saved."
    return visit.done(_undoable(text, stored), "/note", name=typed["name"], scope=typed["scope"])


def forget(visit: Visit) -> Response:
    stored = _read(visit, visit.form, to_change=True)
    visit.call("memory_forget", name=stored["name"], scope=stored["scope"])
    return visit.done(_undoable(f"Forgot “{stored['title']}”.", stored), "/notes")


def _read(visit: Visit, given: dict[str, str], to_change: bool = False) -> dict[str, str]:
    place = {"name": given.get("name", ""), "scope": given.get("scope", "global")}
    found = visit.call("memory_read", **place).value
    if to_change and found["too_long"]:
        raise HostError("This note is too long for Undo to put back. Change its file instead.")
    return place | {"title": found["title"], "body": found["body"]}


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
