"""The `memory` set: short notes that an agent keeps across sessions."""

import click

from crystal_host import Context, Searchable, Section, hookimpl


@hookimpl
def crystal_commands(wanted: str | None) -> list[click.Command]:
    if wanted not in (None, "memory"):
        return []
    from crystal_memory.tools import memory

    return [memory]


@hookimpl
def crystal_briefing(context: Context) -> list[Section]:
    from crystal_memory.tools import notes_section

    return [notes_section(context)]


@hookimpl
def crystal_searchable(context: Context) -> list[Searchable]:
    from crystal_memory.tools import searchable_notes

    return list(searchable_notes(context))
