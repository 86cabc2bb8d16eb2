"""Ranking the passages of history for a question.

The index says which passages hold each word, which is enough to choose a few dozen by their own
words and their neighbours'. Only those are read, and scored closely.
"""

import heapq
import json
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

from crystal_history.conversation import BY_THE_PERSON, Entry, entry_at
from crystal_history.history import History
from crystal_history.index import ROWS_PER_BYTE, SORT_BITS, Index, Place, Scope, hashed
from crystal_history.indexing import SORTS, terms_of
from crystal_records.search.question import Question

MAX_POSTINGS = 40_000
WITH_NEIGHBOURS, READ = 150, 50
# What a word counts that only the passages around hold: those within so many bytes, by nearness.
RINGS = ((700, 0.55), (6000, 0.3))
MAX_NEIGHBOURS = 8
SATURATION, LENGTH_WEIGHT, USUAL_TERMS = 0.7, 0.7, 50
PAIR_WEIGHT = 0.3
SESSION_WEIGHT = 0.3
KIND_WEIGHTS = {
    "request": 1.1,
    "refusal": 1.1,
    "answer": 1.1,
    "report": 0.8,
    "edit": 0.8,
    "command": 0.9,
}
CLOSE_SHARE, CLOSE_AMONG = 0.455, 10
# A word that a large history never used says much: the question is about something else.
LARGE_PASSAGES, UNKNOWN_WEIGHT, UNKNOWN_NAME_WEIGHT = 20_000, 1.5, 4

# A question often says who spoke, or that it is after a command or an error.
ASKED_FOR_WEIGHT, FRAMING_WEIGHT = 1.35, 0.3
_ASKS_FOR = {
    BY_THE_PERSON: r"\b(?:did|had|was) (?:i|the user)\b|\bmy\b|\bwe (?:told|asked)\b",
    ("command", "failure"): r"\bhow (?:did|do|can) (?:we|i|you)\b|\b(?:command|run|ran)\b",
    ("failure",): r"\b(?:error|fail\w*|broke\w*|crash\w*)\b",
    ("report",): r"\b(?:sub-?agent|review|report)",
    ("plan",): r"\bplan\b",
}
_FRAMING = frozenset(terms_of("say ask tell want user agent happen do use get make way thing"))


class Hit(NamedTuple):
    record_id: str
    entry: Entry
    part: int
    score: float
    terms: frozenset[str]
    covered: float
    """The share of the question that it and its neighbours speak of."""


class Ranking(NamedTuple):
    hits: list[Hit]
    weights: dict[str, float]
    """What each word of the question counts: more, the rarer it is."""

    is_close: bool
    sessions: int
    """How many were searched."""

    scope: Scope


def rank(history: History, scope: Scope, query: str) -> Ranking:
    question = Question.read(query)
    with history.index() as index:
        ids = index.sessions_in(scope)
        weights, holders = _look_up(index, ids, question)
    scorer, hits = _Scorer(query, question, weights), []
    for row, near in _candidates(weights, holders, scorer.kinds):
        place = Place.of(row)
        record_id = ids.get(place.session)
        entry = record_id and entry_at(history.file_of(record_id), place.offset)
        if record_id and entry and scope.since <= entry.time < scope.before:
            hits.append(scorer.hit(record_id, entry, place.part, near))
    hits = _in_context(_best_first(hits))
    return Ranking(
        hits,
        weights,
        any(hit.covered >= CLOSE_SHARE for hit in hits[:CLOSE_AMONG]),
        len(ids),
        scope,
    )


def _in_context(hits: list[Hit]) -> list[Hit]:
    """A hit gains from the best other entry of its session. `hits` has the best first."""

    def rescored(hit: Hit) -> Hit:
        others = (o for o in hits if o.record_id == hit.record_id and o.entry.n != hit.entry.n)
        support = next((min(other.score, hit.score) for other in others), 0)
        return hit._replace(score=hit.score + SESSION_WEIGHT * support)

    return _best_first(map(rescored, hits))


def _best_first(hits: Iterable[Hit]) -> list[Hit]:
    return sorted(hits, key=lambda hit: (hit.score, hit.entry.time), reverse=True)


