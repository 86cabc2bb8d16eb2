"""The `vault reindex` command."""

import click

from crystal_host import Deadline, Host, HostError, echo, pass_host
from crystal_vault.commands.opening import open_vault
from crystal_vault.progress import progress_bar


@click.command()
@pass_host
def reindex(host: Host) -> None:
    """Rebuild the search index and the index notes, and finish the embeddings."""
    opened = open_vault(host, catch_up=False)
    with progress_bar("Indexing") as progress:
        opened.rebuild(progress)
    echo(f"Indexed {opened.count_all()} record(s) in {opened.backend.place_of()}.")
    for path, reason in opened.issues():
        echo(f"- {path}: {reason}")
    if embedder := opened.backend.embedder:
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
