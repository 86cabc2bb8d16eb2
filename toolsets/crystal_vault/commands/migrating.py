"""`vault migrate`: copying a folder vault to PostgreSQL or back, and checking the copy.

The source is only read. Neither place need be the one that is in use, so this opens both itself.
"""

import os
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import click

from crystal_host import Deadline, Host, HostError, ToolError, echo, one_line, pass_host, warn
from crystal_records import TRASH, Unusable, Vault
from crystal_records.backend import Backend, Change, Progress
from crystal_records.importing.writing import batches
from crystal_records.long_work import progress_bar
from crystal_records.model.files import is_index_note
from crystal_records.note_scopes import home_notes
from crystal_records.notes import Notes, file_for, in_trash, name_of, trashed_among
from crystal_records.storage.folder.backend import FolderBackend
from crystal_records.storage.folder.disk import STATE
from crystal_records.storage.folder.store import Store
from crystal_vault.commands import archive
from crystal_vault.commands.common import open_vault

MAX_LISTED = 20

_SET = "crystal-host config set settings.vault"
# A mistyped URL counts too. Taken for a folder, its password would be printed and become a name.
_ADDRESS = re.compile(r"://|^\s*postgres(ql)?:|^\s*\w+\s*=|^[^/\\]{2,}:.*@", re.IGNORECASE)
# The coarsest file system keeps times to two seconds.
_SAME_TIME_NS = 2_000_000_000


@click.command()
@click.option("--to", "target", required=True, metavar="URL|FOLDER", help="Where the copy goes.")
@click.option("--replace", is_flag=True, help="Overwrite files that differ at the target.")
@pass_host
def migrate(host: Host, target: str, replace: bool) -> None:
    """Copy the vault and the global notes from their folder to PostgreSQL, or back.

    The source is never changed, and a second run copies only what is missing.
    """
    vault = open_vault(host, catch_up=False)
    if not target.strip():
        raise HostError("--to is empty. Give it a PostgreSQL URL or a folder.")
    if _ADDRESS.search(target):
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
    with _open_folder(host, root) as source, _open_database(address, "--to") as target:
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
    _check_target_folder(root)
    with (
        _open_database(address, "settings.vault.database") as source,
        _open_folder(host, root) as target,
    ):
        _copy(source, target, replace)
    _say_what_stays("this home's own")
    echo(f"To use the folder, run:\n  {_SET}.path {shlex.quote(str(root))}\n  {_SET}.database null")


def _say_what_stays(whose: str) -> None:
    echo(
        f"Tokens and the activity log are not copied. After the switch only {whose} tokens work: "
        "see `crystal-host token list`."
    )


def _check_target_folder(root: Path) -> None:
    if root.exists() and not root.is_dir():
        raise HostError(f"{root} is a file. Give --to a new or empty folder.")
    if root.exists() and not (root / STATE).is_dir():
        for entry in root.iterdir():
            if entry.name[0] != "." and entry.name != "lost+found":
                raise HostError(f"{root} holds other files. Give --to a new or empty folder.")


# The two places, and the two kinds of files in each


