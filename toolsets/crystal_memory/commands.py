"""The `memory` commands."""

import click

from crystal_host import Host, echo, pass_host, update_json
from crystal_records.notes.scopes import switch_file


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
