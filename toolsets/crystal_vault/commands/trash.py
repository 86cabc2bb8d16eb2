"""The commands that forget, list, restore and purge records and memory notes."""

import sys
from dataclasses import dataclass

import click

from crystal_host import Host, HostError, echo, echo_json, json_option, one_line, pass_host
from crystal_records import Record, Vault, forget, iso_time, restore
from crystal_records.note_scopes import Scope, notes_by_scope, notes_in
from crystal_records.notes import NAME, Notes, TrashedNote, file_for
from crystal_records.sessions.store import Sessions
from crystal_records.writing import purging
from crystal_records.writing.succession import trashed
from crystal_records.writing.writer import Editor
from crystal_vault.commands.common import open_vault

_OLD_COPY = " (an old copy of a record that stays)"
_ELSEWHERE = (
    "Git history, exported archives, backups and other machines keep their copies, "
    "as does any other text that quotes them."
)


@dataclass(frozen=True)
class _NoteKey:
    """`SCOPE/NAME`, or `SCOPE/NAME@TIME` for one version in the trash."""

    scope: Scope
    notes: Notes
    name: str

    @classmethod
    def of(cls, host: Host, key: str) -> "_NoteKey | None":
        prefix, slash, name = key.partition("/")
        if not slash or prefix not in ("global", "project"):
            return None
        scope: Scope = "global" if prefix == "global" else "project"
        if not NAME.fullmatch(name.partition("@")[0]):
            raise _not_found(key)
        context = host.context("memory")
        # For a scope that is off, `notes_in` raises the error that says why.
        return cls(scope, notes_by_scope(context).get(scope) or notes_in(scope, context), name)

    def versions(self) -> list[TrashedNote]:
        return [note for note in self.notes.trashed() if self.name in (note.name, note.id)]

    def files(self) -> list[str]:
        live = [file_for(self.name)] if self.name in self.notes.names() else []
        return [*live, *(note.file for note in self.versions())]


def _not_found(key: str, place: str = "") -> HostError:
    return HostError(
        f"{key} was not found{place}. Give a record's id or short code, or a note as global/NAME "
        "or project/NAME. `crystal-host vault list` and `vault trash` show them."
    )


@click.command("forget")
@click.argument("items", nargs=-1, required=True)
@pass_host
def forget_items(host: Host, items: tuple[str, ...]) -> None:
    """Move ITEMS to the trash: records by id or short code, notes as SCOPE/NAME."""
    vault = open_vault(host)
    for key in dict.fromkeys(items):
        if note := _NoteKey.of(host, key):
            if "@" in key or not note.notes.forget(note.name, vault.context.deadline):
                raise _not_found(key)
        elif not forget(vault, key):
            raise _not_found(key)
        echo(f"Moved {key} to the trash.")


@click.command("trash")
@json_option
@pass_host
def list_trash(host: Host, as_json: bool) -> None:
    """List the records and memory notes that wait in the trash, the latest first."""
    vault = open_vault(host)
    records = [
        {
            "id": item.record.id,
            "kind": item.record.kind,
            "namespace": item.record.namespace,
            "title": item.record.title,
            "path": vault.backend.place_of(item.path),
            "old_copy": _is_live(vault, item.record),
        }
        for item in trashed(vault.backend)
    ]
    notes = [
        {
            "id": f"{scope}/{note.id}",
            "scope": scope,
            "name": note.name,
            "trashed": iso_time(note.time),
            "path": folder.place_of(note.file),
        }
        for scope, folder in notes_by_scope(host.context("memory")).items()
        for note in folder.trashed()
    ]
    if as_json:
        echo_json({"records": records, "notes": notes})
        return
    lines = [
        f"{row['id']}  {row['namespace']}  {row['kind']}: {row['title']}"
        + (_OLD_COPY if row["old_copy"] else "")
        for row in records
    ]
    lines += [f"{row['id']}  memory note" for row in notes]
    echo("\n".join(map(one_line, lines)) or "The trash is empty.")


