"""A person's changes to a note, which keep every byte that they did not touch."""

from dataclasses import dataclass, replace

from crystal_host import Deadline, ToolError, decode_text, one_line, redact
from crystal_records.markdown.splices import with_line_ends_of, with_new_lines_changed
from crystal_records.notes.note import MAX_BODY_CHARS, Note, Notes, file_for, with_plain_line_ends
from crystal_records.notes.scopes import Scope
from crystal_records.writing.editor import Outdated

MAX_HAND_WRITTEN_CHARS = 200_000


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
    """The file with another title, body or both. What is new in them is redacted."""
    note, (raw, mark, encoding) = Note.of_file(name, data), decode_text(data)
    text = with_plain_line_ends(raw)
    ending = "\n" if text.endswith("\n") else ""
    heading = text.removesuffix("\n").removesuffix(note.body)
    if title is not None:
        if not 0 < len(title := one_line(title)) <= 200:
            raise ToolError("A title needs 1 to 200 characters.")
        heading = f"# {with_new_lines_changed(note.title, title, redact)}\n\n"
    elif heading and not heading.endswith("\n"):
        heading += "\n\n"
    limit = MAX_BODY_CHARS if len(note.body) <= MAX_BODY_CHARS else MAX_HAND_WRITTEN_CHARS
    if body is not None and len(body) > limit:
        raise ToolError(f"This note can hold {limit:,} characters. Shorten it.")
    body = note.body if body is None else with_new_lines_changed(note.body, body, redact)
    newline = "\r\n" if "\r\n" in raw else "\n"
    return mark + with_line_ends_of(raw, heading + body + ending, newline).encode(encoding)
