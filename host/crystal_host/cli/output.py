"""Printing, such that stored text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from crystal_host.util.text import printable


def echo(text: str) -> None:
    """Print text with its control characters spelt out."""
    click.echo(printable(text))


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


def echo_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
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
