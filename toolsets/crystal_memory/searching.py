"""The notes, as `recall` searches them."""

from collections.abc import Iterator
from contextlib import suppress

from crystal_host import Context, HostError, Searchable
from crystal_records.notes.scopes import notes_by_scope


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
                        yield Searchable(f"{scope}/{name}", note.title, note.body, note.modified)
