"""The index's tables, and how one file becomes rows in them.

Raise `queries.VERSION` with any change to the columns or to how their values are derived.
"""

import json
from collections.abc import Sequence
from sqlite3 import Connection

from crystal_records.model.adopted import ADOPTER
from crystal_records.model.files import VaultFile
from crystal_records.model.names import base_name, link_key
from crystal_records.model.record import Record
from crystal_records.storage.folder.queries import hashed, scoped
from crystal_records.storage.indexing.values import RecordTerms, columns_of

PAGE_BYTES = 2048
ANY_RECORD = "*"


def _tally(row: str, change: int) -> str:
    columns = "namespace, kind, type, status, owner, private, current, duplicate, pending"
    values = ", ".join(f"{row}.{column}" for column in columns.split(", "))
    return (
        f"INSERT INTO tallies VALUES ({values}, {change}) "
        f"ON CONFLICT ({columns}) DO UPDATE SET amount = amount + {change}"
    )


SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
CREATE TABLE files (
    n INTEGER PRIMARY KEY AUTOINCREMENT, path TEXT NOT NULL UNIQUE, name TEXT, stamp TEXT,
    checksum INTEGER, issue TEXT
);
CREATE INDEX files_by_name ON files (name);
CREATE INDEX files_with_issues ON files (path) WHERE issue IS NOT NULL;

-- What queries filter and sort by, kept apart from the long texts so that scans stay quick.
CREATE TABLE records (
    n INTEGER PRIMARY KEY, namespace TEXT, kind TEXT, duplicate INTEGER, private INTEGER,
    current INTEGER, created INTEGER, modified INTEGER, weights TEXT, id TEXT, code TEXT,
    agent TEXT, tags TEXT, recipient TEXT, pending INTEGER, owner TEXT,
    importance INTEGER, priority INTEGER, type TEXT, status TEXT, digest INTEGER,
    precedence TEXT, marked_private INTEGER, marked_pending INTEGER, pinned INTEGER, branch TEXT
);
CREATE INDEX records_by_id ON records (id, duplicate);
CREATE INDEX records_by_code ON records (code);
CREATE INDEX records_by_digest ON records (digest);
CREATE INDEX records_by_time ON records (namespace, created, modified);
CREATE INDEX records_by_kind ON records (namespace, kind, created, modified);
CREATE INDEX records_by_type ON records (namespace, type, importance, created, modified);
CREATE INDEX records_by_importance ON records (namespace, importance, created, modified);
CREATE INDEX pinned_records ON records (namespace, pinned, importance, created, modified)
    WHERE pinned = 1;
CREATE INDEX adopted_records ON records (namespace, agent, importance, created, modified)
    WHERE agent = '{ADOPTER}';
CREATE INDEX handoffs ON records (namespace, kind, pending, created, modified)
    WHERE kind = 'handoff';
CREATE INDEX records_by_branch ON records (namespace, branch, created, modified)
    WHERE branch IS NOT NULL;
CREATE INDEX duplicates ON records (id, precedence) WHERE duplicate;
CREATE INDEX private_duplicates ON records (id) WHERE duplicate AND marked_private;
CREATE INDEX read_duplicates ON records (id) WHERE duplicate AND NOT marked_pending;

-- How many records there are of each sort, so that a briefing's counts read a few rows, not all.
CREATE TABLE tallies (
    namespace, kind, type, status, owner, private, current, duplicate, pending, amount,
    PRIMARY KEY (namespace, kind, type, status, owner, private, current, duplicate, pending)
) WITHOUT ROWID;
CREATE TRIGGER added AFTER INSERT ON records BEGIN {_tally("new", 1)}; END;
CREATE TRIGGER removed AFTER DELETE ON records BEGIN {_tally("old", -1)}; END;
CREATE TRIGGER changed AFTER UPDATE ON records BEGIN {_tally("old", -1)}; {_tally("new", 1)}; END;

-- SQLite may leave a copy of a row's start behind when it moves the row to another page, even with
-- secure_delete. The padding pushes the text into overflow pages, which never move.
CREATE TABLE texts (
    n INTEGER PRIMARY KEY, padding BLOB, title TEXT, fields TEXT, content TEXT, terms TEXT,
    reference_terms TEXT
);
CREATE VIRTUAL TABLE search USING fts5 (
    title, content, tags, refs, more, content = '', tokenize = ascii
);
INSERT INTO search (search, rank) VALUES ('automerge', 8);

CREATE TABLE links (n INTEGER, position INTEGER, target TEXT, name TEXT,
    PRIMARY KEY (n, position)) WITHOUT ROWID;
CREATE INDEX links_by_name ON links (name);
CREATE TABLE aliases (n INTEGER, alias TEXT, PRIMARY KEY (n, alias)) WITHOUT ROWID;
CREATE INDEX aliases_by_alias ON aliases (alias);

