"""The memory notes: their tools, their place in the briefing and in `recall`, and their switch."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, get_args

import click
from pydantic import AfterValidator, Field, StringConstraints

from crystal_host import (
    Context,
    Host,
    HostError,
    Searchable,
    Section,
    ToolError,
    echo,
    one_line,
    pass_host,
    redact,
    update_json,
)
from crystal_records import REDACTED, Vault, render
from crystal_records.note_scopes import (
    SAME_AS_MEMORY,
    Scope,
    code_fields,
    note_marks,
    notes_by_scope,
    notes_in,
    switch_file,
)
from crystal_records.notes import MAX_BODY_CHARS, NAME, Note, Notes

__all__ = ["memory_forget", "memory_list", "memory_read", "memory_write"]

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
        reply += f"\n{REDACTED}"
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


# In the briefing, and in `recall`'s search


def notes_section(context: Context) -> Section:
    items: list[str] = []
    for scope in reversed(get_args(Scope)):
        with suppress(HostError, OSError):
            notes = notes_in(scope, context)
            names = notes.names()
            if scope == "global" or context.trusted:
                items += filter(None, (_entry(context, scope, notes, name) for name in names))
            elif names:
                # They came with the repository, so their words stay out of the model's prompt.
                items.append(
                    f"- {len(names)} project note(s), not shown: this workspace is untrusted."
                )
    return Section("Memory Notes", items, 60, more=context.listed("memory_list") or "")


def _entry(context: Context, scope: Scope, notes: Notes, name: str) -> str | None:
    with suppress(HostError, OSError):
        if note := notes.read(name):
            if _is_told_as_memory(context, note):
                return None
            title = one_line(note.title, 200) + note_marks(context, scope, note)
            saved = datetime.fromtimestamp(note.modified, UTC)
            return f"- {name} ({scope}): {title} [{saved.date()}]{render.text(note.body)}"
    return f"- {name} ({scope}): (unreadable)"


def _is_told_as_memory(context: Context, note: Note) -> bool:
    if not (note.frontmatter and "vault" in context.host.catalog().active):
        return False
    from crystal_records.publishing import yields_to_memory

    return yields_to_memory(note, Vault(replace(context, data_name="vault")))


def searchable_notes(context: Context) -> Iterator[Searchable]:
    # Whoever switched that tool off does not want the notes read in another way.
    if context.host.catalog().named("memory_read") is None:
        return
    for scope, notes in notes_by_scope(context).items():
        # A project's notes came with the repository, and are a stranger's until it is trusted.
        if scope == "project" and not context.trusted:
            continue
        for note in notes.readable():
            with suppress(HostError, OSError):
                fields = code_fields(context, scope, note)
                if _is_told_as_memory(context, note):
                    fields[SAME_AS_MEMORY] = True
                key = f"{scope}/{note.name}"
                yield Searchable(key, note.title, note.body, note.modified, fields)


# At the command line


@click.group()
def memory() -> None:
    """Switch project notes on or off for this workspace."""


@memory.command()
@pass_host
def enable(host: Host) -> None:
    """Allow notes with scope=project. They are kept inside the workspace."""
    _switch(host, on=True)


@memory.command()
@pass_host
def disable(host: Host) -> None:
    """Refuse scope=project. Existing notes stay on disk."""
    _switch(host, on=False)


def _switch(host: Host, on: bool) -> None:
    path = switch_file(host.context("memory"))
    with update_json(path) as keys:
        keys["enabled"] = on
    echo(f"Project memory is {'enabled' if on else 'disabled'} in {path}.")