def _look_up(
    index: Index, ids: Mapping[int, str], question: Question
) -> tuple[dict[str, float], dict[str, list[int]]]:
    """The weight of each word, and the passages that hold each of the rarer ones."""
    matching = f"FROM passages WHERE passages MATCH ? AND {index.among('rowid', ids)}"
    total = index.passage_count(ids)
    counts = {
        word: index.value(f"SELECT count(*) {matching}", hashed(word)) for word in question.weights
    }
    weights = {}
    for word, count in counts.items():
        weight = question.weights[word] * math.log(
            1 + (max(total - count, 0) + 0.5) / (count + 0.5)
        )
        if not count:
            size = min(math.log(1 + total) / math.log(LARGE_PASSAGES), 1)
            weight *= size * (UNKNOWN_NAME_WEIGHT if word in question.names else UNKNOWN_WEIGHT)
        weights[word] = weight * (FRAMING_WEIGHT if word in _FRAMING else 1)
    holders, budget = {}, MAX_POSTINGS
    for word in sorted(filter(counts.get, weights), key=counts.__getitem__):
        if budget < 0:
            break
        rows = index.value(f"SELECT json_group_array(rowid) {matching}", hashed(word))
        holders[word] = json.loads(rows)
        budget -= counts[word]
    return weights, holders


def _candidates(
    weights: Mapping[str, float], holders: Mapping[str, list[int]], kinds: Mapping[str, float]
) -> list[tuple[int, dict[str, float]]]:
    """The passages worth reading, each with what the words around it count.

    A set of words is a bit mask here, since there are thousands of them.
    """
    masks: dict[int, int] = {}
    bits = {word: 1 << number for number, word in enumerate(holders)}
    for word, rows in holders.items():
        bit = bits[word]
        masks.update({row: masks.get(row, 0) | bit for row in rows})

    @cache
    def worth(mask: int) -> float:
        return sum(weights[word] for word, bit in bits.items() if mask & bit)

    in_order, found = sorted(masks), []
    ordered_masks = list(map(masks.__getitem__, in_order))
    by_kind = [kinds.get(kind, 1) for kind, _ in SORTS]
    by_sort = [kinds.get(kind, 1) * _saturated(1, length) for kind, length in SORTS]
    sorts = 2**SORT_BITS
    plain = [worth(masks[row]) * by_sort[row % sorts] for row in in_order]
    for at in heapq.nlargest(WITH_NEIGHBOURS, reversed(range(len(plain))), key=plain.__getitem__):
        row, seen, score, rings = in_order[at], ordered_masks[at], plain[at], []
        low, high = max(at - MAX_NEIGHBOURS, 0), min(at + MAX_NEIGHBOURS + 1, len(plain))
        for distance, share in RINGS:
            first, last = (
                bisect_left(in_order, row + side * distance * ROWS_PER_BYTE, low, high)
                for side in (-1, 1)
            )
            ring = reduce(or_, ordered_masks[first:last]) & ~seen
            seen, score = seen | ring, score + share * worth(ring) * by_kind[row % sorts]
            rings.append((ring, share))
        found.append((score, row, rings))
    return [
        (row, {word: share for ring, share in rings for word, bit in bits.items() if ring & bit})
        for _, row, rings in heapq.nlargest(READ, found)
    ]


class _Scorer:
    def __init__(self, query: str, question: Question, weights: Mapping[str, float]) -> None:
        self._question, self._weights = question, weights
        self._pairs = set(pairwise(terms_of(query)))
        self._topics = {word: weights.get(word, 0) for word in question.topics}
        self.kinds = dict(KIND_WEIGHTS)
        for kinds, cue in _ASKS_FOR.items():
            if re.search(cue, query, re.IGNORECASE):
                self.kinds |= dict.fromkeys(kinds, ASKED_FOR_WEIGHT)

    def hit(self, record_id: str, entry: Entry, part: int, near: Mapping[str, float]) -> Hit:
        """BM25, with a share for the words nearby and a bonus for those that stand together."""
        terms = terms_of("".join(entry.passages()[part : part + 1]))
        counts = Counter(filter(self._weights.__contains__, terms))
        own = {word: _saturated(count, len(terms)) for word, count in counts.items()}
        together = {word for pair in self._pairs.intersection(pairwise(terms)) for word in pair}
        score = _sum({**near, **own}, self._weights)
        score += _sum(dict.fromkeys(together, PAIR_WEIGHT), self._weights)
        spoken_of = {**near, **dict.fromkeys(self._question.topics_in(own), 1)}
        covered = _sum(spoken_of, self._topics) / (sum(self._topics.values()) or 1)
        score *= self.kinds.get(entry.kind, 1)
        return Hit(record_id, entry, part, score, frozenset(terms), covered)


def _saturated(count: int, length: int) -> float:
    damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * length / USUAL_TERMS)
    return count * (1 + SATURATION) / (count + damping)


def _sum(shares: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return sum(share * weights.get(word, 0) for word, share in shares.items())
