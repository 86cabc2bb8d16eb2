"""What `vault migrate` does and says."""

import os
import shlex
from pathlib import Path

import click

from crystal_host import HostError, echo, one_line, warn
from crystal_records import Vault
from crystal_vault.migrating.copying import Copy, Tally
from crystal_vault.migrating.places import (
    Place,
    check_target_folder,
    database_place,
    folder_place,
    is_address,
)
from crystal_vault.progress import progress_bar

MAX_LISTED = 20

_SET = "crystal-host config set settings.vault"


def migrate_vault(vault: Vault, target: str, replace: bool) -> None:
    if not target.strip():
        raise HostError("--to is empty. Give it a PostgreSQL URL or a folder.")
    if is_address(target):
        _to_database(vault, target, replace)
    else:
        _to_folder(vault, Path(os.path.expanduser(target)).resolve(), replace)


def _to_database(vault: Vault, address: str, replace: bool) -> None:
    host, settings = vault.context.host, vault.settings
    root = settings.root(host.places.home, vault.context.data_dir)
    if settings.database not in (None, address):
        raise HostError(
            "The vault is already in a database. Copy one database to another with pg_dump, or "
            "give --to a folder."
        )
    with folder_place(host, root) as source, database_place(address, "--to") as target:
        if not root.is_dir() and (settings.path or not source.notes.paths()):
            raise HostError(f"There is no vault at {root} to copy. Check settings.vault.path.")
        _copy(source, target, replace)
    _say_what_stays("the database's")
    echo(f"To use the database, run this with the same URL:\n  {_SET}.database URL")


def _to_folder(vault: Vault, root: Path, replace: bool) -> None:
    host, address = vault.context.host, vault.settings.database
    if not address:
        raise HostError(
            "The vault is already in a folder. Give --to a URL such as postgresql://user@host/name."
        )
    check_target_folder(root)
    with (
        database_place(address, "settings.vault.database") as source,
        folder_place(host, root) as target,
    ):
        _copy(source, target, replace)
    _say_what_stays("this home's own")
    echo(f"To use the folder, run:\n  {_SET}.path {shlex.quote(str(root))}\n  {_SET}.database null")


def _copy(source: Place, target: Place, replace: bool) -> None:
    tally = Tally()
    copies = {
        "the vault": Copy(source.vault, target.vault, replace, tally),
        "the global notes": Copy(source.notes, target.notes, replace, tally),
    }
    for subject, copy in copies.items():
        with progress_bar(f"Copying {subject}") as progress:
            copy.run(progress)
    for subject, copy in copies.items():
        with progress_bar(f"Verifying {subject}") as progress:
            copy.verify(progress)
    _list("Replaced", tally.replaced)
    _list("Only at the target, and left there", tally.only_at_target)
    _list("Not copied", [f"{name}: {reason}" for name, reason in tally.problems.items()])
    echo(
        f"Copied {tally.copied:,} file(s) from {source.name} to {target.name}, and "
        f"{tally.present:,} were there already. Verified {tally.verified:,}, byte for byte. "
        "The source is unchanged."
    )
    if tally.problems:
        warn(f"The copy lacks {len(tally.problems):,} file(s). See to them, and run this again.")
        raise click.exceptions.Exit(1)


def _list(heading: str, lines: list[str]) -> None:
    if lines:
        more = [f"and {len(lines) - MAX_LISTED:,} more"] if len(lines) > MAX_LISTED else []
        shown = (f"  {one_line(line)}" for line in [*lines[:MAX_LISTED], *more])
        warn("\n".join([f"{heading}:", *shown]))


def _say_what_stays(whose: str) -> None:
    echo(
        f"Tokens and the activity log are not copied. After the switch only {whose} tokens work: "
        "see `crystal-host token list`."
    )
