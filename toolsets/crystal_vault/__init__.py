"""The `vault` set: saving, finding and correcting records."""

import click

from crystal_host import hookimpl


@hookimpl
def crystal_commands() -> list[click.Command]:
    from crystal_vault.commands import vault

    return [vault]
