"""What commands share: options, the host, and printing such that stored text stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from crystal_host.api.context import Host
from crystal_host.home.config import ApprovalMode, approval_mode
from crystal_host.home.places import Source
from crystal_host.home.repository import git_root
from crystal_host.host import Host as LocalHost
from crystal_host.util.text import printable

Command = TypeVar("Command", bound=Callable[..., Any])

_PLACES = {
    "workspace": "The project folder. Default: the git root above here, else this folder.",
    "home": "The folder of settings and data. Default: $CRYSTAL_HOME, else the user data folder.",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
source_option = click.option(
    "--source",
    type=click.Choice(get_args(Source)),
    help="Which copy to use. Default: the one in force.",
)
catalog_option = click.option(
    "--catalog",
    type=click.Choice(["plan", "work"], case_sensitive=False),
    default="work",
    show_default=True,
    help="Which tools to offer.",
)
profile_option = click.option(
    "--profile",
    type=click.Choice(["core", "full"], case_sensitive=False),
    default="full",
    show_default=True,
    help="List one shipped tool for each job, or all of them.",
)


def place_options(command: Command) -> Command:
    """Add `--home` and `--workspace`, which may stand before or after a subcommand."""

    def remember(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
        # An unset shell variable arrives as a blank, which must not mean the current folder.
        if value and value.strip():
            ctx.meta[f"crystal.{option.name}"] = Path(value)

    for name, text in _PLACES.items():
        command = click.option(
            f"--{name}",
            type=click.Path(file_okay=False),
            callback=remember,
            expose_value=False,
            help=text,
        )(command)
    return command


def open_host(ctx: click.Context, near: Path | None = None) -> Host:
    """The host that the options name, as if run from the folder `near`."""
    workspace = ctx.meta.get("crystal.workspace") or (near and (git_root(near.resolve()) or near))
    return ctx.with_resource(LocalHost(ctx.meta.get("crystal.home"), workspace))


def pass_host(command: Callable[..., None]) -> Callable[..., None]:
    """Give a click command `--home` and `--workspace`, and a Host as its first argument."""

    @wraps(command)
    def with_host(**options: Any) -> None:
        command(open_host(click.get_current_context()), **options)

    return place_options(with_host)


def completes(names: Callable[[Host], list[str]]) -> Callable[..., list[str]]:
    """Shell completion from names that the host knows."""

    def complete(ctx: click.Context, parameter: click.Parameter, start: str) -> list[str]:
        try:
            return sorted({name for name in names(open_host(ctx)) if name.startswith(start)})
        except Exception:
            return []

    return complete


def _attachment_names(host: Host) -> list[str]:
    from crystal_host.prompts import find_attachments

    return [found.name for found in find_attachments(host)]


complete_tool = completes(lambda host: [hosted.name for hosted in host.catalog().tools])
complete_attachment = completes(_attachment_names)


class _Mode(click.Choice[str]):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(approval_mode(value), param, ctx)


approval_option = click.option(
    "--approval",
    type=_Mode(get_args(ApprovalMode)),
    help="When to ask before a call. Default: the `approval` setting.",
)


def echo(text: str) -> None:
    """Print text with its control characters spelt out."""
    click.echo(printable(text))


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def warn(text: str) -> None:
    """Print to standard error, with control characters spelled out."""
    click.echo(printable(text), err=True)


def echo_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose cells cannot drive the terminal."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    # A pipe has no width, and a folded line would defeat grep.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))
