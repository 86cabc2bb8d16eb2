"""Erasing our own copies of text that has left a folder store, whoever took it out.

The index notes each removal in the same transaction, so a process that is killed leaves the rest
of the work to the next one.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from crystal_host import Deadline, ToolError, locked
from crystal_records.model.names import folder_of
from crystal_records.storage.folder import tables
from crystal_records.storage.folder.database import Database
from crystal_records.storage.folder.disk import UNDONE, Disk, read_document
from crystal_records.storage.folder.index_notes import (
    lists_old_text,
    namespaces_by_folder,
    write_generated,
)
from crystal_records.storage.folder.queries import VERSION
from crystal_records.storage.folder.scan import walk


class _Removal(NamedTuple):
    n: int
    id: str | None
    namespace: str | None
    digest: int | None
    modified: int | None


def erase_removed(
    disk: Disk, database: Database, is_complete: Callable[[int], bool], deadline: Deadline
) -> None:
    generation = database.generation()
    if not (removals := [_Removal(*row) for row in database.rows("SELECT * FROM removed")]):
        return
    _delete_older_indexes(database, generation)
    if not database.empty_log(deadline):
        raise ToolError("Another process is reading the search index.")
    # Only a complete index can tell that no file holds a text any more.
    if not is_complete(generation):
        return
    of_anything = any(removal.id == tables.ANY_RECORD for removal in removals)
    folders = {folder_of(removal.namespace) for removal in removals if removal.namespace}
    if of_anything:
        folders = {folder.name for folder in disk.root.glob("*/")}
    namespaces = namespaces_by_folder(database)
    for folder in folders:
        if lists_old_text(disk, database, folder, names := namespaces.get(folder, [])):
            write_generated(disk, database, folder, names, deadline)
    unused = _unused(database, (removal.digest for removal in removals))
    _delete_outdated_copies(disk.root, [old for old in removals if old.digest in unused])
    if unused or of_anything:
        _erase_vectors(database, generation, None if of_anything else unused, deadline)
    if generation == database.generation():
        database.write(lambda db: db.execute("DELETE FROM removed WHERE n <= ?", [removals[-1].n]))


def undone_copies(root: Path) -> list[tuple[object, Path]]:
    """The files that were set aside when a crashed write was undone, each with its record's id."""
    documents = ((read_document(root, path), path) for path, _ in walk(root, f"{UNDONE}/"))
    return [(document.fields.get("id"), root / path) for document, path in documents if document]


def _delete_outdated_copies(root: Path, removals: list[_Removal]) -> None:
    for record_id, copy in undone_copies(root) if removals else ():
        # An undo is a removal too, but of a version that is older than the copy that it keeps.
        versions = [old.modified or 0 for old in removals if old.id == record_id]
        if max(versions, default=0) >= copy.stat().st_mtime_ns // 1000:
            copy.unlink()


def _delete_older_indexes(database: Database, generation: int) -> None:
    """Earlier releases' indexes of any store, and generations that were open when replaced."""
    for file in list(database.folder.parents[2].glob("*/text/v*/*.db*")):
        version, number = file.parent.name[1:], file.name.partition(".")[0]
        is_replaced = file.parent == database.folder and number.isdecimal()
        is_earlier_release = version.isdecimal() and int(version) < VERSION
        if is_earlier_release or (is_replaced and int(number) < generation):
            file.unlink(missing_ok=True)


def _unused(index: Database, digests: Iterable[int | None]) -> set[int]:
    sql = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT digest FROM records)"
    return {digest for (digest,) in index.rows(sql, [json.dumps(list(filter(None, digests)))])}


def _erase_vectors(
    index: Database, generation: int, digests: set[int] | None, deadline: Deadline
) -> None:
    """Of every model that was ever used. None stands for all that no record has."""
    folder = index.folder.parents[1] / "vectors"
    if not folder.is_dir():
        return
    # Under the lock, no vector of a removed record is still being made.
    with locked(folder / "lock", deadline, "the embeddings"):
        for path in list(folder.rglob("*.db")):
            try:
                _erase_vectors_in(path, index, generation, digests, deadline)
            except sqlite3.OperationalError as error:
                raise ToolError(f"{path} cannot be changed: {error}.") from None
            except sqlite3.DatabaseError:
                for damaged in list(path.parent.glob(f"{path.name}*")):
                    damaged.unlink()


def _erase_vectors_in(
    path: Path, index: Database, generation: int, digests: set[int] | None, deadline: Deadline
) -> None:
    with closing(sqlite3.connect(path, deadline.remaining(), isolation_level=None)) as db:
        stored = digests or [digest for (digest,) in db.execute("SELECT digest FROM signs")]
        unused = [json.dumps(list(_unused(index, stored)))]
        if index.generation() != generation:
            return  # The new index may lack records that exist. Its own first erasing does this.
        db.executescript("PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
        for table in ("signs", "vectors"):
            sql = f"DELETE FROM {table} WHERE digest IN (SELECT value FROM json_each(?))"
            db.execute(sql, unused)
        db.commit()
        if not digests:
            db.execute("VACUUM")
        if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("another process is reading it")
