"""Reading the SQLite index: its dialect, and text search with FTS5.

FTS5 keeps a deleted term until it next merges its segments, so it is given only hashes of terms.
The quick hook loads this, so it is light.
"""

import json
import os
import sqlite3
import zlib
from _blake2 import blake2b  # The same as hashlib's, without loading OpenSSL.
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from crystal_records.backend import AllOf, Match, Phrase, Row
from crystal_records.model.names import base_name
from crystal_records.model.record import Record
from crystal_records.model.where import Where
from crystal_records.storage.folder import scan
from crystal_records.storage.folder.scan import Folder, Glance, Readable
from crystal_records.storage.indexing.conditions import Statement, cases_of, from_texts
from crystal_records.storage.indexing.queries import (
    MIN_PREFIX,
    NEWEST,
    Link,
    SqlIndex,
    beginnings,
    page,
)

# An old SQLite takes 999 values in a statement, so a longer list than this is given as JSON.
MAX_LISTED = 100

_SCORE = "bm25(search, 2, 1, 1)"

VERSION = 8
"""Of the tables in `tables.py`."""

_URI_ESCAPES = str.maketrans({"%": "%25", "?": "%3f", "#": "%23"})


class SqliteStatement(Statement):
    PLACEHOLDER = ":{}"
    EACH_TAG = "json_each(records.tags)"
    COPIES_PRIVATE = """(records.type IS 'task_archive' AND EXISTS (
        SELECT task.n FROM links AS link JOIN texts AS copy ON copy.n = link.n
        JOIN files AS file ON file.name = link.name JOIN records AS task ON task.n = file.n
        WHERE link.n = records.n AND task.kind = 'task' AND instr(copy.content, 'Task [[') = 1
        AND task.namespace = records.namespace AND task.private
    ))"""

    def records_in(self, rows: Sequence[int]) -> str:
        given = f"SELECT value FROM json_each({self.add(json.dumps(rows))})"
        return f"({given}) AS given CROSS JOIN records ON records.n = given.value"

    def _in_list(self, column: str, labels: list[str]) -> str:
        if len(labels) > MAX_LISTED:
            return f"{column} IN (SELECT value FROM json_each({self.add(json.dumps(labels))}))"
        return f"{column} IN ({', '.join(map(self.add, labels))})"

    def _has_tags(self, tags: list[str]) -> str:
        stored = f"SELECT value FROM {self.EACH_TAG}"
        return " AND ".join(f"{self.add(tag)} IN ({stored})" for tag in tags)

    def _equals_in_any_case(self, column: str, text: str) -> str:
        pattern = "".join(char if char == "^" else f"[{cases_of(char)}]" for char in text)
        return f"{column} GLOB {self.add(pattern)}"

    def _has_fields(self, fields: Mapping[str, str]) -> str:
        return " AND ".join(
            from_texts(f"json_extract(fields, {self.add(f'$.{key}')}) = {self.add(value)}")
            for key, value in fields.items()
        )

    def _starts_with(self, column: str, prefix: str) -> str:
        return f"instr({column}, {self.add(prefix)}) = 1"


