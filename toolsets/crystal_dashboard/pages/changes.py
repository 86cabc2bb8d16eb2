"""Changing a record, by a text form or by one click, and undoing any change."""

import csv
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from starlette.responses import Response

from crystal_dashboard import editing
from crystal_dashboard.editing import NEW, Stored, as_line, as_text
from crystal_dashboard.pages.conversation import finding_named, take_from_session
from crystal_dashboard.pages.review import refuse_changed_code
from crystal_dashboard.pages.sessions import session_named
from crystal_dashboard.visit import EVERY_NAMESPACE, MAX_KEPT, Fields, Notice, Visit, url
from crystal_host import HostError, Result, read_json, update_json
from crystal_records import REDACTED, Record, marks
from crystal_records.model.reach import VERBATIM, project_namespace
from crystal_records.model.record import SESSION_TYPE
from crystal_records.review import checked_in_full
from crystal_records.staleness.changes import code_state
from crystal_records.writing.moving import linked_tasks, stage_move
from crystal_records.writing.writer import Outdated, stage_undo

TYPES = ("code_fact", "decision", "mistake", "pattern")

# What a new memory can start from.
_SOURCES = ("supersedes", "session", "finding")

# What each mark's button says afterwards, the tool that it calls, and with what.
_MARKS: dict[str, tuple[str, str, dict[str, object]]] = {
    "private": ("Made private.", "update_memory", {"visibility": "private"}),
    "shared": ("No longer private.", "update_memory", {"visibility": "internal"}),
    "reject": ("Rejected.", "update_memory", {"validity": "rejected"}),
    "accept": ("No longer rejected.", "update_memory", {"validity": "valid"}),
    "pin": ("Pinned.", "remember", {"pinned": True}),
    "unpin": ("No longer pinned.", "remember", {"pinned": False}),
    "importance": ("The importance is set.", "remember", {}),
}


def form(visit: Visit) -> Response:
    record = checked_in_full(visit.vault, visit.shown().record)
    values = {"stale": record.stale, "code": code_state(visit.vault.checkout, record)}
    return editing.show(visit, "edit.html", _stored(visit), record=record, **values)


def save(visit: Visit) -> Response:
    key = visit.form.get("id", "")
    page = visit.back(url("/record", id=key))

    def write(changed: Fields) -> Response:
        is_confirmed = bool(visit.form.get("confirm"))
        if not (changed or is_confirmed):
            return visit.done("Nothing was changed.", page)
        record = visit.as_seen()
        if is_confirmed:
            refuse_changed_code(visit, record, visit.form.get("seen_code", ""))
        if not changed:
            return visit.done(f"Confirmed. {_confirm(visit, record)}".strip(), page)
        _refuse_blank(changed, "title", "content")
        arguments: dict[str, Any] = {name: text.strip() for name, text in changed.items()}
        if "tags" in changed:
            arguments["tags"] = _split_items(changed["tags"])
        text = _saved(_update(visit, record, arguments))
        if is_confirmed:
            try:
                text = f"{text} {_confirm(visit, record)}".strip()
            except HostError as error:
                text += f" It is still marked stale: {error}"
        return visit.done(text, page)

    return editing.save(visit, partial(_stored, visit), write, url("/record/edit", id=key))


def new_form(visit: Visit) -> Response:
    if saved := _saved_by(visit, visit.query.get("sent", "")):
        return visit.redirect(url("/record/edit", id=saved["id"], saved="yes", back=visit.back("")))
    replaced = visit.vault.get(visit.query.get("supersedes", ""))
    source = {name: visit.query[name] for name in _SOURCES if name in visit.query}
    own_type = [replaced.type] if replaced and replaced.type not in (*TYPES, "note") else []
    values = {"types": [*TYPES, *own_type], "replaced": replaced, "source": source}
    return editing.show(visit, "new.html", _starting_point(visit, source), **values)


def create(visit: Visit) -> Response:
    typed, key = visit.form, visit.form.get("supersedes", "")
    if typed.get("session"):
        take_from_session(visit)
    if saved := _saved_by(visit, typed.get("once", "")):
        # Sent again with other text, it corrects that memory, unless someone else has changed it.
        visit.form = typed | saved | {"over": saved["version"], "shown_at": ""}
        return save(visit)
    read = partial(_starting_point, visit, typed)
    if key and visit.shown(key).record.superseded:
        raise HostError("Another memory has already taken its place. Nothing was saved.")

    def write(changed: Fields) -> Response:
        _refuse_blank(typed, "title", "content")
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
            arguments["repo"] = VERBATIM + namespace
        result = visit.call("remember", **arguments, json=True)
        record, version = visit.shown(result.data["id"])
        _note_saved(visit, {"id": record.id, "version": version})
        text = f"{_saved(result)} {_pinned(visit, record)}" if record.pinned else _saved(result)
        page = visit.back(url("/record", id=record.id))
        undone_at = url("/record", id=key) if key else url("/", namespace=namespace)
        return visit.done(text, page, visit.back(undone_at))

    return editing.save(visit, read, write, url("/record/new", supersedes=key))


