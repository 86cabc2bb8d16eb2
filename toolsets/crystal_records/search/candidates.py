"""Picking, through the index, the few dozen records that are worth scoring closely."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from crystal_records.local.index.database import Database
from crystal_records.local.index.queries import NEWEST, Where, load, phrase
from crystal_records.model.record import Record
from crystal_records.search.question import Question, forms_of
from crystal_records.search.terms import meaningful_terms, query_terms

# Scoring costs time for each row that holds a word, and the commonest words decide least.
MAX_ROWS_SCORED = 3000
SIMILAR = 0.7


def frequencies(database: Database, namespace: str, words: Iterable[str]) -> dict[str, int]:
    """How many of the namespace's records hold each word, for those that any does."""
    sql = "SELECT count(*) FROM search WHERE search MATCH ?"
    counts = {word: database.rows(sql, [_any_form(namespace, word)])[0][0] for word in set(words)}
    return {word: count for word, count in sorted(counts.items()) if count}


def by_text(
    database: Database, where: Where, question: Question, holding: dict[str, int], limit: int
) -> list[int]:
    """Row numbers of the records that the question's identifiers, words and dates point to."""
    namespace = where.namespace

    def best(match: str, extra: str = "", values: Sequence[Any] = ()) -> list[int]:
        order = "bm25(search, 2, 1, 1), created DESC"
        return _matching(database, where, match, f"{extra} ORDER BY {order}", [*values, limit])

    found = [n for name in question.identifiers for n in best(phrase(namespace, query_terms(name)))]
    rarest_first = sorted(holding, key=holding.__getitem__)
    matches = [_any_form(namespace, word) for word in rarest_first]
    rows, rare = 0, 0
    for word in rarest_first:
        rows += holding[word]
        rare += rows <= MAX_ROWS_SCORED or not rare
    if matches:
        found += best(" OR ".join(matches[:rare]))
    if matches[rare:]:
        found += best(" AND ".join(matches[: rare + 2]))
        if len(found) < limit // 4:
            found += best(" OR ".join(matches))
    if period := question.period:
        span = [_microseconds(period.first), _microseconds(period.last + timedelta(days=1))]
        within = "AND created >= ? AND created < ?"
        if question.only_a_period:
            condition, values = where.sql()
            sql = f"SELECT n FROM records WHERE {condition} {within} ORDER BY {NEWEST} LIMIT ?"
            found += [n for (n,) in database.rows(sql, [*values, *span, limit])]
        elif matches:
            found += best(" OR ".join(matches), within, span)
    return found


def allowed(database: Database, where: Where, numbers: Sequence[int]) -> list[int]:
    """Those of these rows that pass the filters, in the order given."""
    condition, values = where.sql()
    rows = database.rows(
        "SELECT n FROM json_each(?) AS given CROSS JOIN records ON n = given.value "
        f"WHERE {condition}",
        [json.dumps(numbers), *values],
    )
    return [n for (n,) in rows]


def similar(database: Database, where: Where, title: str, content: str) -> Record | None:
    """A record with this title or mostly these words. It runs on every save, so it only samples."""
    words = Counter(meaningful_terms(f"{title} {content[:4000]}"))
    # Long words tend to be rare. A near copy holds all of at least one trio of them.
    longest = [
        phrase(where.namespace, [word]) for word in sorted(words, key=len, reverse=True)[:12]
    ]
    groups = [" AND ".join(longest[at : at + 3]) for at in range(0, max(len(longest) - 2, 1), 3)]
    groups.append(f"title : {phrase(where.namespace, query_terms(title))}")
    match = " OR ".join(f"({group})" for group in groups if group)
    numbers = _matching(database, where, match, "ORDER BY search.rowid DESC", [8])

    def likeness(record: Record) -> float:
        theirs = Counter(meaningful_terms(f"{record.title} {record.content[:4000]}"))
        shared = 2 * (words & theirs).total() / max(words.total() + theirs.total(), 1)
        return shared + (record.title.casefold() == title.casefold())

    closest = max(load(database, numbers).values(), key=likeness, default=None)
    return closest if closest and likeness(closest) >= SIMILAR else None


def _matching(
    database: Database, where: Where, match: str, ending: str, more: Sequence[Any]
) -> list[int]:
    condition, values = where.sql()
    rows = database.rows(
        "SELECT n FROM search CROSS JOIN records ON n = search.rowid "
        f"WHERE search MATCH ? AND {condition} {ending} LIMIT ?",
        [match, *values, *more],
    )
    return [n for (n,) in rows]


def _any_form(namespace: str, word: str) -> str:
    return f"({' OR '.join(phrase(namespace, [form]) for form in forms_of(word))})"


def _microseconds(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp()) * 10**6