-- New files that a save has not waited to index. Whoever asks the index next does that first.
CREATE TABLE queued (path TEXT PRIMARY KEY) WITHOUT ROWID;

-- What has left the index, until its traces are erased. A new index cannot know what went before.
CREATE TABLE removed (
    n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, namespace TEXT, digest INTEGER, modified INTEGER
);
INSERT INTO removed (id) VALUES ('{ANY_RECORD}')
"""


def remove(db: Connection, n: int, is_deleted: bool) -> None:
    """Take out a file's rows, because it was deleted or else because it has changed."""
    records = db.execute(
        "SELECT id, namespace, digest, modified, terms, reference_terms "
        "FROM records JOIN texts USING (n) WHERE n = ?",
        [n],
    ).fetchall()
    db.execute("DELETE FROM files WHERE n = ?", [n])
    other_rows = 0
    for table in ("records", "texts", "links", "aliases"):
        other_rows += db.execute(f"DELETE FROM {table} WHERE n = ?", [n]).rowcount
    for record_id, namespace, digest, modified, terms, references in records:
        title, content, tags, more = map(str.split, terms.split("|"))
        _write_search(db, "delete", n, namespace, [title, content, tags, references.split(), more])
        _choose_among_copies(db, record_id)
        removed = [record_id, namespace, digest, modified]
        db.execute("INSERT INTO removed VALUES (NULL, ?, ?, ?, ?)", removed)
    if not records and (is_deleted or other_rows):
        db.execute("INSERT INTO removed DEFAULT VALUES")


def insert(db: Connection, file: VaultFile, stamp: str, checksum: int | None) -> None:
    n = db.execute(
        "INSERT INTO files (path, name, stamp, checksum, issue) VALUES (?, ?, ?, ?, ?)",
        [file.path, base_name(file.path), stamp, checksum, file.issue],
    ).lastrowid
    if file.links:
        links = [(n, at, target, base_name(target)) for at, target in enumerate(file.links)]
        db.executemany("INSERT INTO links VALUES (?, ?, ?, ?)", links)
    if file.aliases:
        aliases = {(n, link_key(alias)) for alias in file.aliases}
        db.executemany("INSERT INTO aliases VALUES (?, ?)", aliases)
    if file.record:
        _insert_record(db, n, file.record)


def _insert_record(db: Connection, n: int | None, record: Record) -> None:
    words, row = RecordTerms.of(record), columns_of(record)
    is_copy = bool(db.execute("SELECT 1 FROM records WHERE id = ?", [record.id]).fetchone())
    weights = "".join(f" {hashed(term)}:{weight}" for term, weight in words.weights().items())
    row |= {"n": n, "duplicate": is_copy, "weights": weights, "tags": json.dumps(row["tags"])}
    db.execute(
        f"INSERT INTO records ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})",
        list(row.values()),
    )
    fields = json.dumps(record.fields, ensure_ascii=False)
    runs = (words.title, words.content, words.tags, words.more)
    terms = "|".join(f" {' '.join(run)} " for run in runs)
    db.execute(
        f"INSERT INTO texts VALUES (?, zeroblob({PAGE_BYTES}), ?, ?, ?, ?, ?)",
        [n, record.title, fields, record.content, terms, " ".join(words.references)],
    )
    _write_search(db, None, n, record.namespace, words)
    if is_copy:
        _choose_among_copies(db, record.id)


def _write_search(
    db: Connection, command: str | None, n: int | None, namespace: str, runs: Sequence[list[str]]
) -> None:
    """The table keeps no content, so its "delete" command needs the terms that were inserted."""
    db.execute(
        "INSERT INTO search (search, rowid, title, content, tags, refs, more) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        [command, n, *(scoped(namespace, run) for run in runs)],
    )


def _choose_among_copies(db: Connection, record_id: str) -> None:
    """Choose by `precedence` among the files that claim one id, without visiting all of them."""

    def first(index: str, condition: str, order: str = "") -> list[tuple[str, int]]:
        sql = f"SELECT precedence, n FROM records INDEXED BY {index} WHERE id = ? AND {condition}"
        return db.execute(f"{sql} {order} LIMIT 1", [record_id]).fetchall()

    claims = first("records_by_id", "duplicate = 0")
    claims += first("duplicates", "duplicate", "ORDER BY precedence")
    if not claims:
        return
    winner, *losers = (n for _, n in sorted(claims))
    own_marks = "private = marked_private, pending = marked_pending"
    for n in (*losers, winner):
        db.execute(f"UPDATE records SET duplicate = ?, {own_marks} WHERE n = ?", [n != winner, n])
    if first("private_duplicates", "duplicate AND marked_private"):
        db.execute("UPDATE records SET private = 1 WHERE n = ?", [winner])
    if first("read_duplicates", "duplicate AND NOT marked_pending"):
        db.execute("UPDATE records SET pending = 0 WHERE n = ?", [winner])
