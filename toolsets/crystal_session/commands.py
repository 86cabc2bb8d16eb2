"""The `brief` and `hook` commands."""

import click

from crystal_host import Host, echo, pass_host, place_options
from crystal_session.hook import briefing_for, session_start


@click.command()
@click.option("--client", default="cli", help="Put this agent's handoffs first.")
@pass_host
def brief(host: Host, client: str) -> None:
    """Print the briefing that an agent starting here is given."""
    echo(briefing_for(host, client, catch_up_seconds=None))


@click.group()
def hook() -> None:
    """Commands that clients run. `install` sets them up."""


@hook.command("session-start")
@click.option("--client", default="unknown", help="The client's name, such as claude-code.")
@click.option("--profile", type=click.Choice(["core", "full"]), expose_value=False)
@place_options
def start(client: str) -> None:
    """Print the briefing as hook JSON, for the `cwd` given on standard input. Never fails."""
    session_start(client)
