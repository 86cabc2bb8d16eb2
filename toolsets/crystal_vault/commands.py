"""The `vault` commands."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from crystal_host import Deadline, Host, HostError, echo, echo_json, json_option, pass_host
from crystal_records import KINDS, Record, Vault
from crystal_vault.init_command import init
from crystal_vault.progress import progress_bar
from crystal_vault.searching import filters, listed, searched
from crystal_vault.sync_command import sync


@click.group()
def vault() -> None:
    """Search, show and maintain the vault's records."""


vault.add_command(init)
vault.add_command(sync)


def _listing_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        click.option("--include-private", is_flag=True, help="Show private records too."),
        click.option("--limit", type=click.IntRange(1, 1000), default=10, show_default=True),
        click.option("--tag", "tags", multiple=True, help="Only with this tag. Repeatable."),
        click.option("--kind", type=click.Choice(KINDS, case_sensitive=False)),
        click.option("--type", type=click.Choice(["context", "handoff"])),
        click.option("--agent", help="Only those that this agent wrote."),
        click.option("--namespace", help="Default: this workspace's."),
    ):
        command = option(command)
    return command


@vault.command(context_settings={"ignore_unknown_options": True})
@click.argument("query", nargs=-1, required=True)
@_listing_options
@pass_host
def search(host: Host, query: tuple[str, ...], **options: Any) -> None:
    """Find records that hold every word of QUERY."""
    _listing(host, " ".join(query), **options)


@vault.command("list")
@_listing_options
@pass_host
def list_records(host: Host, **options: Any) -> None:
    """List the newest records."""
    _listing(host, None, **options)


@vault.command()
@click.argument("id")
@json_option
@pass_host
def show(host: Host, id: str, as_json: bool) -> None:
    """Print one record whole, by id or short code."""
    opened = open_vault(host)
    record = opened.get(id)
    if record is None:
        raise HostError("Memory not found. `crystal-host vault list` shows the ids.")
    if as_json:
        echo_json(_described(record))
        return
    lines = [
        f"{key}: {record.text(key) or str(value).lower()}" for key, value in record.fields.items()
    ]
    echo("\n".join([f"path: {opened.root / record.path}", *lines, "", record.content]))


@vault.command()
@pass_host
def reindex(host: Host) -> None:
    """Rebuild the search index and the index notes, and finish the embeddings."""
    opened = open_vault(host, catch_up=False)
    with progress_bar("Indexing") as progress:
        opened.rebuild(progress)
    echo(f"Indexed {opened.count_all()} record(s) in {opened.root}.")
    for path, reason in opened.issues():
        echo(f"- {path}: {reason}")
    if embedder := opened.store.embedder:
        if not embedder.load(may_download=True):
            raise HostError(
                f"The embeddings could not be made: {embedder.failure}. Check the network and "
                "settings.vault.semantic_model, or set settings.vault.semantic to false."
            )
        # First, because it reads every vector: damage that it finds is then made good below.
        embedder.drop_unused()
        with progress_bar("Embedding") as progress:
            embedder.embed_new(Deadline(), progress)
        echo("Embeddings are up to date.")
    elif opened.settings.semantic:
        missing = "Search is by words only: the `semantic` extra is not installed."
        # It is on by default, which is no reason to fail; being asked for by name is.
        if "semantic" in opened.settings.model_fields_set:
            raise HostError(f"{missing} Install it, or set settings.vault.semantic to false.")
        echo(missing)


@vault.command("import")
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
    """Copy in the memory that another tool holds.

    SOURCE is the reference MCP memory server's JSONL file, a basic-memory project, or a Markdown
    file or folder. It is never changed, and a second run adds only what is new or changed.
    """
    from crystal_vault.importing.command import import_source

    import_source(open_vault(host, catch_up=False), source, format, namespace, dry_run, as_json)


def open_vault(host: Host, catch_up: bool = True) -> Vault:
    if "vault" not in host.catalog().active:
        raise HostError("The vault set is not active. `crystal-host tools list` shows why.")
    opened = Vault(host.context("vault"))
    if catch_up:
        with progress_bar("Indexing") as progress:
            opened.catch_up(None, progress)
    return opened


def _listing(host: Host, query: str | None, as_json: bool, limit: int, **chosen: Any) -> None:
    opened = open_vault(host)
    chosen["tags"] = list(chosen["tags"])
    where = filters(opened, **chosen)
    if as_json:
        found = opened.matching(where, query, limit) if query else opened.newest(where, limit)
        echo_json([_described(record) for record in found])
    elif query is None:
        # A terminal has no output limit, so nothing is paged.
        echo(listed(opened, where, limit, 0, sys.maxsize))
    else:
        echo(searched(opened, where, query, limit, 0, sys.maxsize))


def _described(record: Record) -> dict[str, Any]:
    return record.fields | {
        "path": record.path,
        "title": record.title,
        "created": record.created.isoformat().replace("+00:00", "Z"),
        "revision": record.revision,
        "tags": record.tags,
        "content": record.content,
    }
