"""Memory notes: listing, editing and forgetting them."""

from functools import partial
from typing import cast, get_args

from starlette.responses import Response

from crystal_dashboard import editing
from crystal_dashboard.editing import Stored, as_line, as_text
from crystal_dashboard.rendering import rendered
from crystal_dashboard.visit import Fields, NotFound, Visit, url
from crystal_host import HostError, redact
from crystal_records import REDACTED
from crystal_records.note_scopes import (
    NoteChange,
    ProjectNotesOff,
    Scope,
    bytes_of,
    edited,
    note_marks,
    notes_in,
)
from crystal_records.notes import NAME, Note, Notes, file_for
from crystal_records.writing.writer import Outdated, version_of


def listing(visit: Visit) -> Response:
    context = visit.context("memory")
    found: dict[Scope, list[Note]] = {}
    problems: dict[Scope, str] = {}
    for scope in get_args(Scope):
        try:
            notes = notes_in(scope, context)
            found[scope] = list(filter(None, map(partial(_listed, notes), notes.names())))
        except ProjectNotesOff as error:
            problems[scope] = f"{error} `crystal-host memory enable` switches it on."
        except (HostError, OSError) as error:
            problems[scope] = str(error)
    marks = partial(note_marks, context)
    return visit.render("notes.html", notes=found, problems=problems, marks=marks)


def note(visit: Visit) -> Response:
    scope, name = _named(visit)
    stored = Note.of_file(name, _bytes(visit))
    marks = note_marks(visit.context("memory"), scope, stored)
    values = {"scope": scope, "note": stored, "body": rendered(stored.body), "marks": marks}
    return editing.show(visit, "note.html", _stored(visit), **values)


def save(visit: Visit) -> Response:
    scope, name = _named(visit)
    page = url("/note", name=name, scope=scope)

    def write(changed: Fields) -> Response:
        if not changed:
            return visit.done("Nothing was changed.", page)
        before = _as_seen(visit)
        after = edited(name, before, changed.get("title"), changed.get("body"))
        change = NoteChange(scope, name, before, after)
        kept = Note.of_file(name, after)
        has_lost_secrets = any(
            redact(text) != text and getattr(kept, field) != text for field, text in changed.items()
        )
        text = f"Saved. {REDACTED}" if has_lost_secrets else "Saved."
        return change_note(visit, change, "edit note", text, page)

    return editing.save(visit, partial(_stored, visit), write, page)


def forget(visit: Visit) -> Response:
    scope, name = _named(visit)
    before = _as_seen(visit)
    change = NoteChange(scope, name, before, None)
    page = url("/note", name=name, scope=scope)
    text = f"Forgot “{Note.of_file(name, before).title}”."
    return change_note(visit, change, "forget note", text, "/notes", page)


def change_note(
    visit: Visit, change: NoteChange, logged_as: str, text: str, page: str, undone_at: str = ""
) -> Response:
    _apply(change, logged_as, visit)
    undo, redo = partial(_apply, change.reversed(), "undo"), partial(_apply, change, "undo")
    return visit.done(text, page, undone_at, undo, redo)


def _apply(change: NoteChange, logged_as: str, visit: Visit) -> None:
    context = visit.context("memory")
    with visit.logged(logged_as):
        change.apply(notes_in(change.scope, context), context.deadline)


def _listed(notes: Notes, name: str) -> Note | None:
    try:
        return notes.read(name)
    except (HostError, OSError) as error:
        return Note(name, "Cannot be read", str(error))


def _named(visit: Visit) -> tuple[Scope, str]:
    given = visit.form or visit.query
    scope, name = given.get("scope", "global"), given.get("name", "")
    if scope not in get_args(Scope) or not NAME.fullmatch(name):
        raise NotFound("There is no such note. The Notes page lists them.")
    return cast(Scope, scope), name


def _bytes(visit: Visit) -> bytes:
    scope, name = _named(visit)
    notes = notes_in(scope, visit.context("memory"))
    # Reading it as a note first refuses a file that is too large, or is no text.
    data = bytes_of(notes, file_for(name)) if notes.read(name) else None
    if data is None:
        raise NotFound("That note is not there. If it was forgotten, the Trash has it.")
    return data


def _as_seen(visit: Visit) -> bytes:
    data = _bytes(visit)
    present = version_of(data)
    if visit.form.get("version", present) != present:
        raise Outdated
    return data


def _stored(visit: Visit) -> Stored:
    data = _bytes(visit)
    note = Note.of_file(_named(visit)[1], data)
    return Stored(version_of(data), {"title": as_line(note.title), "body": as_text(note.body)})
