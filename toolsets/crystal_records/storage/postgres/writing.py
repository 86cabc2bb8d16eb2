"""How changed files become rows of the index."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from crystal_records.backend import TRASH, Change, Progress
from crystal_records.model.files import VaultFile, original_of, understand
from crystal_records.model.names import base_name, link_key
from crystal_records.model.record import Record
from crystal_records.storage.indexing.values import RecordTerms, columns_of
from crystal_records.storage.postgres.connection import Connection
from crystal_records.storage.postgres.embedder import drop_unused_vectors
from crystal_records.storage.postgres.schema import (
    TALLIED,
    escaped,
    field_key,
    label,
    spaced,
    term_keys,
)

REBUILT_AT_ONCE = 100
# The server has room for only a few thousand locks.
MAX_LOCKED_IDS = 1000

# Two files may claim one id. Their writers take turns, so that the second sees the first's file.
_LOCK_IDS = """
WITH replaced AS (
    SELECT id, namespace FROM index_files JOIN index_records USING (n) WHERE path = ANY(%(paths)s)
)
SELECT id, namespace,
    CASE WHEN %(each)s THEN pg_advisory_xact_lock(hashtext('index id'), hashtext(id)) END
FROM (
    TABLE replaced UNION SELECT * FROM unnest(%(ids)s::text[], %(namespaces)s::text[]) ORDER BY 1
) AS claimed
"""
_DIGESTS = "SELECT digest FROM index_files JOIN index_records USING (n) WHERE path = ANY(%s)"
_REMOVE = """
WITH files AS (DELETE FROM index_files WHERE path = %s RETURNING n),
    records AS (DELETE FROM index_records WHERE n = (TABLE files)),
    texts AS (DELETE FROM index_texts WHERE n = (TABLE files)),
    links AS (DELETE FROM index_links WHERE n = (TABLE files))
DELETE FROM index_aliases WHERE n = (TABLE files)
"""
_INSERT_FILE = """
WITH file AS (INSERT INTO index_files (path, name, issue) VALUES (%s, %s, %s) RETURNING n),
    links AS (
        INSERT INTO index_links SELECT n, position, target, name
        FROM file, unnest(%s::text[], %s::text[]) WITH ORDINALITY AS link (target, name, position)
    )
INSERT INTO index_aliases SELECT * FROM file, unnest(%s::text[], %s::text[])
"""
_READ_FOR_REBUILD = """
SELECT path, CASE WHEN path ILIKE '%%.md' THEN bytes ELSE '' END FROM files
WHERE path = ANY(%s) ORDER BY path FOR UPDATE
"""
# The rule of `model.files.precedence`.
_CHOOSE_AMONG_COPIES = """
WITH claims AS (
    SELECT n, row_number() OVER (ORDER BY precedence) AS place,
        marked_private AS own_private, bool_or(marked_private) OVER () AS any_private,
        marked_pending AS own_pending, bool_and(marked_pending) OVER () AS all_pending
    FROM index_records JOIN index_texts USING (n) WHERE id = %s
), chosen AS (
    SELECT n, place > 1 AS is_copy, own_private OR (place = 1 AND any_private) AS is_private,
        own_pending AND (place > 1 OR all_pending) AS is_pending
    FROM claims
)
UPDATE index_records AS records SET duplicate = is_copy, private = is_private, pending = is_pending
FROM chosen WHERE records.n = chosen.n
    AND (duplicate, private, pending) <> (is_copy, is_private, is_pending)
