"""Ranking records against a question in someone's own words."""

from dataclasses import dataclass

from crystal_records.database import Database
from crystal_records.queries import MAX_QUERY_TERMS, Where, load, phrase
from crystal_records.record import Record
from crystal_records.terms import meaningful_terms


@dataclass(frozen=True)
class Hit:
    record: Record
    score: float


def rank(database: Database, where: Where, query: str, limit: int) -> list[Hit]:
    words = list(dict.fromkeys(meaningful_terms(query)))[:MAX_QUERY_TERMS]
    if not words:
        return []
    condition, values = where.sql()
    rows = database.rows(
        "SELECT n, -bm25(search, 2, 1, 1) AS score FROM search CROSS JOIN records "
        f"ON n = search.rowid WHERE search MATCH ? AND {condition} ORDER BY score DESC LIMIT ?",
        [" OR ".join(phrase(where.namespace, [word]) for word in words), *values, limit],
    )
    scores = dict(rows)
    return [Hit(record, scores[n]) for n, record in load(database, list(scores)).items()]
