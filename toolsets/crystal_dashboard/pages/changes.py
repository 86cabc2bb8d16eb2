"""Changing a record, by a text form or by one click, and undoing any change."""

import csv
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.responses import Response

from crystal_dashboard import editing
from crystal_dashboard.editing import Stored, as_line, as_text
from crystal_dashboard.pages.sessions import findings_of, session_named
from crystal_dashboard.visit import EVERY_NAMESPACE, Fields, Notice, Visit, url
from crystal_host import HostError, Result
from crystal_records import REDACTED, Record
from crystal_records.review import checked_in_full
from crystal_records.writing.moving import stage_move
from crystal_records.writing.undoing import stage_undo
from crystal_records.writing.writer import Outdated

TYPES = ("code_fact", "decision", "mistake", "pattern")

# What each mark's button says afterwards, the tool that it calls, and with what.
_MARKS: dict[str, tuple[str, str, dict[str, object]]] = {
    "private": ("Made private.", "update_memory", {"visibility": "private"}),
    "shared": ("No longer private.", "update_memory", {"visibility": "internal"}),
    "reject": ("Rejected.", "update_memory", {"validity": "rejected"}),
    "accept": ("No longer rejected.", "update_memory", {"validity": "valid"}),
    "pin": ("Pinned. Every briefing now shows it.", "remember", {"pinned": True}),
    "unpin": ("No longer pinned.", "remember", {"pinned": False}),
    "confirm": ("Confirmed.", "remember", {"confirm": True}),
    "importance": ("The importance is set.", "remember", {}),
}


def form(visit: Visit) -> Response:
    record = visit.vault.get(visit.query.get("id", ""))
    stale = checked_in_full(visit.vault, record).stale if record else ""
    return editing.show(visit, "edit.html", partial(_stored, visit), record=record, stale=stale)


def save(visit: Visit) -> Response:
    key = visit.form.get("id", "")
    page = visit.back(url("/record", id=key))

    def write(changed: Fields) -> Response:
        record = visit.as_seen()
        arguments: dict[str, Any] = {name: text.strip() for name, text in changed.items()}
        if "tags" in changed:
            arguments["tags"] = _split_items(changed["tags"])
        text = _saved(_update(visit, record, arguments))
        if visit.form.get("confirm"):
            try:
                visit.call("remember", id=record.id, confirm=True)
            except HostError as error:
                text += f" It is still marked stale: {error}"
        return visit.done(text, page)

    form_page = url("/record/edit", id=key, back=visit.back(""))
    return editing.save(visit, partial(_stored, visit), write, form_page, page)


def new_form(visit: Visit) -> Response:
    replaced = visit.vault.get(visit.query.get("supersedes", ""))
    read = partial(_starting_point, visit, visit.query)
    own_type = [replaced.type] if replaced and replaced.type not in (*TYPES, "note") else []
    return editing.show(visit, "new.html", read, types=[*TYPES, *own_type], replaced=replaced)


def create(visit: Visit) -> Response:
    typed, key = visit.form, visit.form.get("supersedes", "")
    read = partial(_starting_point, visit, typed)

    def write(changed: Fields) -> Response:
        arguments: dict[str, Any] = {
            "tags": _split_items(typed.get("tags", "")),
            "files": _split_items(typed.get("files", "")),
            "importance": typed.get("importance", "3"),
            "pinned": typed.get("pinned") == "yes",
        }
        if typed.get("type"):
            arguments["type"] = typed["type"]
        if key:
            # The successor inherits every field that was left as it was.
            arguments = {name: value for name, value in arguments.items() if name in changed}
        arguments |= {"title": typed.get("title", ""), "content": typed.get("content", "")}
        namespace = visit.vault.namespace(typed.get("namespace"))
        if key:
            arguments["supersedes"] = visit.as_seen(key).id
        elif visit.vault.is_user_wide(namespace):
            arguments["is_global"] = True
        elif namespace != visit.vault.namespace():
            arguments["repo"] = f"namespace:{namespace}"
        result = visit.call("remember", **arguments, json=True)
        page = visit.back(url("/record", id=result.data["id"]))
        return visit.done(_saved(result), page, visit.back(url("/", namespace=namespace)))

    page = url("/record/new", supersedes=key, back=visit.back(""))
    return editing.save(visit, read, write, page, "/", always=True)


def mark(visit: Visit) -> Response:
    record, name = visit.as_seen(), visit.form.get("mark", "")
    if name not in _MARKS:
        raise HostError(f"Choose one of: {', '.join(_MARKS)}.")
    done, tool, changes = _MARKS[name]
    typed = {
        "reject": {"rejected_reason": visit.form.get("reason", "")},
        "importance": {"importance": visit.form.get("importance", "")},
    }
    visit.call(tool, id=record.id, **changes, **typed.get(name, {}))
    return visit.done(done, url("/record", id=record.id))


