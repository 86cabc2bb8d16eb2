"""The four memory tools."""

from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from crystal_host import Context, HostError, ToolError, one_line, redact
from crystal_records.note_scopes import Scope, note_marks, notes_in
from crystal_records.notes.note import MAX_BODY_CHARS, NAME, Note, Notes

PREVIEW_CHARS = 120


def _check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError("must be 1 to 64 characters of lowercase letters, digits and hyphens")
    return name


Name = Annotated[str, Field(description="A slug: a-z, 0-9 and hyphens, up to 64.")]
Slug = Annotated[Name, AfterValidator(_check_name)]
Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Body = Annotated[str, Field(max_length=MAX_BODY_CHARS)]


def memory_list(context: Context, scope: Scope = "global") -> str:
    """List short notes with their first lines. Global ones are shared by every workspace."""
    notes = notes_in(scope, context)
    summaries = {name: _summary(context, scope, notes, name) for name in notes.names()}
    if not summaries:
        return f"No {scope} notes yet."
    # Every name must fit in the reply, so a full store gets shorter lines.
    width = max(context.max_output_chars // len(summaries) - 5, 0)
    lines = (
        one_line(f"- {name}: {summary}", max(width, len(name) + 3))
        for name, summary in summaries.items()
    )
    return "\n".join(lines)


def memory_read(context: Context, name: Slug, scope: Scope = "global") -> str:
    """Read one short note by name."""
    note = notes_in(scope, context).read(name)
    if note is None:
        raise _not_found(name, scope, context)
    return f"# {note.title}{note_marks(context, scope, note)}\n\n{note.body}"


def memory_write(
    context: Context, name: Slug, title: Title, body: Body, scope: Scope = "global"
) -> str:
    """Save a short standing note, such as a preference. Replaces any note of that name."""
    if redact(name) != name:
        raise ToolError("The name looks like a secret, so nothing was saved. Choose another name.")
    # Joining a title's lines can both hide a secret and make one, so it is redacted on each side.
    note = Note(name, redact(one_line(redact(title))), redact(body))
    replaced = notes_in(scope, context).write(name, note.render(), context.deadline)
    reply = f"{'Replaced' if replaced else 'Saved'} {scope} note '{name}'."
    if (note.title, note.body) != (one_line(title), body):
        reply += "\nSecrets were redacted before saving."
    return reply


def memory_forget(context: Context, name: Slug, scope: Scope = "global") -> str:
    """Delete one short note by name."""
    if not notes_in(scope, context).forget(name, context.deadline):
        raise _not_found(name, scope, context)
    return f"Deleted {scope} note '{name}'."


def _not_found(name: str, scope: Scope, context: Context) -> ToolError:
    lister = context.listed("memory_list", "agent-context") or "memory_list"
    return ToolError(f"The {scope} note '{redact(name)}' was not found. {lister} shows the names.")


def _summary(context: Context, scope: Scope, notes: Notes, name: str) -> str:
    try:
        note = notes.read(name)
    except (HostError, OSError) as error:
        return f"(unreadable: {error})"
    if note is None:
        return "(just deleted)"
    first_line = one_line(note.body.lstrip().partition("\n")[0], PREVIEW_CHARS)
    title = note.title + note_marks(context, scope, note)
    return f"{title} - {first_line}" if first_line else title
