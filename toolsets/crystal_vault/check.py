"""The `check` command."""

from pathlib import Path

import click

from crystal_host import echo, echo_json, place_options, warn
from crystal_host.util import git
from crystal_records.staleness import dead_references
from crystal_records.staleness.checkout import Checkout
from crystal_records.staleness.dead_references import Finding
from crystal_records.staleness.trees import Tree

SECONDS = 120


class CannotCheck(click.ClickException):
    exit_code = 2

    def show(self, file: object = None) -> None:
        warn(f"Error: {self.message}")


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "github"]),
    default="text",
    show_default=True,
    help="`github` prints annotations for GitHub Actions.",
)
@click.option("--since", metavar="REV", help="Report only what has broken since this commit.")
@place_options
@click.pass_context
def check(ctx: click.Context, paths: tuple[Path, ...], form: str, since: str | None) -> None:
    """Find dead references in instruction files and project notes.

    PATHS are files to read instead, or folders of Markdown files. Exits with 1 if there are
    findings, and with 2 if something could not be checked.
    """
    start = (ctx.meta.get("crystal.workspace") or (paths[0] if paths else Path())).resolve()
    if not (start.exists() and (found := Checkout.holding(start))):
        raise CannotCheck(f"{start} is not in a git repository. Run this in a checkout.")
    checkout = Checkout(found.root, found.root)
    checkout.allow_more_time(SECONDS)
    try:
        files = [file for path in paths for file in _files(checkout, path)] if paths else None
        report = dead_references.check(checkout, files, SECONDS, _base(checkout, since))
    except git.NoAnswer as error:
        raise CannotCheck(f"{checkout.root} could not be checked: {error}.") from None
    if form == "json":
        findings = [item._asdict() | {"message": item.message} for item in report.findings]
        echo_json(report._asdict() | {"findings": findings})
    else:
        for item in report.findings:
            echo(_annotation(item) if form == "github" else _line(item))
        echo(f"Files read: {len(report.files)}. Dead references: {len(report.findings)}.")
    for file, reason in report.unchecked.items():
        warn(f"Error: {file!r} was not fully checked: {reason}.")
    ctx.exit(2 if report.unchecked else 1 if report.findings else 0)


def _files(checkout: Checkout, path: Path) -> list[str]:
    if not path.resolve().is_relative_to(checkout.root):
        raise CannotCheck(f"{path} is outside {checkout.root}. Check one repository at a time.")
    name = path.resolve().relative_to(checkout.root).as_posix()
    if not path.is_dir():
        return [name]
    inside = (file for file in sorted(Tree(checkout).files) if Path(file).is_relative_to(name))
    return [file for file in inside if file.lower().endswith((".md", ".mdc"))]


def _base(checkout: Checkout, revision: str | None) -> str:
    """Where HEAD left the revision, or the revision itself if a shallow clone cannot tell."""
    if not revision:
        return ""
    ask = checkout.run_git
    commit = ask("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not commit:
        raise CannotCheck(f"{revision!r} is not a commit here. In a shallow clone, fetch it first.")
    return ask("merge-base", commit.strip(), "HEAD").strip() or commit.strip()


def _line(item: Finding) -> str:
    return f"{item.file}:{item.line}: {item.message}".replace("\n", "\\n")


def _annotation(item: Finding) -> str:
    def escaped(text: str, special: str) -> str:
        return "".join(f"%{ord(char):02X}" if char in special else char for char in text)

    file, message = escaped(item.file, "%\r\n:,"), escaped(item.message, "%\r\n")
    return f"::error file={file},line={item.line},title=Dead reference::{message}"