class SqliteIndex(SqlIndex):
    def __init__(self, database: Readable) -> None:
        self._database = database
        self.loaded: list[str] = []
        """The paths of the records given out, for a caller who compares them with their files."""

    def load(self, rows: Sequence[Row]) -> dict[Row, Record]:
        records = super().load(rows)
        self.loaded += [record.path for record in records.values()]
        return records

    def frequencies(self, namespaces: Sequence[str], matches: Sequence[Match]) -> list[int]:
        namespaces, sql = self._worth_searching(namespaces), self._statement()
        query = "SELECT count(*) FROM search WHERE search MATCH :match"
        marks = Counter(map(mark_of, {*self.namespaces(), *namespaces}))
        if any(marks[mark_of(name)] > 1 for name in namespaces):
            # Slower, but otherwise another repo's words would count.
            namespace = "(SELECT namespace FROM records WHERE n = search.rowid)"
            query += f" AND {sql.one_of(namespace, namespaces)}"
        counts = []
        for match in matches:
            sql["match"] = _fts_query(namespaces, match)
            counts += self._column(query, sql)
        return counts

    def find(self, where: Where, match: Match | None, limit: int, ranked: bool = True) -> list[Row]:
        if match is None:
            return self._column(*self._listing(where, "newest", limit, 0))
        query = _fts_query(self._worth_searching(where.namespaces), match)
        # Filtering every match is slow, and most pass, unless only some days are asked for.
        if ranked and not where.created_within:
            best = self._among_the_best(where, query, limit)
            if best is not None:
                return best
        sql, order = self._statement(), f"{_SCORE}, {NEWEST}" if ranked else "search.rowid DESC"
        return self._column(
            f"{_matches(query, sql)} AND {sql.passes(where)} ORDER BY {order} {page(limit)}", sql
        )

    def _among_the_best(self, where: Where, query: str, limit: int) -> list[Row] | None:
        """Filter only the best few matches. None if that does not settle which come first."""
        sql, few = self._statement(), 3 * limit
        best = self._rows(
            f"SELECT n, score, {sql.passes(where)} FROM (SELECT rowid AS found, {_SCORE} AS score "
            f"FROM search WHERE search MATCH {sql.add(query)} ORDER BY score {page(few)}) "
            f"CROSS JOIN records ON n = found ORDER BY score, {NEWEST}",
            sql,
        )
        if not best or len(best) < few:
            return [row for row, _, passes in best if passes][:limit]
        # A newer record with the last one's score may have been cut off.
        certain = [row for row, score, passes in best if passes and score < best[-1][1]]
        return certain[:limit] if len(certain) >= limit else None

    def _worth_searching(self, namespaces: Sequence[str]) -> Sequence[str]:
        """Each term is looked up once for each namespace, even for one that has no records."""
        sql = self._statement()
        query = (
            f"SELECT namespace FROM tallies WHERE amount AND {sql.one_of('namespace', namespaces)}"
        )
        filled = set(self._column(query, sql))
        return [name for name in namespaces if name in filled] or namespaces

    def _statement(self) -> Statement:
        return SqliteStatement()

    def _rows(self, query: str, sql: Statement | None = None) -> list[Any]:
        return self._database.rows(query.replace("$", ""), sql or ())

    def _links_naming(self, path: str, names: list[str]) -> list[Link]:
        query = "SELECT alias FROM aliases JOIN files USING (n) WHERE path = ?"
        aliases = [alias for (alias,) in self._database.rows(query, [path])]
        sql = self._statement()
        named = sql.one_of("links.name", [*names, *map(base_name, aliases)])
        query = f"SELECT target, path FROM links JOIN files USING (n) WHERE {named}"
        return [Link(*row) for row in self._rows(query, sql)]

    def _with_words(
        self, namespaces: Sequence[str], words: list[str], last_is_begun: bool, sql: Statement
    ) -> str:
        wanted = [_fts_query(namespaces, Phrase([word])) for word in words]
        and_begun = ""
        if last_is_begun:
            # The hashes narrow it down by the first letters, and the record's own terms decide.
            begun = (f'"{mark_of(name)}{_hashed_prefix(words[-1])}" *' for name in namespaces)
            wanted[-1] = f"({' OR '.join(begun)})"
            holds = (f"instr(terms, {sql.add(text)})" for text in beginnings(words[-1]))
            and_begun = f" AND {from_texts(' OR '.join(holds))}"
        return _matches(f"- refs : ({' AND '.join(wanted)})", sql) + and_begun

    def _weight(self, words: list[str], sql: Statement) -> str:
        keys = (f" {hashed(word)}:" for word in words)
        starts = (f"nullif(instr(weights, {sql.add(key)}), 0) + {len(key)}" for key in keys)
        return " + ".join(
            f"coalesce(CAST(substr(weights, {at}, 9) AS INTEGER), 1)" for at in starts
        )

    def _holds_all(self, namespaces: Sequence[str], phrases: list[Phrase], sql: Statement) -> str:
        query = sql.add(_fts_query(namespaces, AllOf(phrases)))
        return f"n IN (SELECT rowid FROM search WHERE search MATCH {query})"


