"""The `session` set: the briefing, recall, tasks and grounded answers."""

import click

from crystal_host import hookimpl


@hookimpl
def crystal_commands() -> list[click.Command]:
    from crystal_session.commands import brief, hook

    return [brief, hook]
