"""Reading the PostgreSQL index: its dialect, and text search with BM25 as SQLite's FTS5 has it."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from crystal_records.backend import AllOf, AnyOf, Match, Phrase, Row
from crystal_records.model.record import Record
from crystal_records.model.where import Where
from crystal_records.storage.indexing.conditions import Statement, cases_of, from_texts
from crystal_records.storage.indexing.queries import (
    NEWEST,
    RECORD_COLUMNS,
    Link,
    SqlIndex,
    beginnings,
    page,
)
from crystal_records.storage.postgres.connection import Connection
from crystal_records.storage.postgres.schema import (
    escaped,
    field_key,
    label,
    spaced,
    term_keys,
    unescaped,
)

K1, B, MIN_RARITY = 1.2, 0.75, 1e-6

# Two spaces meet at each joint, so no phrase runs across one.
_ALL_TERMS = "title_terms || body_terms || reference_terms"
_LINKS_NAMING = """
SELECT target, path FROM index_links AS link JOIN index_files USING (n)
WHERE link.name = ANY(%s::text[] || ARRAY(
    SELECT alias.name FROM index_aliases AS alias JOIN index_files USING (n) WHERE path = %s
))
"""


class PostgresStatement(Statement):
    PLACEHOLDER = "%({})s"
    EACH_TAG = "unnest(records.tags) AS value"
    # OFFSET 0 keeps the planner from answering this once for all records, by reading every link.
    COPIES_PRIVATE = """(records.archives_task AND EXISTS (
        SELECT FROM index_links AS link JOIN index_files AS file ON file.name = link.name
        JOIN index_records AS task ON task.n = file.n
        WHERE link.n = records.n AND task.kind = 'task' AND task.private
        AND task.namespace = records.namespace OFFSET 0
    ))"""

    def label(self, text: str) -> str:
        return label(text)

    def records_in(self, rows: Sequence[int]) -> str:
        return _starting_from(f"n = ANY({self.add(list(rows))}::bigint[])")

    def _in_list(self, column: str, labels: list[str]) -> str:
        return f"{column} = ANY({self.add(labels)}::text[])"

    def _has_tags(self, tags: list[str]) -> str:
        return f"tags @> {self.add(list(map(label, tags)))}::text[]"

    def _equals_in_any_case(self, column: str, text: str) -> str:
        pieces = (f"[{cases_of(c)}]" if c.isalpha() else re.escape(c) for c in label(text))
        pattern = f"^{''.join(pieces)}$"
        return f"{column} ~ {self.add(pattern)}"

    def _has_fields(self, fields: Mapping[str, str]) -> str:
        return from_texts(f"field_keys @> {_keys(field_key(*field) for field in fields.items())}")

    def _starts_with(self, column: str, prefix: str) -> str:
        return f"starts_with({column}, {self.add(escaped(prefix))})"


class PostgresIndex(SqlIndex):
    """The index as one transaction sees it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # One question's searches share most of their words, which are counted only once.
        self._counted: dict[str, int] = {}

    def frequencies(self, namespaces: Sequence[str], matches: Sequence[Match]) -> list[int]:
        counts = iter(self._holders([(name, match) for match in matches for name in namespaces]))
        return [sum(next(counts) for _ in namespaces) for _ in matches]

    def find(self, where: Where, match: Match | None, limit: int, ranked: bool = True) -> list[Row]:
        if match is None:
            return self._column(*self._listing(where, "newest", limit, 0))
        if not _phrases_of(match):
            return []
        sql = self._statement()
        source = _starting_from(_holds(where.namespaces, match, sql))
        order = f"{self._bm25(where.namespaces, match, sql)} DESC, {NEWEST}" if ranked else "n DESC"
        return self._column(
            f"SELECT n FROM {source} WHERE {sql.passes(where)} ORDER BY {order} {page(limit)}", sql
        )

    def _holders(self, asked: Sequence[tuple[str, Match]]) -> list[int]:
        """For each namespace and match, how many records there are. It takes one round trip."""
        named = [(repr((namespace, _plain(match))), namespace, match) for namespace, match in asked]
        sql = self._statement()
        counts = {
            name: f"(SELECT count(*) FROM index_records AS records "
            f"WHERE {_holds([namespace], match, sql)})"
            for name, namespace, match in named
            if name not in self._counted
        }
        if counts:
            [found] = self._column(f"SELECT ARRAY[{', '.join(counts.values())}]", sql)
            self._counted.update(zip(counts, found, strict=True))
        return [self._counted[name] for name, _, _ in named]

    def _bm25(self, namespaces: Sequence[str], match: Match, sql: Statement) -> str:
        """An expression for a record's score."""
        scored = [(namespace, phrase) for phrase in _phrases_of(match) for namespace in namespaces]
        total, usual_length = self._totals
        damping = f"({K1 * (1 - B)}::float8 + {K1 * B / usual_length}::float8 * length)"
        scores = ["0::float8"]
        for (namespace, phrase), held in zip(scored, self._holders(scored), strict=True):
            if held:
                rarity = math.log((max(total - held, 0) + 0.5) / (held + 0.5))
                # The usual hits / (hits + damping), in a form that counts the hits only once.
                share = f"(1 - {damping} / ({_hits_of(namespace, phrase, sql)} + {damping}))"
                scores.append(f"{rarity if rarity > 0 else MIN_RARITY}::float8 * {share}")
        return f"({' + '.join(scores)})"

    @cached_property
    def _totals(self) -> tuple[int, float]:
        """How many records the vault has, and how many terms each has on average."""
        query = "SELECT sum(amount)::bigint, sum(length)::bigint FROM index_tallies"
        [(total, length)] = self._connection.execute(query)
        return total or 0, length / total if length else 1

    def _statement(self) -> Statement:
        return PostgresStatement()

    def _rows(self, query: str, sql: Statement | None = None) -> list[Any]:
        # Never prepared: a plan for any namespace would be wrong for a large or a small one.
        return self._connection.execute(query.replace("$", "index_"), sql, prepare=False).fetchall()

    def _records(self, choice: str, sql: Statement) -> list[Record]:
        """In one round trip."""
        stored = self._rows(
            f"SELECT {RECORD_COLUMNS} "
            f"FROM unnest(ARRAY({choice})) WITH ORDINALITY AS chosen (n, place) "
            "JOIN $records USING (n) JOIN $files USING (n) JOIN $texts USING (n) ORDER BY place",
            sql,
        )
        return list(self._as_records(stored).values())

    def _is_at(self, path: str, sql: Statement) -> str:
        return f"path = {sql.add(escaped(path))}"

    def _unescaped(self, stored: str) -> str:
        return unescaped(stored)

    def _links_naming(self, path: str, names: list[str]) -> list[Link]:
        rows = self._connection.execute(_LINKS_NAMING, [list(map(label, names)), escaped(path)])
        return [Link(unescaped(target), source) for target, source in rows]

    def _with_words(
        self, namespaces: Sequence[str], words: list[str], last_is_begun: bool, sql: Statement
    ) -> str:
        whole = words[:-1] if last_is_begun else words
        wanted = [[spaced([word])] for word in whole]
        if last_is_begun:
            wanted.append(beginnings(words[-1]))
        # The index finds whole words only, and also those among a record's references.
        indexed = AllOf([Phrase([word]) for word in whole])
        source = (
            _starting_from(_holds(namespaces, indexed, sql)) if whole else "$records AS records"
        )
        own_words = " AND ".join(
            f"title_terms || body_terms LIKE ANY({sql.add([f'%{form}%' for form in forms])})"
            for forms in wanted
        )
        return f"SELECT n FROM {source} WHERE {from_texts(own_words)}"

    def _weight(self, words: list[str], sql: Statement) -> str:
        keys = map(sql.add, words)
        return from_texts(" + ".join(f"coalesce((weights ->> {key})::int, 1)" for key in keys))

    def _holds_all(self, namespaces: Sequence[str], phrases: list[Phrase], sql: Statement) -> str:
        return _holds(namespaces, AllOf(phrases), sql)


