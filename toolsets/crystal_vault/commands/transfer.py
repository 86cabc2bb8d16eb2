"""The commands that take memory in and out."""

from pathlib import Path

import click

from crystal_host import Host, json_option, pass_host
from crystal_vault.commands.opening import open_vault


@click.command("import")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--format",
    type=click.Choice(["memory-jsonl", "basic-memory", "markdown"], case_sensitive=False),
    help="Default: detected.",
)
@click.option("--namespace", help="Default: this workspace's.")
@click.option("--dry-run", is_flag=True, help="Show what would be added, and add nothing.")
@json_option
@pass_host
def import_records(
    host: Host,
    source: Path,
    format: str | None,
    namespace: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Restore an archive, or copy in the memory that another tool holds.

    SOURCE is an archive from `vault export`, the reference MCP memory server's JSONL file, a
    basic-memory project, or a Markdown file or folder. It is never changed, and a second run adds
    only what is new or changed.
    """
    from crystal_vault.importing.command import import_source

    import_source(open_vault(host, catch_up=False), source, format, namespace, dry_run, as_json)


@click.command()
@click.argument("archive", type=click.Path(dir_okay=False, path_type=Path))
@pass_host
def export(host: Host, archive: Path) -> None:
    """Write the vault, the memory notes and their trash to ARCHIVE, a new zip file."""
    from crystal_vault.archive.exporting import export_archive

    export_archive(open_vault(host, catch_up=False), archive)


@click.command()
@click.option("--to", "target", required=True, metavar="URL|FOLDER", help="Where the copy goes.")
@click.option("--replace", is_flag=True, help="Overwrite files that differ at the target.")
@pass_host
def migrate(host: Host, target: str, replace: bool) -> None:
    """Copy the vault and the global notes from their folder to PostgreSQL, or back.

    The source is never changed, and a second run copies only what is missing.
    """
    from crystal_vault.migrating.command import migrate_vault

    migrate_vault(open_vault(host, catch_up=False), target, replace)
