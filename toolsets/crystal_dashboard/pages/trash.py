"""What was forgotten: records, and earlier versions of notes."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from starlette.responses import Response

from crystal_dashboard.pages.notes import change_note
from crystal_dashboard.visit import Notice, Visit
from crystal_host import HostError
from crystal_records.note_scopes import NoteChange, Scope, bytes_of, notes_by_scope
from crystal_records.notes import Note, Notes, TrashedNote, file_for
from crystal_records.writing import purging
from crystal_records.writing.succession import RecordFile, trashed
from crystal_records.writing.writer import Outdated, version_of

_NO_LONGER_THERE = "That has left the trash since you opened this page."


class OldNote(NamedTuple):
    scope: Scope
    notes: Notes
    trashed: TrashedNote

    @property
    def key(self) -> str:
        return f"{self.scope}/{self.trashed.id}"


def listing(visit: Visit) -> Response:
    backend, page = visit.vault.backend, slice(visit.offset, visit.page_end)
    times, old_notes = backend.trashed(), _old_notes(visit)
    records = [
        (item, version_of(item.data), datetime.fromtimestamp(times[item.path], UTC))
        for item in trashed(backend, list(times)[page])
    ]
    return visit.render(
        "trash.html",
        records=records,
        record_count=len(times),
        notes=[_described(old) for old in old_notes[page]],
        note_count=len(old_notes),
        more=max(len(times), len(old_notes)) > page.stop,
    )


def restore(visit: Visit) -> Response:
    page = visit.back("/trash")
    if "note" in visit.form:
        old = _old_note(visit)
        name, data = old.trashed.name, bytes_of(old.notes, old.trashed.file)
        present = bytes_of(old.notes, file_for(name))
        if visit.form.get("version") != version_of(present):
            raise Outdated(f"The note “{name}” has changed since you opened this page.")
        change = NoteChange(old.scope, name, present, data)
        return change_note(visit, change, "restore note", f"Restored the note “{name}”.", page)
    record = _as_seen(visit).record
    visit.call("restore_record", id=record.id)
    return visit.done(f"Restored “{record.title}”.", page)


def purge(visit: Visit) -> Response:
    with visit.logged("purge"):
        if "note" in visit.form:
            old = _old_note(visit)
            old.notes.purge(old.trashed.file, visit.context("memory").deadline)
            is_live = bytes_of(old.notes, file_for(old.trashed.name)) is not None
            notice = Notice("Purged.", purged=[] if is_live else [old.trashed.name])
        else:
            notice = _purge_record(visit, _as_seen(visit))
    # Undo holds old text, and must not bring it back.
    visit.state.notices.clear()
    return visit.tell(notice, visit.back("/trash"))


def _purge_record(visit: Visit, item: RecordFile) -> Notice:
    vault, record = visit.vault, item.record
    if vault.get(record.id):
        purging.purge(vault, [record.id], staying=[record.id])
        return Notice("Purged this old copy. The record itself is still in the vault.")
    records = purging.with_copies(vault.backend, [record])
    ids, copies = [each.id for each in records], ", ".join(each.code for each in records[1:])
    purging.purge(vault, ids)
    return Notice(f"Purged, with its copies: {copies}." if copies else "Purged.", purged=ids)


def _as_seen(visit: Visit) -> RecordFile:
    backend, path = visit.vault.backend, visit.form.get("path", "")
    for item in trashed(backend, [path] if path in backend.trashed() else []):
        if (version := version_of(item.data)) == visit.form.get("version"):
            visit.editor.seen[path] = version
            return item
    raise HostError(_NO_LONGER_THERE)


def _old_notes(visit: Visit) -> list[OldNote]:
    if "memory" not in visit.host.catalog().active:
        return []
    places = notes_by_scope(visit.context("memory"))
    found = [
        OldNote(scope, notes, old) for scope, notes in places.items() for old in notes.trashed()
    ]
    return sorted(found, key=lambda old: old.trashed.time, reverse=True)


def _old_note(visit: Visit) -> OldNote:
    for old in _old_notes(visit):
        if old.key == visit.form["note"]:
            return old
    raise HostError(_NO_LONGER_THERE)


def _described(old: OldNote) -> tuple[OldNote, Note, str]:
    """With its text, and the version of the note that restoring it would replace."""
    name = old.trashed.name
    note = Note(name, name, "Its text cannot be read.")
    with suppress(HostError):
        note = Note.of_file(name, bytes_of(old.notes, old.trashed.file) or b"")
    return old, note, version_of(bytes_of(old.notes, file_for(name)))
