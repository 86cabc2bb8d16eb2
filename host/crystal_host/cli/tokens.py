"""The `token` commands."""

import click

from crystal_host.cli.options import completes, json_option, pass_host
from crystal_host.cli.output import echo, echo_json, echo_table, warn
from crystal_host.home.tokens import Tokens
from crystal_host.host import Host


@click.group()
def token() -> None:
    """Manage the bearer tokens that `serve --http` accepts."""


@token.command()
@click.argument("name")
@click.option("--read-only", is_flag=True, help="Allow only tools that are declared readOnly.")
@click.option("--private", is_flag=True, help="Let it reach private records.")
@pass_host
def new(host: Host, name: str, read_only: bool, private: bool) -> None:
    """Make a token and print it. NAME appears in the activity log."""
    echo(Tokens(host.places).new(name, read_only, private))
    warn("Copy it now: only its hash is kept.")


@token.command("list")
@json_option
@pass_host
def list_tokens(host: Host, as_json: bool) -> None:
    """List the tokens' names and rights."""
    rows = [(t.name, t.created, t.read_only, t.private) for t in Tokens(host.places).all()]
    if as_json:
        keys = ("name", "created", "readOnly", "private")
        echo_json([dict(zip(keys, row, strict=True)) for row in rows])
    elif rows:
        echo_table(["Name", "Created", "Read-only", "Private"], rows)
    else:
        echo("No tokens.")


@token.command()
@click.argument(
    "name", shell_complete=completes(lambda h: [t.name for t in Tokens(h.places).all()])
)
@pass_host
def revoke(host: Host, name: str) -> None:
    """Stop a token working, in running servers too."""
    Tokens(host.places).revoke(name)
    echo(f"Revoked the token '{name}'.")
