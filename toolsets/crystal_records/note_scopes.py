"""Which notes a scope means and whether it is switched on, and a person's changes to a note."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from crystal_agents.instructions import NOTES_FOLDER
from crystal_host import (
    Context,
    Deadline,
    HostError,
    ToolError,
    decode_text,
    one_line,
    read_json,
    redact,
)
from crystal_records import render
from crystal_records.markdown.document import Document
from crystal_records.markdown.frontmatter import Unusable
from crystal_records.markdown.splices import with_line_ends_of, with_new_lines_changed
from crystal_records.model.record import Record
from crystal_records.notes import (
    MAX_BODY_CHARS,
    FolderNotes,
    Note,
    Notes,
    file_for,
    refuse_links,
    with_plain_line_ends,
)
from crystal_records.staleness import marks
from crystal_records.staleness.checkout import Checkout
from crystal_records.staleness.dead_claims import DeadClaims
from crystal_records.staleness.evidence import INCOMPLETE
from crystal_records.storage import team_of
from crystal_records.writing.writer import Outdated

Scope = Literal["global", "project"]

MAX_HAND_WRITTEN_CHARS = 200_000

REPLACED_BY_NOTES = "memories replaced by notes"
"""In a call's state: the ids of the memories whose notes the team has since corrected."""

SAME_AS_MEMORY = "same_as_memory"
"""The key of a published note that a search leaves out, since it finds the memory itself."""

_OFF = "Project memory is not enabled for this workspace."


class ProjectNotesOff(ToolError):
    """The workspace has not switched project notes on."""


def switch_file(context: Context) -> Path:
    """The workspace's `memory.json`."""
    if context.project_data_dir is None:
        raise ToolError("Project memory is unavailable in this host.")
    path = context.project_data_dir / "memory.json"
    refuse_links(path, context.workspace)
    return path


def notes_in(scope: Scope, context: Context) -> Notes:
    if scope == "global":
        if shared := _team_notes(context):
            return shared
        notes = home_notes(context)
        if not context.data_dir.is_dir():
            raise ToolError("Memory is unavailable in this host.")
        return notes
    switch = switch_file(context)
    if not _is_on(switch):
        raise ProjectNotesOff(_OFF)
    refuse_links(switch.with_name("notes"), context.workspace)
    return FolderNotes(switch.with_name("notes"))


def home_notes(context: Context) -> FolderNotes:
    """The global notes in the home, which are not used while the vault is in a database."""
    folder = context.data_dir / "notes"
    refuse_links(folder, context.data_dir.parent)
    return FolderNotes(folder)


def _team_notes(context: Context) -> Notes | None:
    return team.notes(context.deadline) if (team := team_of(context.host)) else None


def _is_on(switch: Path) -> bool:
    try:
        return read_json(switch).get("enabled") is True
    except HostError as error:
        raise ProjectNotesOff(f"{_OFF} {error}") from None
    except OSError as error:
        raise ProjectNotesOff(f"{_OFF} {switch} could not be read: {error.strerror}.") from None


def notes_by_scope(context: Context) -> dict[Scope, Notes]:
    """The global notes, and this workspace's if they are switched on."""
    found: dict[Scope, Notes] = {"global": _team_notes(context) or home_notes(context)}
    if context.project_data_dir is not None:
        with suppress(ProjectNotesOff):
            found["project"] = notes_in("project", context)
    return found


def fields_of(note: Note) -> dict[str, Any]:
    """A published note's frontmatter. If that is damaged, the note must not look checked."""
    try:
        return Document.parse(note.frontmatter.encode()).fields if note.frontmatter else {}
    except Unusable:
        return {"evidence": [INCOMPLETE]}


def code_fields(context: Context, scope: Scope, note: Note) -> dict[str, Any]:
    """What ties a project's note to the code. A repository may set no other key of a record."""
    if scope == "global":
        return {}
    fields = {"git_repo": context.repository, "evidence": fields_of(note).get("evidence")}
    fields["adopted_from"] = f"{NOTES_FOLDER}/{file_for(note.name)}"
    return {key: value for key, value in fields.items() if value}


def note_marks(context: Context, scope: Scope, note: Note) -> str:
    """Such as ` [stale: REASON]`, as a memory would have."""
    if not (fields := code_fields(context, scope, note)):
        return ""
    # One checkout for the whole call, so that its time limit covers all the notes.
    checkout = context.state.setdefault(Checkout, Checkout.holding(context.workspace))
    record = Record(note.name, fields, f"# {note.title}\n{note.body}", 0)
    [record] = marks.all_checked(checkout, [record], lambda _: True)
    return render.marks(DeadClaims.of(checkout, context).marked(record) if checkout else record)


@dataclass(frozen=True)
class NoteChange:
    """A note's bytes before and after. None means that there is no note."""

    scope: Scope
    name: str
    before: bytes | None
    after: bytes | None

    def reversed(self) -> "NoteChange":
        return replace(self, before=self.after, after=self.before)

    def apply(self, notes: Notes, deadline: Deadline) -> None:
        """Refuses unless the note is still `before`. Whatever it replaces goes to the trash."""
        with notes.held(deadline):
            if bytes_of(notes, file_for(self.name)) != self.before:
                raise Outdated
            if self.after is None:
                notes.forget(self.name, deadline)
                return
            for old in notes.trashed():
                if old.name == self.name and bytes_of(notes, old.file) == self.after:
                    notes.restore(old, deadline)
                    return
            notes.write(self.name, self.after, deadline)


def bytes_of(notes: Notes, file: str) -> bytes | None:
    stored = notes.read_file(file)
    return stored[0] if stored else None


def edited(name: str, data: bytes, title: str | None, body: str | None) -> bytes:
    """The file with another title, body or both, redacted. Every other byte is kept."""
    note, (raw, mark, encoding) = Note.of_file(name, data), decode_text(data)
    text = with_plain_line_ends(raw)
    ending = "\n" if text.endswith("\n") else ""
    heading = text.removesuffix("\n").removesuffix(note.body)
    if title is not None:
        title = one_line(title)
        if not 0 < len(title) <= 200:
            raise ToolError("A title needs 1 to 200 characters.")
        heading = f"{note.frontmatter}# {with_new_lines_changed(note.title, title, redact)}\n\n"
    elif heading and not heading.endswith("\n"):
        heading += "\n\n"
    limit = MAX_BODY_CHARS if len(note.body) <= MAX_BODY_CHARS else MAX_HAND_WRITTEN_CHARS
    if body is not None and len(body) > limit:
        raise ToolError(f"This note can hold {limit:,} characters. Shorten it.")
    body = note.body if body is None else with_new_lines_changed(note.body, body, redact)
    newline = "\r\n" if "\r\n" in raw else "\n"
    return mark + with_line_ends_of(raw, heading + body + ending, newline).encode(encoding)
