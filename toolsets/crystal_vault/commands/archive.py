"""The archive that `vault export` writes and `vault import` restores.

It is a zip file of `vault/…` and `notes/<scope>/…`, with a manifest that lists them. Restoring
adds what is missing, and overwrites nothing.
"""

import hashlib
import os
import tempfile
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Annotated, Literal

import click
from pydantic import BaseModel, Field, ValidationError

from crystal_host import Host, HostError, echo, echo_json, one_line, pass_host, sync_dir, warn
from crystal_records import TRASH, Document, Record, Unusable, Vault, Where
from crystal_records.backend import Change
from crystal_records.importing.writing import batches, writing
from crystal_records.long_work import progress_bar
from crystal_records.model.files import is_index_note
from crystal_records.note_scopes import notes_by_scope
from crystal_records.notes import is_note_file
from crystal_records.writing.succession import trashed
from crystal_vault.commands.common import open_vault, update_index

MANIFEST = "crystal-archive.json"
VAULT, NOTES = "vault/", "notes/"
MAX_FILE_BYTES = 256 << 20
MAX_TOTAL_BYTES = 8 << 30

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_DIFFERS = "a file with other content is already there"
_OUTCOMES = ("new", "present", "forgotten")

_File = tuple[str, bytes, int]
"""A name in the archive, the bytes, and the time in nanoseconds."""


class Member(BaseModel):
    sha256: str
    size: Annotated[int, Field(ge=0)]
    modified_ns: Annotated[int, Field(ge=0, lt=2**63)]


class Manifest(BaseModel):
    version: Literal[1] = 1
    project: str
    """The namespace of the workspace whose project notes these are."""

    files: dict[str, Member]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_allowed(name: str) -> bool:
    """Whether a name stays in its folder, and out of hidden places there such as `.git`."""
    if name.startswith(NOTES):
        scope, _, inner_path = name.removeprefix(NOTES).partition("/")
        return scope in ("global", "project") and is_note_file(inner_path)
    forbidden = '\\\0:*?"<>|' if os.name == "nt" else "\\\0"
    return name.startswith(VAULT) and all(
        0 < len(part) <= 255 and part[0] != "." and not set(part).intersection(forbidden)
        for part in name.removeprefix(VAULT).removeprefix(TRASH).split("/")
    )


def check_encoding(name: str) -> None:
    """An old zip file or network share can leave a name that only a folder can hold."""
    try:
        name.encode()
    except UnicodeEncodeError:
        raise Unusable("its name is not UTF-8. Rename it") from None


# Exporting


@click.command()
@click.argument("archive", type=click.Path(dir_okay=False, path_type=Path))
@pass_host
def export(host: Host, archive: Path) -> None:
    """Write the vault, the memory notes and their trash to ARCHIVE, a new zip file."""
    vault = open_vault(host, catch_up=False)
    if os.path.lexists(archive):
        raise HostError(f"{archive} already exists and was left as it is. Choose another name.")
    if vault.is_folder and archive.resolve().is_relative_to(vault.root.resolve()):
        raise HostError(f"{archive} is inside the vault. Choose a place outside it.")
    left_out: list[str] = []
    try:
        count = _write_archive(archive, vault.namespace(), _exported_files(vault, left_out))
    except OSError as error:
        raise HostError(f"{archive} could not be written: {error.strerror}.") from None
    for line in left_out:
        warn(f"Left out {line}")
    echo(f"Exported {count} file(s) to {archive}. It is not encrypted, and holds private records.")
    if left_out:
        raise click.exceptions.Exit(1)


def _exported_files(vault: Vault, left_out: list[str]) -> Iterator[_File]:
    scopes = notes_by_scope(vault.context.host.context("memory"))
    # Agents write only Markdown, so only that is read under the locks. Packing comes after.
    with vault.backend.frozen(), ExitStack() as locks:
        for notes in scopes.values():
            locks.enter_context(notes.held(vault.context.deadline))
        paths = vault.backend.paths()
        texts = list(_read_files(vault, [p for p in paths if p.lower().endswith(".md")], left_out))
        texts += [
            (f"{NOTES}{scope}/{file}", *stored)
            for scope, notes in scopes.items()
            for file in notes.files()
            if (stored := notes.read_file(file))
        ]
    yield from texts
    yield from _read_files(vault, [p for p in paths if not p.lower().endswith(".md")], left_out)