"""
# Rows that another writer is adding up are left for the next.
_ADD_UP_TALLIES = f"""
WITH scattered AS (
    DELETE FROM index_tallies WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM index_tallies WHERE namespace = %(namespace)s AND ({TALLIED}) IN (
            SELECT {TALLIED} FROM index_tallies WHERE namespace = %(namespace)s
            GROUP BY {TALLIED} HAVING count(*) > 1
        ) FOR UPDATE SKIP LOCKED
    )) RETURNING *
)
INSERT INTO index_tallies SELECT {TALLIED}, sum(amount), sum(length) FROM scattered
GROUP BY {TALLIED} HAVING sum(amount) <> 0 OR sum(length) <> 0
"""


def index_changes(connection: Connection, changes: Sequence[Change]) -> None:
    """Index these changes, in the READ COMMITTED transaction that has just made them in `files`."""
    latest = {change.path: change.after for change in changes if is_indexed(change.path)}
    if not latest:
        return
    times = connection.execute(
        "SELECT path, modified_ns FROM files WHERE path = ANY(%s)", [list(latest)]
    )
    stored: dict[str, int] = dict(times.fetchall())
    files = [
        _understood(connection, path, data, stored[path])
        for path, data in latest.items()
        if data is not None
    ]
    records = [file.record for file in files if file.record]
    ids = [label(record.id) for record in records]
    namespaces = [label(record.namespace) for record in records]
    locks_each_id = len(latest) <= MAX_LOCKED_IDS
    if not locks_each_id:
        connection.execute("LOCK TABLE index_files IN EXCLUSIVE MODE")
    claimed = connection.execute(
        _LOCK_IDS,
        {"paths": list(latest), "ids": ids, "namespaces": namespaces, "each": locks_each_id},
    ).fetchall()
    replaced = connection.execute(_DIGESTS, [list(latest)]).fetchall()
    with connection.pipeline():
        for path in latest:
            connection.execute(_REMOVE, [path])
        for file in files:
            _insert(connection, file)
        for record_id in {record_id for record_id, _, _ in claimed}:
            connection.execute(_CHOOSE_AMONG_COPIES, [record_id])
        for namespace in {namespace for _, namespace, _ in claimed}:
            connection.execute(_ADD_UP_TALLIES, {"namespace": namespace})
    if digests := {digest for (digest,) in replaced} - {record.digest for record in records}:
        drop_unused_vectors(connection, list(digests))


def rebuild_index(
    transaction: Callable[[], AbstractContextManager[Connection]], progress: Progress | None = None
) -> None:
    """Index every file anew, a few in each transaction, while others go on reading and saving."""
    with transaction() as connection:
        sql = "SELECT path FROM files UNION SELECT path FROM index_files ORDER BY 1"
        paths = [path for (path,) in connection.execute(sql) if is_indexed(path)]
    for start in range(0, len(paths), REBUILT_AT_ONCE):
        batch = paths[start : start + REBUILT_AT_ONCE]
        with transaction() as connection:
            stored = connection.execute(_READ_FOR_REBUILD, [batch])
            found: dict[str, bytes] = dict(stored.fetchall())
            index_changes(connection, [Change(path, None, found.get(path)) for path in batch])
        if progress:
            progress(start + len(batch), len(paths))


def is_indexed(path: str) -> bool:
    """Names that begin with a dot are not."""
    return "/." not in f"/{path}"


def _understood(connection: Connection, path: str, data: bytes, modified_ns: int) -> VaultFile:
    if not path.lower().endswith(".md"):
        return VaultFile(path)
    file = understand(path, data, modified_ns)
    if file.record and (original := original_of(file.record)):
        sql = "SELECT path FROM files WHERE path IN (%s, %s)"
        present = [path for (path,) in connection.execute(sql, [original, TRASH + original])]
        if present == [TRASH + original]:
            return VaultFile(path, issue="a copy of a record that was forgotten")
    return file


def _insert(connection: Connection, file: VaultFile) -> None:
    aliases = set(map(link_key, file.aliases))
    own = [file.path, label(base_name(file.path)), file.issue and escaped(file.issue)]
    links = [list(map(escaped, file.links)), [label(base_name(link)) for link in file.links]]
    aliased = [list(map(label, aliases)), [label(base_name(alias)) for alias in aliases]]
    connection.execute(_INSERT_FILE, [*own, *links, *aliased])
    if file.record:
        columns, texts = _rows_of(file.record)
        connection.execute(
            f"""
            WITH file AS (SELECT n FROM index_files WHERE path = %(path)s),
                record AS ({_insertion("index_records", columns)}),
                texts AS ({_insertion("index_texts", texts)})
            INSERT INTO index_queue SELECT model, n, %(namespace)s FROM index_models, file
            """,
            {"path": file.path, **columns, **texts},
        )


def _insertion(table: str, row: dict[str, Any]) -> str:
    values = ", ".join(f"%({column})s" for column in row)
    return f"INSERT INTO {table} (n, {', '.join(row)}) VALUES ((TABLE file), {values})"


def _rows_of(record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its rows in `index_records` and `index_texts`."""
    words, columns = RecordTerms.of(record), columns_of(record)
    texts = {
        "precedence": escaped(columns.pop("precedence")),
        "fields": json.dumps(record.fields),
        "field_keys": _array(
            [field_key(*field) for field in record.fields.items() if isinstance(field[1], str)]
        ),
        "title": escaped(record.title),
        "content": escaped(record.content),
        "title_terms": spaced(words.title),
        "body_terms": spaced(words.content, words.tags, words.more),
        "reference_terms": spaced(words.references),
        "weights": json.dumps(words.weights()),
    }
    # In BM25 a hit in the title counts twice.
    hits = Counter(term for run in (words.title, *words) for term in run)
    columns |= {name: label(value) for name, value in columns.items() if isinstance(value, str)}
    columns |= {
        "tags": list(map(label, columns["tags"])),
        "keys": _array(term_keys(record.namespace, hits)),
        "hits": _array(list(hits.values())),
        "length": sum(map(len, words)),
        # A completed task's archive is a copy of the task, and opens with a link to it.
        "archives_task": record.is_task_archive,
    }
    return columns, texts


def _array(numbers: list[int]) -> str:
    """As a literal, since psycopg would choose a list's type by the size of its numbers."""
    return f"{{{','.join(map(str, numbers))}}}"
