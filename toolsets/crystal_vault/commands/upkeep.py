"""The commands that look after the vault and share it: `init`, `reindex`, `sync`, `publish`."""

import sys

import click

from crystal_host import Deadline, Host, HostError, echo, pass_host
from crystal_records import Vault, publishing
from crystal_records.long_work import progress_bar
from crystal_records.sync import Choices, sync_vault
from crystal_vault.commands.common import open_vault


@click.command()
@pass_host
def init(host: Host) -> None:
    """Take the vault's folder as it now is for your vault, even if it is empty or missing."""
    vault = Vault(host.context("vault"))
    if vault.is_folder and (identity := vault.store.disk.identity):
        identity.forget()
    # Even an empty write creates the vault, and records which one this home knows.
    with vault.writing(reads=False):
        pass
    vault.catch_up(None)
    echo(f"The vault is {vault.backend.place_of()}, with {vault.count_all():,} record(s).")


@click.command()
@pass_host
def reindex(host: Host) -> None:
    """Rebuild the search index and the index notes, and finish the embeddings."""
    vault = open_vault(host, catch_up=False)
    with progress_bar("Indexing") as progress:
        vault.rebuild(progress)
    echo(f"Indexed {vault.count_all()} record(s) in {vault.backend.place_of()}.")
    for path, reason in vault.issues():
        echo(f"- {path}: {reason}")
    if embedder := vault.backend.embedder:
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
    elif vault.settings.semantic:
        missing = "Search is by words only: the `semantic` extra is not installed."
        # It is on by default, which is no reason to fail; being asked for by name is.
        if "semantic" in vault.settings.model_fields_set:
            raise HostError(f"{missing} Install it, or set settings.vault.semantic to false.")
        echo(missing)


@click.command()
@click.option("--remote", metavar="URL", help="The git remote to sync with. Needed only once.")
@click.option(
    "--only",
    metavar="NAMESPACE",
    multiple=True,
    help="Send this namespace and no other. Repeatable, and remembered.",
)
@click.option("--all-namespaces", is_flag=True, help="Send every namespace again.")
@click.option("--notes/--no-notes", default=None, help="Sync global memory notes too. Remembered.")
@click.option(
    "--personal/--no-personal",
    default=None,
    help="Send private and personal records too, or take them back. Remembered for this remote.",
)
@click.option("--allow-removals", is_flag=True, help="Go ahead even if most records are removed.")
@pass_host
def sync(
    host: Host,
    remote: str | None,
    only: tuple[str, ...],
    all_namespaces: bool,
    notes: bool | None,
    personal: bool | None,
    allow_removals: bool,
) -> None:
    """Commit the vault's changes, merge with its git remote, and push."""

    def confirm(warning: str) -> bool:
        return allow_removals or (sys.stdin.isatty() and click.confirm(f"{warning} Go ahead?"))

    names = [name.strip() for name in only]
    if not all(name and name.isprintable() for name in names):
        raise HostError("--only needs the name of a namespace.")
    if names and all_namespaces:
        raise HostError("Pass either --only or --all-namespaces, not both.")
    choices = Choices(names if names or all_namespaces else None, notes, confirm, personal)
    sync_vault(open_vault(host, catch_up=False), remote, echo, choices)


@click.command()
@click.argument("code")
@pass_host
def publish(host: Host, code: str) -> None:
    """Copy a memory, with its evidence, into the project's notes, to commit for your team."""
    note = publishing.publish(open_vault(host), code)
    echo(f"Wrote {note.path}" if note.is_changed else f"Already published as {note.path}")
    for path in note.removed:
        echo(f"Removed {path}, which it supersedes.")
    for path in note.kept:
        echo(f"It supersedes {path}, which was edited and is kept. Correct or delete that by hand.")
    if note.is_ignored:
        echo("Git ignores that file. To share it, take it out of .gitignore.")
    elif note.is_changed:
        echo("Read it, and commit it with the rest of .crystal/data/tools/memory.")
