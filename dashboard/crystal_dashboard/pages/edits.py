"""Changing a record, and undoing any change."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from crystal_dashboard.site import Notice, Visit, url
from crystal_host import HostError
from crystal_records import REDACTED, Record
from crystal_records.model.outcomes import Changed, Unchanged

_NOT_UNDONE = {
    Unchanged.REVISION_CONFLICT: "The record has changed again since, so nothing was undone.",
    Unchanged.NOT_FOUND: "The record is no longer there, so nothing was undone.",
}
_MARKS: dict[str, tuple[str, dict[str, str]]] = {
    "private": ("Made private.", {"visibility": "private"}),
    "shared": ("No longer private.", {"visibility": "internal"}),
    "reject": ("Rejected.", {"validity": "rejected"}),
    "accept": ("No longer rejected.", {"validity": "valid"}),
}


class EditConflict(HostError):
    def __init__(self) -> None:
        super().__init__("This record changed while you had it open.")


def version(record: Record) -> str:
    """An editor changes a file without raising its revision, so the text counts too."""
    return f"{record.revision}:{record.digest}"


def form(visit: Visit) -> Response:
    record = visit.record()
    return _form(visit, record, _as_typed(record), None)


def save(visit: Visit) -> Response:
    shown = _as_typed(None)
    typed = {name: visit.form.get(name, "") for name in shown}
    record = None
    try:
        record = visit.record()
        if visit.form.get("version") != version(record):
            raise EditConflict
        shown = _as_typed(record)
        changes: dict[str, Any] = {n: text for n, text in typed.items() if text.strip() != shown[n]}
        if "tags" in changes:
            changes["tags"] = changes["tags"].split(",")
        if not changes:
            return visit.done(Notice("Nothing was changed."), "/record", id=record.id)
        return _update(visit, record, changes, "Saved.")
    except HostError as error:
        # Whatever went wrong, the person's text comes back to them.
        return _form(visit, record and visit.vault.get(record.id), typed, error)


def mark(visit: Visit) -> Response:
    record = visit.record()
    if visit.form.get("mark") not in _MARKS:
        raise HostError(f"Choose one of: {', '.join(_MARKS)}.")
    done, changes = _MARKS[visit.form["mark"]]
    if visit.form["mark"] == "reject":
        changes = changes | {"rejected_reason": visit.form.get("reason", "")}
    return _update(visit, record, changes, done)


def forget(visit: Visit) -> Response:
    record = visit.record()
    visit.call("forget_record", id=record.id)
    undo = "restore_record", {"id": record.id}
    notice = Notice(f"Forgot “{record.title}”.", undo, url("/record", id=record.id))
    return visit.done(notice, "/", namespace=record.namespace)


def undo(visit: Visit) -> Response:
    key = visit.form.get("done", "")
    notice = visit.site.notices.get(key)
    if notice is None or notice.undo is None:
        raise HostError("That can no longer be undone from here.")
    tool, arguments = notice.undo
    outcome = visit.call(tool, **arguments).value
    if isinstance(outcome, Unchanged):
        raise HostError(_NOT_UNDONE[outcome])
    visit.site.notices[key] = Notice("Undone.")
    joiner = "&" if "?" in notice.undone_at else "?"
    return RedirectResponse(f"{notice.undone_at}{joiner}done={key}", 303)


def _update(visit: Visit, record: Record, changes: dict[str, Any], done: str) -> Response:
    result = visit.call("update_memory", id=record.id, expected_revision=record.revision, **changes)
    if not isinstance(changed := result.value, Changed):
        raise EditConflict
    before: dict[str, Any] = {
        **_as_typed(record),
        "tags": record.tags,
        "visibility": record.text("visibility").lower() or "internal",
        "validity": "rejected" if record.rejected else "valid",
    }
    restore = {name: before[name] for name in changes if name in before}
    if restore.get("validity") == "rejected":
        restore["rejected_reason"] = record.text("rejected_reason") or "No reason was given."
    which = {"id": record.id, "expected_revision": changed.record.revision}
    undo = "update_memory", which | restore
    text = f"{done} {REDACTED}" if changed.redacted else done
    return visit.done(Notice(text, undo, url("/record", id=record.id)), "/record", id=record.id)


def _as_typed(record: Record | None) -> dict[str, str]:
    return {
        "title": record.title if record else "",
        "content": record.content.replace("\r\n", "\n") if record else "",
        "tags": ", ".join(record.tags) if record else "",
        "status": record.text("status") if record else "",
    }


def _form(
    visit: Visit, record: Record | None, typed: dict[str, str], problem: HostError | None
) -> Response:
    return visit.render(
        "edit.html",
        record=record,
        version=version(record) if record else "",
        typed=typed,
        problem=problem and str(problem),
        theirs=_as_typed(record) if record and isinstance(problem, EditConflict) else None,
    )