def _read_files(vault: Vault, paths: list[str], left_out: list[str]) -> Iterator[_File]:
    for path in paths:
        try:
            check_encoding(path)
            if not is_allowed(VAULT + path):
                raise Unusable("an archive cannot hold this name")
            if vault.is_folder and (vault.root / path).lstat().st_size > MAX_FILE_BYTES:
                raise Unusable(f"larger than {MAX_FILE_BYTES >> 20} MiB")
            stored = vault.backend.read_whole(path)
        except (OSError, Unusable, HostError) as reason:
            left_out.append(f"{path}: {reason}")
            continue
        if stored and not is_index_note(path, stored[0]):
            yield VAULT + path, *stored


def _write_archive(archive: Path, project: str, files: Iterator[_File]) -> int:
    manifest = Manifest(project=project, files={})
    # mkstemp makes a file that only its owner can read.
    descriptor, staged = tempfile.mkstemp(dir=archive.parent, prefix=".export-")
    try:
        with open(descriptor, "wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed:
                for name, data, modified_ns in files:
                    packed.writestr(name, data)
                    manifest.files[name] = Member(
                        sha256=_sha256(data), size=len(data), modified_ns=max(modified_ns, 0)
                    )
                packed.writestr(MANIFEST, manifest.model_dump_json())
                if sum(member.file_size for member in packed.infolist()) > MAX_TOTAL_BYTES:
                    raise HostError(
                        f"An archive holds at most {MAX_TOTAL_BYTES >> 30} GiB, and the "
                        "vault is larger. Copy its folder instead."
                    )
            file.flush()
            os.fsync(file.fileno())
        Path(staged).rename(archive)
        sync_dir(archive.parent)
    finally:
        Path(staged).unlink(missing_ok=True)
    return len(manifest.files)


# Restoring


def is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" or path.suffix.lower() == ".zip"


def restore_archive(vault: Vault, path: Path, dry_run: bool, as_json: bool) -> None:
    with closing(Archive(path)) as archive:
        update_index(vault)
        restorer = _Restorer(vault, archive, dry_run)
        outcomes = restorer.vault_files() | restorer.notes()
    counts = Counter(outcomes.values())
    skipped = {name: reason for name, reason in outcomes.items() if reason not in _OUTCOMES}
    if as_json:
        handled = [name for name in outcomes if name not in skipped]
        report = {
            "format": "archive",
            "dry_run": dry_run,
            "counts": {outcome: counts[outcome] for outcome in _OUTCOMES},
            "files": [{"source": name, "outcome": outcomes[name]} for name in handled],
            "skipped": [{"source": name, "reason": why} for name, why in skipped.items()],
        }
        echo_json(report)
    else:
        for name, outcome in outcomes.items():
            if name in skipped:
                warn(f"Skipped {name}: {outcome}")
            elif dry_run and outcome == "new":
                echo(f"new: {name}")
        echo(
            f"{'Would restore' if dry_run else 'Restored'} {counts['new']} file(s), "
            f"{counts['present']} already there, {counts['forgotten']} forgotten since, "
            f"{len(skipped)} skipped."
        )
    if skipped:
        raise click.exceptions.Exit(1)


class Archive:
    """An archive whose every name, size and checksum has been checked."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except _DAMAGE as error:
            raise self._refused(f"it is damaged ({error})") from None
        try:
            self.manifest = self._checked_manifest()
            for name in self.manifest.files:
                self.read(name)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._zip.close()

    def read(self, name: str) -> bytes:
        member = self.manifest.files[name]
        data = self._unpacked(name, member.size)
        if _sha256(data) != member.sha256:
            raise self._refused(f"it is damaged ({name} does not match its checksum)")
        return data

    def _checked_manifest(self) -> Manifest:
        members = self._zip.infolist()
        sizes = [member.file_size for member in members]
        if max(sizes, default=0) > MAX_FILE_BYTES or sum(sizes) > MAX_TOTAL_BYTES:
            raise self._refused(
                f"it unpacks to more than {MAX_FILE_BYTES >> 20} MiB for one file, "
                f"or {MAX_TOTAL_BYTES >> 30} GiB in all"
            )
        # Any other method unpacks without a bound on memory.
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise self._refused("`vault export` did not write it")
        if MANIFEST not in self._zip.NameToInfo:
            raise self._refused(f"it has no {MANIFEST}, so `vault export` did not write it")
        try:
            manifest = Manifest.model_validate_json(self._unpacked(MANIFEST, MAX_FILE_BYTES))
        except ValidationError:
            raise self._refused(f"its {MANIFEST} is damaged, or from a newer release") from None
        if sorted(self._zip.namelist()) != sorted([MANIFEST, *manifest.files]):
            raise self._refused("it is damaged (its files are not those that its manifest lists)")
        for name in manifest.files:
            folders = (name[:at] for at, character in enumerate(name) if character == "/")
            if not is_allowed(name) or any(folder in manifest.files for folder in folders):
                raise self._refused(f"{one_line(name, 200)} is not a path that it may write to")
        return manifest

    def _unpacked(self, name: str, most_bytes: int) -> bytes:
        try:
            with self._zip.open(name) as file:
                return file.read(min(most_bytes, MAX_FILE_BYTES) + 1)
        except _DAMAGE as error:
            raise self._refused(f"it is damaged ({error})") from None

    def _refused(self, reason: str) -> HostError:
        return HostError(
            f"{self._path} cannot be imported: {reason}. Use another copy, or export it again."
        )


class _Restorer:
    """Each file's outcome is one of `_OUTCOMES`, or else the reason for skipping it."""

    def __init__(self, vault: Vault, archive: Archive, dry_run: bool) -> None:
        self._vault, self._archive, self._dry_run = vault, archive, dry_run
        self._members = archive.manifest.files
        self._forgotten: defaultdict[str, list[str]] = defaultdict(list)
        for item in trashed(vault.backend):
            self._forgotten[item.record.id].append(item.path)

    def vault_files(self) -> dict[str, str]:
        outcomes: dict[str, str] = {}
        names = [name for name in self._members if name.startswith(VAULT)]
        with progress_bar("Restoring") as progress:
            for batch in batches(names, size_of=lambda name: self._members[name].size):
                with writing(self._vault, self._dry_run, alone=True) as writer:
                    for name in batch:
                        path, data = name.removeprefix(VAULT), self._archive.read(name)
                        outcomes[name] = self._outcome(path, data)
                        if outcomes[name] == "new":
                            time = self._members[name].modified_ns
                            writer.changes[path] = Change(path, None, data, modified_ns=time)
                progress(len(outcomes), len(self._members))
        return outcomes

    def notes(self) -> dict[str, str]:
        context = self._vault.context
        scopes = notes_by_scope(context.host.context("memory"))
        project = self._archive.manifest.project
        if project != self._vault.namespace():
            scopes.pop("project", None)
        outcomes = {}
        for name in (name for name in self._members if name.startswith(NOTES)):
            scope, _, inner_path = name.removeprefix(NOTES).partition("/")
            if not (notes := scopes.get("global" if scope == "global" else "project")):
                outcomes[name] = (
                    f"import again in the workspace of {project}, after `memory enable`"
                )
                continue
            data = self._archive.read(name)
            try:
                if stored := notes.read_file(inner_path):
                    outcomes[name] = "present" if stored[0] == data else _DIFFERS
                elif self._dry_run or notes.add_file(inner_path, data, context.deadline):
                    outcomes[name] = "new"
                else:
                    outcomes[name] = _DIFFERS
            except (HostError, OSError) as error:
                outcomes[name] = str(error)
        return outcomes

    def _outcome(self, path: str, data: bytes) -> str:
        try:
            if stored := self._vault.backend.read_whole(path):
                return "present" if stored[0] == data else _DIFFERS
        except (HostError, OSError, Unusable) as reason:
            return f"its place is taken: {reason}"
        with suppress(Unusable):
            record = Record.of(path.removeprefix(TRASH), Document.parse(data), 0)
            return self._record_outcome(record, data, is_trashed=path.startswith(TRASH))
        return "new"

    def _record_outcome(self, record: Record, data: bytes, is_trashed: bool) -> str:
        """The record may have been renamed, moved, forgotten or restored since the export."""
        live = self._vault.backend.ask(lambda index: index.locate(record.id))
        for place in [*live, *self._forgotten[record.id]]:
            stored = self._vault.backend.read(place)
            twin = self._members.get(VAULT + place)
            if not stored or (twin and twin.sha256 == _sha256(stored[0])):
                # The archive itself holds two files with this id.
                continue
            if place.startswith(TRASH) and not is_trashed:
                return "forgotten"
            return "present" if stored[0] == data else f"{place} has its id, and other content"
        if record.text("code") and not is_trashed:
            where = Where(record.namespace, code=record.code, private=True)
            for holder in self._vault.newest(where, 1):
                if VAULT + holder.path not in self._members:
                    return f"{holder.path} has its code, {record.code}"
        return "new"
