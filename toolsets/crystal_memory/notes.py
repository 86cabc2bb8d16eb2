"""The notes outside their tools: in the briefing, in `recall`'s search and at the command line."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import get_args

import click

from crystal_host import (
    Context,
    Host,
    HostError,
    Searchable,
    Section,
    echo,
    one_line,
    pass_host,
    update_json,
)
from crystal_records import Vault, render
from crystal_records.note_scopes import (
    SAME_AS_MEMORY,
    Scope,
    code_fields,
    note_marks,
    notes_by_scope,
    notes_in,
    switch_file,
)
from crystal_records.notes.note import Note, Notes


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
        if scope == "global" or context.trusted:
            for name in notes.names():
                with suppress(HostError, OSError):
                    if note := notes.read(name):
                        key, fields = f"{scope}/{name}", code_fields(context, scope, note)
                        if _is_told_as_memory(context, note):
                            fields[SAME_AS_MEMORY] = True
                        yield Searchable(key, note.title, note.body, note.modified, fields)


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