def mark_of(namespace: str) -> str:
    """It is short, so two namespaces may have the same."""
    return f"{zlib.crc32(namespace.encode()) & 0xFFFF:04x}"


@lru_cache(20_000)
def hashed(term: str) -> str:
    return _hashed_prefix(term) + blake2b(term.encode(), digest_size=5).hexdigest()


def scoped(namespace: str, words: Iterable[str]) -> str:
    """Terms as the `search` table holds them: marked, so a search reads only its namespace's."""
    mark = mark_of(namespace)
    text = f" {mark}".join(map(hashed, words))
    return mark + text if text else ""


def _hashed_prefix(term: str) -> str:
    """The start of the hash of every term that begins like this. It tells of four letters only."""
    three, four = (zlib.crc32(term[:length].encode()) for length in (MIN_PREFIX, MIN_PREFIX + 1))
    return f"{three & 0xFFF:03x}{four & 0xF:x}" if term[MIN_PREFIX:] else f"{three & 0xFFF:03x}"


def _fts_query(namespaces: Sequence[str], match: Match) -> str:
    """Terms are hashed, so nothing that a user typed is ever read as syntax."""
    if isinstance(match, Phrase):
        column = "title : " if match.in_title else ""
        phrases = (f'{column}"{scoped(name, match.terms)}"' for name in namespaces)
        return f"({' OR '.join(phrases)})"
    operator = " AND " if isinstance(match, AllOf) else " OR "
    return f"({operator.join(_fts_query(namespaces, part) for part in match.parts)})"


def _matches(query: str, sql: Statement) -> str:
    return (
        "SELECT n FROM search CROSS JOIN records ON n = search.rowid "
        f"WHERE search MATCH {sql.add(query)}"
    )


# Opening the index for the quick hook


class Unreadable(Exception):
    """The index is missing, damaged, locked or of another version.

    SQLite's own error would make the history take its index for the damaged one, and delete it.
    """


class Reader:
    """One snapshot of the index in `folder`, which is a store's `database.folder`.

    It never locks, waits or writes. Indexing a changed file is left to the full host.
    """

    def __init__(self, root: Folder, folder: Folder) -> None:
        self._root, self.folder = root, folder
        self._generation = newest_generation(folder)
        file = os.path.join(folder, f"{self._generation}.db").translate(_URI_ESCAPES)
        try:
            self._connection = sqlite3.connect(f"file:{file}?mode=ro", 0, uri=True)
        except sqlite3.Error as error:
            raise Unreadable(error) from None
        self.rows("BEGIN")
        if self.rows("PRAGMA user_version") != [(VERSION,)]:
            raise Unreadable("it has another version")

    def generation(self) -> int:
        return self._generation

    def rows(self, sql: str, parameters: Any = ()) -> list[Any]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise Unreadable(error) from None

    def is_complete(self) -> bool:
        """Whether `Backend.glance` would find nothing to index."""
        if scan.is_large(self):
            return not Glance(self._root, self).outdated()
        return not scan.outdated(self._root, self)

    def agrees_with_files(self, paths: list[str]) -> bool:
        """A glance misses edits in place, so ask this about the records of each answer."""
        return not scan.differing(self._root, self, paths)

    def close(self) -> None:
        self._connection.close()


def newest_generation(folder: Folder) -> int:
    """The newest database's number, or 0 if none can be seen."""
    try:
        names = os.listdir(folder)
    except OSError:
        return 0
    stems = (name[:-3] for name in names if name.endswith(".db"))
    return max((int(stem) for stem in stems if stem.isdecimal()), default=0)