def mark(visit: Visit) -> Response:
    record, name = visit.as_seen(), visit.form.get("mark", "")
    if name not in _MARKS:
        raise HostError(f"Choose one of: {', '.join(_MARKS)}.")
    done, tool, changes = _MARKS[name]
    _refuse_blank(visit.form, "reason")
    typed = {
        "reject": {"rejected_reason": visit.form.get("reason", "")},
        "importance": {"importance": visit.form.get("importance", "")},
    }
    visit.call(tool, id=record.id, **changes, **typed.get(name, {}))
    if name == "pin":
        done = _pinned(visit, record)
    elif name == "shared" and record.is_task_archive:
        done = "No longer private itself. An archive stays hidden while its task is private."
    return visit.done(done, url("/record", id=record.id))


def forget(visit: Visit) -> Response:
    record = visit.as_seen()
    visit.call("forget_record", id=record.id)
    listing = {"handoff": "/handoffs", "task": "/tasks"}.get(record.kind, "/")
    page = url(listing, namespace=record.namespace)
    return visit.done(f"Forgot “{record.title}”.", page, url("/record", id=record.id))


def move(visit: Visit) -> Response:
    vault, record = visit.vault, visit.as_seen()
    target = vault.namespace_meant(visit.form.get("to", ""))
    with visit.logged("move"), vault.writing(alone=True) as writer:
        tied = linked_tasks(vault.backend, [record])
        moved = stage_move(writer, [record, *tied], target)
    if not moved:
        return visit.done("It is already there.", url("/record", id=record.id))
    text = f"Moved to {target}."
    if tied:
        text += f" The tasks tied to it went along: {', '.join(task.title for task in tied)}."
    is_read = target == vault.namespace() or vault.is_user_wide(target)
    if not (is_read or target.startswith(project_namespace(""))):
        text += " No repository has that namespace, so only agents that name it will see this."
    elif not (is_read or target in visit.namespaces):
        text += " That namespace is new."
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
                stage_undo(writer, notice.files)
        if notice.undo:
            notice.undo(visit)
    except Outdated:
        raise HostError("It has changed again since, so nothing was undone.") from None
    text, button = ("Undone.", "Redo") if notice.button == "Undo" else ("Done again.", "Undo")
    del visit.state.notices[key]
    # A form that is sent again after this is meant again.
    visit.state.answers.clear()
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
        arguments = visit.validated(tool.name, {"id": record.id, **others}) | unchecked
        return tool.run(arguments, visit.context("vault"))


def _confirm(visit: Visit, record: Record) -> str:
    """Returns what the person should know about it, if anything."""
    reply = visit.call("remember", id=record.id, confirm=True, json=True)
    return str(reply.data.get("caveat", ""))


def _refuse_blank(fields: Fields, *names: str) -> None:
    """The tools take a blank for an argument that an agent did not mean, and would skip it."""
    for name in names:
        if name in fields and not fields[name].strip():
            raise HostError(f"The {name} cannot be empty.")


def _pinned(visit: Visit, record: Record) -> str:
    if states := ["private", *marks(record)] if record.private else marks(record):
        return f"Pinned, but no briefing shows it while it is {' and '.join(states)}."
    if record.type == SESSION_TYPE:
        return "Pinned, but no briefing shows it while it is a session's summary."
    place = "" if visit.vault.is_user_wide(record.namespace) else f" in {record.namespace}"
    return f"Pinned. Every briefing{place} now shows it."


def _saved_file(visit: Visit) -> Path:
    """The memory that each New form has saved. It is a file, since Back outlives a restart."""
    return visit.host.places.home / "cache/dashboard-forms.json"


def _saved_by(visit: Visit, once: str) -> Fields | None:
    with suppress(HostError, OSError):
        saved: Fields | None = read_json(_saved_file(visit)).get(once) if once else None
        return saved if saved and visit.vault.get(saved["id"]) else None
    return None


def _note_saved(visit: Visit, saved: Fields) -> None:
    with suppress(HostError, OSError), update_json(_saved_file(visit)) as forms:
        forms[visit.form.get("once", "")] = saved
        for once in list(forms)[:-MAX_KEPT]:
            del forms[once]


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
        finding = finding_named(visit, session, given.get("finding", ""))
        fields |= {"title": finding.title, "content": as_text(finding.text), "type": finding.type}
        fields |= {"files": _join_items(finding.files), "namespace": session.namespace}
    return Stored(NEW, fields)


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
