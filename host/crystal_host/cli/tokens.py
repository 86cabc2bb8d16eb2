"""The `token` commands."""

import click

from crystal_host.cli.options import completes, json_option, pass_host
from crystal_host.cli.output import echo, echo_json, echo_table, warn
from crystal_host.home.tokens import Token
from crystal_host.host import Host


@click.group()
def token() -> None:
    """Manage the bearer tokens that `serve --http` accepts."""


@token.command()
@click.argument("name")
@click.option("--read-only", is_flag=True, help="Allow only tools that are declared readOnly.")
@click.option("--private", is_flag=True, help="Let it reach private records.")
@click.option(
    "--repo",
    "repos",
    metavar="NAME",
    multiple=True,
    help="Limit it to this repository. Repeatable.",
)
@click.option(
    "--expires",
    "days",
    metavar="DAYS",
    type=click.IntRange(1, 36_500),
    help="Make it stop working after this many days.",
)
@pass_host
def new(
    host: Host, name: str, read_only: bool, private: bool, repos: tuple[str, ...], days: int | None
) -> None:
    """Make a token and print it. NAME appears in the activity log and in what it writes."""
    echo(host.tokens().new(name, read_only, private, repos, days))
    warn("Copy it now: only its hash is kept.")


@token.command("list")
@json_option
@pass_host
def list_tokens(host: Host, as_json: bool) -> None:
    """List the tokens' names, rights and limits."""
    tokens = host.tokens().all()
    if as_json:
        echo_json(list(map(_as_json, tokens)))
    elif tokens:
        headings = ["Name", "Created", "Read-only", "Private", "Repos", "Expires"]
        echo_table(headings, list(map(_as_row, tokens)))
    else:
        echo("No tokens.")


@token.command()
@click.argument("name", shell_complete=completes(lambda h: [t.name for t in h.tokens().all()]))
@pass_host
def revoke(host: Host, name: str) -> None:
    """Stop a token working, in running servers too."""
    host.tokens().revoke(name)
    echo(f"Revoked the token '{name}'.")


def _as_json(listed: Token) -> dict[str, object]:
    return {
        "name": listed.name,
        "created": listed.created,
        "readOnly": listed.read_only,
        "private": listed.private,
        "repos": listed.repos,
        "expires": listed.expires,
    }


def _as_row(listed: Token) -> tuple[object, ...]:
    repos = ", ".join(listed.repos) or "(all)"
    expires = f"{listed.expires} (expired)" if listed.expired else listed.expires or "never"
    return listed.name, listed.created, listed.read_only, listed.private, repos, expires