class VaultFiles:
    prefix = archive.VAULT
    """What an archive puts before these paths. Messages do the same."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def paths(self) -> list[str]:
        return self._backend.paths()

    def read(self, path: str) -> tuple[bytes, int] | None:
        return self._backend.read_whole(path)

    def write(self, changes: Sequence[Change]) -> None:
        with self._backend.locked(reads=False):
            self._backend.commit(changes)

    def forgotten(self) -> set[str]:
        """The paths that the files in the trash once had."""
        return {path.removeprefix(TRASH) for path in self._backend.trashed()}


class NoteFiles:
    prefix = f"{archive.NOTES}global/"

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def paths(self) -> list[str]:
        return [file if in_trash(file) else file_for(name_of(file)) for file in self._notes.files()]

    def read(self, path: str) -> tuple[bytes, int] | None:
        return self._notes.read_file(path)

    def write(self, changes: Sequence[Change]) -> None:
        for change in changes:
            assert change.after is not None
            if change.before == change.after:
                continue
            if change.before is not None and in_trash(change.path):
                self._notes.purge(change.path, Deadline())
            elif change.before is not None:
                self._notes.forget(name_of(change.path), Deadline())
            if not self._notes.add_file(change.path, change.after, Deadline(), change.modified_ns):
                raise ToolError(f"The note {change.path} was written meanwhile. Run this again.")

    def forgotten(self) -> set[str]:
        return {file_for(note.name) for note in trashed_among(self._notes.files())}


Files = VaultFiles | NoteFiles


@dataclass(frozen=True)
class Place:
    name: str
    vault: VaultFiles
    notes: NoteFiles


@contextmanager
def _open_folder(host: Host, root: Path) -> Iterator[Place]:
    with closing(Store(root, host.places.home / "cache" / "vault")) as store:
        backend = FolderBackend(store, Deadline(), serving=False)
        yield Place(str(root), VaultFiles(backend), NoteFiles(home_notes(host.context("memory"))))


@contextmanager
def _open_database(address: str, given_as: str) -> Iterator[Place]:
    """`given_as` is the setting or option that the address came from, for messages."""
    try:
        from crystal_records.storage.postgres.backend import DatabaseStore, PostgresBackend
        from crystal_records.storage.postgres.database import Database
        from crystal_records.storage.postgres.team import DatabaseNotes

        with closing(Database(address)) as database:
            backend = PostgresBackend(DatabaseStore(database), Deadline(), serving=False)
            notes = DatabaseNotes(database, Deadline())
            yield Place(backend.place_of(), VaultFiles(backend), NoteFiles(notes))
    except HostError as error:
        raise HostError(str(error).replace("settings.vault.database", given_as)) from None


# Copying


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
    _warn_of("Replaced", tally.replaced)
    _warn_of("Only at the target, and left there", tally.only_at_target)
    _warn_of("Not copied", [f"{name}: {reason}" for name, reason in tally.problems.items()])
    echo(
        f"Copied {tally.copied:,} file(s) from {source.name} to {target.name}, and "
        f"{tally.present:,} were there already. Verified {tally.verified:,}, byte for byte. "
        "The source is unchanged."
    )
    if tally.problems:
        warn(f"The copy lacks {len(tally.problems):,} file(s). See to them, and run this again.")
        raise click.exceptions.Exit(1)


def _warn_of(heading: str, lines: list[str]) -> None:
    if lines:
        more = [f"and {len(lines) - MAX_LISTED:,} more"] if len(lines) > MAX_LISTED else []
        shown = (f"  {one_line(line)}" for line in [*lines[:MAX_LISTED], *more])
        warn("\n".join([f"{heading}:", *shown]))


@dataclass
class Tally:
    copied: int = 0
    present: int = 0
    verified: int = 0
    replaced: list[str] = field(default_factory=list)
    only_at_target: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """Why each of these files is not at the target as it is at the source."""


class Copy:
    def __init__(self, source: Files, target: Files, replace: bool, tally: Tally) -> None:
        self._source, self._target, self._replace, self._tally = source, target, replace, tally

    def run(self, progress: Progress) -> None:
        """Each batch is committed by itself, so a later run finds what this one has done."""
        for batch in batches(self._changes(progress), lambda change: len(change.after or b"")):
            self._target.write(batch)

    def _changes(self, progress: Progress) -> Iterator[Change]:
        paths = self._source.paths()
        # An old version in both trashes says nothing about the file that took its place.
        forgotten = self._target.forgotten() - self._source.forgotten()
        twins = _case_twins([*paths, *self._target.paths()])
        for done, path in enumerate(paths, 1):
            try:
                if path in twins:
                    raise Unusable(f"only letter case tells it from {twins[path]}. Rename one")
                if change := self._change(path, was_forgotten=path in forgotten):
                    yield change
            except (OSError, Unusable) as reason:
                self._tally.problems[self._name(path)] = str(reason)
            progress(done, len(paths))

    def verify(self, progress: Progress) -> None:
        """Read both places anew, which also finds what was written during the copy."""
        paths = self._source.paths()
        for done, path in enumerate(paths, 1):
            if self._name(path) not in self._tally.problems:
                self._compare(path)
            progress(done, len(paths))
        for path in sorted(set(self._target.paths()).difference(paths)):
            with suppress(OSError, Unusable):
                if _read_unless_generated(self._target, path):
                    self._tally.only_at_target.append(self._name(path))

    def _compare(self, path: str) -> None:
        if stored := _read_unless_generated(self._source, path):
            if (copy := self._target.read(path)) and copy[0] == stored[0]:
                self._tally.verified += 1
            else:
                self._tally.problems[self._name(path)] = "it changed during the copy"

    def _change(self, path: str, was_forgotten: bool) -> Change | None:
        archive.check_encoding(path)
        if not archive.is_allowed(self._name(path)):
            raise Unusable("its name would leave the folder, or cannot be a file's")
        if not (stored := _read_unless_generated(self._source, path)):
            return None
        data, modified_ns = stored
        if len(data) > archive.MAX_FILE_BYTES:
            raise Unusable(f"it is larger than {archive.MAX_FILE_BYTES >> 20} MiB")
        before, before_ns = self._target.read(path) or (None, 0)
        if before == data:
            self._tally.present += 1
            # A run may have been killed between writing a file and setting its time.
            if abs(before_ns - modified_ns) <= _SAME_TIME_NS:
                return None
        else:
            if before is not None or was_forgotten:
                if not self._replace:
                    state = "has forgotten it" if before is None else "has other content for it"
                    raise Unusable(f"the target {state}. --replace copies it all the same")
                self._tally.replaced.append(self._name(path))
            self._tally.copied += 1
        return Change(path, before, data, modified_ns=modified_ns)

    def _name(self, path: str) -> str:
        return self._source.prefix + path


def _read_unless_generated(files: Files, path: str) -> tuple[bytes, int] | None:
    """A folder makes its own index notes. In a database they would keep purged records' titles."""
    stored = files.read(path)
    return None if stored and is_index_note(path, stored[0]) else stored


def _case_twins(paths: Iterable[str]) -> dict[str, str]:
    """For each path that macOS or Windows would take for another of these, that other one."""
    spellings = defaultdict(set)
    for path in paths:
        spellings[unicodedata.normalize("NFC", path).casefold()].add(path)
    groups = [twins for twins in spellings.values() if len(twins) > 1]
    return {path: min(twins - {path}) for twins in groups for path in twins}
