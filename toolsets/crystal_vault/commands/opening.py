"""Opening the vault for a command."""

from crystal_host import Host, HostError
from crystal_records import Vault
from crystal_vault.progress import progress_bar


def open_vault(host: Host, catch_up: bool = True) -> Vault:
    if "vault" not in host.catalog().active:
        raise HostError("The vault set is not active. `crystal-host tools list` shows why.")
    opened = Vault(host.context("vault"))
    if catch_up:
        with progress_bar("Indexing") as progress:
            opened.catch_up(None, progress)
    return opened