def forget(visit: Visit) -> Response:
    record = visit.as_seen()
    visit.call("forget_record", id=record.id)
    page = url("/", namespace=record.namespace)
    return visit.done(f"Forgot “{record.title}”.", page, url("/record", id=record.id))


def move(visit: Visit) -> Response:
    record, target = visit.as_seen(), visit.form.get("to", "").strip()
    if not 0 < len(target) <= 100 or not target.isprintable() or target == EVERY_NAMESPACE:
        raise HostError("Name a namespace of 1 to 100 characters, such as project/shop.")
    vault = visit.vault
    with visit.logged("move"), vault.writing(alone=True) as writer:
        moved = stage_move(writer, vault.access, [record], vault.namespace(target))
    text = f"Moved to {vault.namespace(target)}." if moved else "It is already there."
    return visit.done(text, url("/record", id=record.id))


def undo(visit: Visit) -> Response:
    """Undoing is a change like any other, and its own undoing is called Redo."""
    key = visit.form.get("done", "")
    notice = visit.state.notices.get(key)
    if notice is None or not (notice.files or notice.undo):
        raise HostError("That was already undone, or can no longer be undone from here.")
    try:
        if notice.files:
            with visit.logged("undo"), visit.vault.writing(alone=True) as writer:
                stage_undo(writer, visit.vault.backend, notice.files)
        if notice.undo:
            notice.undo(visit)
    except Outdated:
        raise HostError("It has changed again since, so nothing was undone.") from None
    text, button = ("Undone.", "Redo") if notice.button == "Undo" else ("Done again.", "Undo")
    visit.state.notices[key] = Notice(text)
    page, other = notice.pages
    again = Notice(text, visit.editor.committed, notice.redo, notice.undo, (other, page), button)
    return visit.tell(again, page)


def _update(visit: Visit, record: Record, changes: dict[str, Any]) -> Result:
    """A field written by hand may be past the tool's limits, and must still be correctable."""
    tool = visit.host.catalog().find("update_memory").tool

    def passes_unchanged(name: str) -> bool:
        stored = getattr(record, name)
        with suppress(HostError):
            return bool(tool.validate({"id": record.id, name: stored})[name] == stored)
        return False

    unchecked = {name: new for name, new in changes.items() if new and not passes_unchanged(name)}
    if not unchecked:
        return visit.call("update_memory", id=record.id, **changes)
    others = {name: new for name, new in changes.items() if name not in unchecked}
    with visit.logged("edit"):
        arguments = tool.validate({"id": record.id, **others}) | unchecked
        return tool.run(arguments, visit.context("vault"))


def _saved(result: Result) -> str:
    return f"Saved. {REDACTED}" if REDACTED in result.text else "Saved."


def _stored(visit: Visit) -> Stored:
    record, version = visit.shown()
    return Stored(version, _fields(record))


def _fields(record: Record) -> Fields:
    return {
        "title": as_line(record.title),
        "content": as_text(record.content),
        "tags": _join_items(record.tags),
        "status": as_line(record.text("status")),
    }


def _starting_point(visit: Visit, given: Fields) -> Stored:
    """An empty memory, or one filled in from the memory that it replaces or from a session."""
    namespace = visit.vault.namespace() if visit.namespace == EVERY_NAMESPACE else visit.namespace
    fields = dict.fromkeys(("title", "content", "type", "tags", "files"), "")
    fields |= {"importance": "3", "pinned": "no", "namespace": namespace}
    if given.get("supersedes"):
        old, version = visit.shown(given["supersedes"])
        fields |= _fields(old) | {"type": "" if old.type == "note" else old.type}
        fields["files"] = _join_items(old.items("related_files"))
        fields |= {"importance": str(old.importance), "pinned": "yes" if old.pinned else "no"}
        return Stored(version, fields)
    if given.get("session"):
        session = session_named(visit, given["session"])
        if finding := findings_of(session).get(given.get("finding", "")):
            fields |= {"title": finding.title, "content": finding.text, "type": finding.type}
            fields["namespace"] = session.namespace
    return Stored("new", fields)


def _join_items(items: list[str]) -> str:
    """With commas between, and in quotation marks if it holds either."""
    escaped = (item.replace('"', '""') for item in items)
    return as_line(
        ", ".join(f'"{item}"' if "," in item or '"' in item else item for item in escaped)
    )


def _split_items(text: str) -> list[str]:
    try:
        items = next(csv.reader([as_line(text)], skipinitialspace=True), [])
    except csv.Error:
        raise HostError("That list is too long. Shorten it.") from None
    return list(filter(None, map(str.strip, items)))
