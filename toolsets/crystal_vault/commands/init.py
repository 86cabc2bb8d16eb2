"""The `vault init` command."""

import click

from crystal_host import Host, echo, pass_host
from crystal_records import Vault


@click.command()
@pass_host
def init(host: Host) -> None:
    """Take the vault's folder as it now is for your vault, even if it is empty or missing."""
    vault = Vault(host.context("vault"))
    if vault.is_folder and (identity := vault.store.disk.identity):
        identity.forget()
    with vault.writing(reads=False):
        pass
    vault.catch_up(None)
    echo(f"The vault is {vault.backend.place_of()}, with {vault.count_all():,} record(s).")