@click.command("restore")
@click.argument("items", nargs=-1, required=True)
@pass_host
def restore_items(host: Host, items: tuple[str, ...]) -> None:
    """Bring ITEMS back from the trash. For a note, SCOPE/NAME means its latest version there."""
    vault = open_vault(host)
    for key in dict.fromkeys(items):
        note = _NoteKey.of(host, key)
        if note and (versions := note.versions()):
            replaced = note.notes.restore(versions[0], vault.context.deadline)
            swapped = " The note that it replaces is now in the trash." if replaced else ""
            echo(f"Restored {note.scope} note '{versions[0].name}'.{swapped}")
            echo(f"That is the version that was trashed at {iso_time(versions[0].time)}.")
        elif not note and (record := restore(vault, key)):
            echo(f"Restored {record.path}.")
        else:
            raise _not_found(key, " in the trash")


@click.command()
@click.argument("items", nargs=-1)
@click.option("--all", "whole_trash", is_flag=True, help="Everything that `vault trash` lists.")
@click.option("--traces", is_flag=True, help="Only build the indexes again, from the files.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@pass_host
def purge(host: Host, items: tuple[str, ...], whole_trash: bool, traces: bool, yes: bool) -> None:
    """Delete ITEMS for good, whether or not they are in the trash. This cannot be undone."""
    if sum((bool(items), whole_trash, traces)) != 1:
        raise HostError("Name the items to purge, or give one of --all and --traces.")
    vault = open_vault(host)
    records: list[Record] = []
    note_files: dict[str, tuple[Notes, str]] = {}
    if whole_trash:
        records = [item.record for item in trashed(vault.backend)]
        for notes in notes_by_scope(host.context("memory")).values():
            note_files |= _by_place(notes, [note.file for note in notes.trashed()])
    for key in items:
        if not (note := _NoteKey.of(host, key)):
            records.append(_named_record(vault, key))
        elif files := note.files():
            note_files |= _by_place(note.notes, files)
        else:
            raise _not_found(key)
    # The trash may hold an old copy of a live record. Then only that copy goes.
    staying = {record.id for record in records if whole_trash and _is_live(vault, record)}
    leaving = [record for record in records if record.id not in staying]
    records += purging.with_copies(vault.backend, leaving)
    titles = {r.id: r.title + (_OLD_COPY if r.id in staying else "") for r in records}
    lines = [*(f"{key}  {title}" for key, title in titles.items()), *note_files]
    if lines and not yes:
        _confirm(lines)
    if traces:
        _rebuild_indexes(host, vault)
    for notes, file in note_files.values():
        notes.purge(file, vault.context.deadline)
    linking = purging.purge(vault, titles, staying)
    purged = len(titles) - len(staying)
    echo(f"Purged {purged} record(s) and {len(note_files)} note file(s). {_ELSEWHERE}")
    if staying:
        echo(f"Also removed old copies of {len(staying)} record(s) that are still in the vault.")
    for source in linking:
        echo(f"{source} still links to a purged record in its own text, which was left as it is.")


def _rebuild_indexes(host: Host, vault: Vault) -> None:
    """A new index has not even the hashes of removed words. A database's rows leave none."""
    if vault.is_folder:
        vault.rebuild()
    Sessions(vault).rebuild_index()
    if "capture" in host.catalog().active:
        # Plugins do not import each other, so capture offers this as a tool, to a person only.
        result = host.call("tidy-sessions", {}, Editor("cli", ask=lambda *_: "once"))
        if result.is_error:
            raise HostError(result.text)


def _by_place(notes: Notes, files: list[str]) -> dict[str, tuple[Notes, str]]:
    return {notes.place_of(file): (notes, file) for file in files}


def _is_live(vault: Vault, record: Record) -> bool:
    return bool(vault.backend.ask(lambda index: index.locate(record.id)))


def _named_record(vault: Vault, key: str) -> Record:
    found = {
        record.id: record
        for record in [*(item.record for item in trashed(vault.backend)), vault.get(key)]
        if record and key.lower() in (record.id.lower(), record.code.lower())
    }
    if not found:
        raise _not_found(key)
    [record, *others] = found.values()
    if others or len(vault.backend.ask(lambda index: index.locate(key))) > 1:
        raise HostError(f"{key} names more than one record. Give the id instead.")
    if record.kind == "receipt" and vault.get(record.id):
        raise HostError("receipts are immutable and cannot be purged.")
    return record


def _confirm(lines: list[str]) -> None:
    echo("\n".join(f"- {one_line(line)}" for line in lines))
    if not sys.stdin.isatty():
        raise HostError("Nothing was purged. With no terminal to ask in, confirm with --yes.")
    click.confirm(f"Delete these {len(lines)} item(s) for good?", abort=True)
