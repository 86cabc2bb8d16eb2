"""The `vault sync` command."""

import click

from crystal_host import Host, echo, pass_host


@click.command()
@click.option("--remote", metavar="URL", help="The git remote to sync with. Needed only once.")
@pass_host
def sync(host: Host, remote: str | None) -> None:
    """Commit the vault's changes, merge with its git remote, and push."""
    from crystal_records.sync import sync_vault
    from crystal_vault.commands import open_vault

    sync_vault(open_vault(host, catch_up=False), remote, echo)
