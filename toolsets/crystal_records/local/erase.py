"""Removing what a rebuilt index still leaves of purged records."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from crystal_host import Deadline, ToolError, locked
from crystal_records.local.disk import UNDONE
from crystal_records.local.index.database import BUSY_SECONDS
from crystal_records.local.index.queries import SqliteIndex
from crystal_records.local.index_notes import write_generated
from crystal_records.local.scan import read_document, walk
from crystal_records.local.store import Store
from crystal_records.model.names import folder_of


def erase_leftovers(store: Store, purged_ids: Sequence[str]) -> None:
    try:
        _delete_undone_copies(store.root, purged_ids)
        _delete_other_indexes(store)
        _erase_unused_vectors(store)
        _rewrite_index_notes(store)
    except (OSError, sqlite3.Error) as error:
        raise ToolError(
            f"The files are gone, but traces remain in {store.cache}: {error}. "
            "Stop the running servers, then run `crystal-host vault purge --traces`."
        ) from None


def _rewrite_index_notes(store: Store) -> None:
    """A rebuild only logs a failure here, and skips a namespace that has no records left."""
    names = defaultdict(list)
    for namespace in SqliteIndex(store.database, store.root).namespaces():
        names[folder_of(namespace)].append(namespace)
    for folder in store.root.iterdir():
        if (folder / f"{folder.name}.md").is_file() and not folder.is_symlink():
            write_generated(store.disk, store.database, folder.name, names[folder.name], Deadline())


def _delete_undone_copies(root: Path, ids: Sequence[str]) -> None:
    """Undoing a crashed write sets its files aside, and one may be a purged record."""
    for path, _ in list(walk(root, f"{UNDONE}/")):
        document = read_document(root, path)
        if document and document.fields.get("id") in ids:
            (root / path).unlink()


def _delete_other_indexes(store: Store) -> None:
    """Earlier releases' indexes, and any that a rebuild could not delete because it was open."""
    current = store.database.folder
    with locked(current / "lock", name="the search index"):
        newest = f"{store.database.generation()}."
        for path in list(current.parent.glob("*/*")):
            is_in_use = path.parent == current and path.name.startswith(newest)
            if path.name != "lock" and not is_in_use:
                path.unlink(missing_ok=True)


def _erase_unused_vectors(store: Store) -> None:
    """Of every model that was ever used. The others stay, since embedding again is slow."""
    folder = store.cache / "vectors"
    if not folder.is_dir():
        return
    with locked(folder / "lock", name="the embeddings"):
        digests = [digest for (digest,) in store.database.rows("SELECT digest FROM records")]
        for path in list(folder.rglob("*.db")):
            _keep_only(path, digests)


def _keep_only(path: Path, digests: list[int]) -> None:
    unused = "WHERE digest NOT IN (SELECT value FROM json_each(?))"
    with closing(sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)) as connection:
        for table in ("signs", "vectors"):
            connection.execute(f"DELETE FROM {table} {unused}", [json.dumps(digests)])
        connection.execute("VACUUM")
        is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy:
            raise sqlite3.OperationalError("another process is reading the embeddings")