def _starting_from(condition: str) -> str:
    """The records that meet it. OFFSET 0 makes the planner find those before it does the rest."""
    return f"(SELECT * FROM index_records AS records WHERE {condition} OFFSET 0) AS records"


def _holds(namespaces: Sequence[str], match: Match, sql: Statement) -> str:
    """The condition that a record matches, in a form that the index of terms can answer."""
    if isinstance(match, AllOf):
        return f"({' AND '.join(_holds(namespaces, part, sql) for part in match.parts) or False})"
    words: list[str] = []
    either = []
    for part in _alternatives(match):
        if isinstance(part, AllOf):
            either.append(_holds(namespaces, part, sql))
        elif _is_one_word(part):
            words += part.terms
        elif part.terms:
            searched = "title_terms" if part.in_title else _ALL_TERMS
            in_order = from_texts(f"strpos({searched}, {sql.add(spaced(part.terms))}) > 0")
            either += [
                f"(keys @> {_keys(term_keys(namespace, part.terms))} AND {in_order})"
                for namespace in namespaces
            ]
    if words:
        keys = _keys(key for namespace in namespaces for key in term_keys(namespace, words))
        either.append(f"keys && {keys}")
    return f"({' OR '.join(either) or False})"


def _hits_of(namespace: str, phrase: Phrase, sql: Statement) -> str:
    """How often a record holds the phrase. A hit in the title counts twice."""
    keys = term_keys(namespace, phrase.terms)
    if _is_one_word(phrase):
        return f"coalesce(hits[array_position(keys, '{keys[0]}'::bigint)], 0)"
    first, *rest = map(re.escape, phrase.terms)
    # Looking ahead also counts hits that overlap, as "1.1" has two in "1.1.1".
    pattern = sql.add(f" {first}(?= {''.join(f'{term} ' for term in rest)})")
    searched = f"title_terms || {'title_terms' if phrase.in_title else _ALL_TERMS}"
    counted = from_texts(f"(SELECT count(*) FROM regexp_matches({searched}, {pattern}, 'g'))")
    return f"CASE WHEN keys @> {_keys(keys)} THEN {counted} ELSE 0 END"


def _phrases_of(match: Match) -> list[Phrase]:
    if isinstance(match, Phrase):
        return [match] if match.terms else []
    return [phrase for part in match.parts for phrase in _phrases_of(part)]


def _alternatives(match: Match) -> Iterator[Phrase | AllOf]:
    if isinstance(match, AnyOf):
        for part in match.parts:
            yield from _alternatives(part)
    else:
        yield match


def _is_one_word(phrase: Phrase) -> bool:
    return len(phrase.terms) == 1 and not phrase.in_title


def _keys(keys: Iterable[int]) -> str:
    return f"'{{{','.join(map(str, keys))}}}'::bigint[]"


def _plain(match: Match) -> Match:
    return _plain(match.parts[0]) if isinstance(match, AnyOf) and len(match.parts) == 1 else match
