"""The `memory` set: short notes that an agent keeps across sessions."""

import click

from crystal_host import hookimpl


@hookimpl
def crystal_commands() -> list[click.Command]:
    from crystal_memory.commands import memory

    return [memory]
