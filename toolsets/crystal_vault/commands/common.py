"""What the commands share: opening the vault, and checking a namespace."""

import click
from pydantic import TypeAdapter, ValidationError

from crystal_host import Host, HostError
from crystal_records import Vault, arguments
from crystal_records.long_work import progress_bar

namespace_option = click.option("--namespace", help="Default: this workspace's.")


def open_vault(host: Host, catch_up: bool = True) -> Vault:
    if "vault" not in host.catalog().active:
        raise HostError("The vault set is not active. `crystal-host tools list` shows why.")
    vault = Vault(host.context("vault"))
    if catch_up:
        update_index(vault)
    return vault


def update_index(vault: Vault) -> None:
    with progress_bar("Indexing") as progress:
        vault.catch_up(None, progress)


def checked_namespace(name: str, option: str) -> str:
    try:
        return TypeAdapter(arguments.Name).validate_python(name)
    except ValidationError:
        raise HostError(f"{option} must be text of 1 to 100 characters.") from None
