"""The `lessons` commands."""

import click

from crystal_capture.history_commands import searchable
from crystal_history.lessons import Lessons
from crystal_host import Host, echo, echo_json, json_option, pass_host
from crystal_records.render import fenced

NEXT = (
    'To keep one: crystal-host lessons accept ID [--text "your wording"]. Or: dismiss ID.\n'
    "The MCP prompt `learn` has your agent word them."
)


@click.group()
def lessons() -> None:
    """Review the rules, commands and fixes that this project's sessions suggest."""


@lessons.command("list")
@click.option("--limit", type=click.IntRange(1), default=40, show_default=True)
@json_option
@pass_host
def list_lessons(host: Host, limit: int, as_json: bool) -> None:
    """Show what is proposed, the best first, with quotes and sessions."""
    proposed = Lessons(searchable(host)).proposed()
    if as_json:
        echo_json([lesson.described() for lesson in proposed[:limit]])
    elif proposed:
        echo(fenced("\n".join(line for one in proposed[:limit] for line in one.lines())))
        echo(f"{len(proposed[:limit])} of {len(proposed)} shown. {NEXT}")
    else:
        echo("Nothing is proposed. Lessons come from what you correct, and from what repeats.")


@lessons.command()
@click.argument("lesson_id", metavar="ID")
@click.option("--text", help="Your own wording, in place of the first quote.")
@pass_host
def accept(host: Host, lesson_id: str, text: str | None) -> None:
    """Make a proposal a memory that every briefing shows."""
    record = Lessons(searchable(host)).accept(lesson_id, text)
    echo(f"Every briefing now shows [{record.code}]: {record.title}")


@lessons.command()
@click.argument("lesson_id", metavar="ID")
@click.option("--undo", is_flag=True, help="Propose it again.")
@pass_host
def dismiss(host: Host, lesson_id: str, undo: bool) -> None:
    """Stop proposing it."""
    lesson = Lessons(searchable(host)).dismiss(lesson_id, undo)
    echo(f"{lesson.id} is no longer dismissed." if undo else f"Dismissed {lesson.id}.")


@lessons.command()
@pass_host
def evidence(host: Host) -> None:
    """Print what people corrected or repeated, grouped, for an agent to word."""
    echo(Lessons(searchable(host)).evidence())
