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

from crystal_history.conversation import BY_THE_PERSON, Entry
from crystal_history.history import History
from crystal_history.index import ROWS_PER_BYTE, SORT_BITS, Index, Place, Scope, hashed, session_of
from crystal_history.indexing import SORTS, terms_of
from crystal_records.search.question import Question
from crystal_records.search.terms import is_unspaced

# The places of the rarest words are read, until they are half as many as all the passages.
MIN_POSTINGS, MAX_POSTINGS = 15_000, 80_000
WITH_NEIGHBOURS, READ = 600, 36
# What a word counts that only the passages around hold, within so many bytes. A conversation
# names its subject before it goes into it, so what came before reaches further.
NEAR_WEIGHT, BYTES_BEFORE, BYTES_AFTER = 0.55, 2500, 700
SATURATION, LENGTH_WEIGHT, USUAL_TERMS = 0.7, 0.85, 50
# A question's rarest word is often the asker's own, so rarity is damped by this power.
RARITY_POWER = 0.7
PAIR_WEIGHT = 0.3
SESSION_WEIGHT = 0.3
# A long session has more chances to match by accident.
SESSION_SIZE_POWER = -0.06
KIND_WEIGHTS = {
    "request": 1.1,
    "refusal": 1.1,
    "answer": 1.1,
    "report": 0.85,
    "edit": 0.8,
    "command": 0.9,
}
# One of the first hits must cover this share of the question. A name is the asker's least
# replaceable word, and one that a large history never used says that it is about something else.
CLOSE_SHARE, CLOSE_AMONG, NAME_WEIGHT = 0.41, 3, 2.5
# Pairs of characters stand in for words less exactly, so even an answer shares fewer of them.
CLOSE_SHARE_OF_PAIRS = 0.28
LARGE_PASSAGES, UNKNOWN_WEIGHT = 20_000, 1.5

# A question often says who spoke, or that it is after a command or an error.
_ASKS_HOW = r"\bhow (?:did|do|can) (?:we|i|you) (?!fix|solve|resolve|handle|deal|get)"
_ASKS_FOR = [
    (BY_THE_PERSON, 1.4, r"\b(?:did|had|was) (?:i|the user)\b|\bmy\b|\bwe (?:told|asked)\b"),
    (("refusal", "answer"), 1.3, r"\b(?:reject|refus|declin|interrupt)"),
    (("command", "failure"), 1.5, rf"{_ASKS_HOW}|\b(?:command|run|ran)\b"),
    # People paste errors too.
    (("failure", "request"), 1.2, r"\b(?:error|fail\w*|broke\w*|crash\w*)\b"),
    (("report",), 1.45, r"\b(?:sub-?agent|review|report|explor)"),
    (("plan",), 1.4, r"\bplan"),
    (("said",), 1.1, r"\b(?:why|reason|cause)\b"),
]
# Words that ask about what was said and done, and that the answer itself seldom has.
FRAMING_WEIGHT = 0.3
_FRAMING = frozenset(
    terms_of(
        """say ask tell want user agent subagent happen do use get make way thing whether according
        suggest propose mention point raise complain conclude consider think wonder prefer wrong
        problem reason cause look find see verify confirm out up through back against still instead
        only once deal decide choose need wasn didn doesn couldn wouldn isn
        complaint worry concern なぜ どう ですか ましたか
        為什麼 为什么 怎麼 怎么 哪個 哪个 哪裡 哪里 如何 是否 多少 我們 我们"""
    )
)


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


def rank(history: History, scope: Scope, query: str, read: int = READ) -> Ranking:
    """`read` is how many passages are scored closely, and so the most hits."""
    question = Question.read(query)
    with history.index() as index:
        ids = index.sessions_in(scope)
        sizes = index.passage_counts(ids)
        counts, holders = _look_up(index, ids, question, sum(sizes.values()))
    scorer, hits = _Scorer(query, question, counts, sizes), []
    for row, near in _candidates(holders, scorer, read):
        place = Place.of(row)
        record_id = ids.get(place.session)
        entry = record_id and history.entry_at(record_id, place)
        if record_id and entry and scope.since <= entry.time < scope.before:
            hits.append(scorer.hit(record_id, entry, place, near))
    hits = _in_context(_best_first(hits))
    is_close = any(_is_close(hit, question) for hit in hits[:CLOSE_AMONG])
    return Ranking(hits, scorer.weights, is_close, len(ids), scope)


def _is_close(hit: Hit, question: Question) -> bool:
    pairs = sum(map(is_unspaced, hit.terms & question.topics))
    return hit.covered >= (CLOSE_SHARE_OF_PAIRS if pairs > 1 else CLOSE_SHARE)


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
    index: Index, ids: Mapping[int, str], question: Question, total: int
) -> tuple[dict[str, int], dict[str, list[int]]]:
    """How many passages hold each word, and which hold each of the rarer ones."""
    matching = f"FROM passages WHERE passages MATCH ? AND {index.among('rowid', ids)}"
    counts = {
        word: index.value(f"SELECT count(*) {matching}", hashed(word)) for word in question.weights
    }
    holders, budget = {}, min(max(total // 2, MIN_POSTINGS), MAX_POSTINGS)
    for word in sorted(filter(counts.get, counts), key=counts.__getitem__):
        if budget < 0:
            break
        rows = index.value(f"SELECT json_group_array(rowid) {matching}", hashed(word))
        holders[word] = json.loads(rows)
        budget -= counts[word]
    return counts, holders


def _candidates(
    holders: Mapping[str, list[int]], scorer: "_Scorer", read: int
) -> list[tuple[int, dict[str, float]]]:
    """The passages worth reading, each with what the words around it count.

    A set of words is a bit mask here, since there are thousands of them.
    """
    weights, kinds = scorer.weights, scorer.kinds
    masks: dict[int, int] = {}
    bits = {word: 1 << number for number, word in enumerate(holders)}
    for word, rows in holders.items():
        bit = bits[word]
        shared = {row: masks[row] | bit for row in filter(masks.__contains__, rows)}
        masks |= dict.fromkeys(rows, bit)
        masks |= shared

    @cache
    def worth(mask: int) -> float:
        return sum(weights[word] for word, bit in bits.items() if mask & bit)

    in_order, found = sorted(masks), []
    ordered_masks = list(map(masks.__getitem__, in_order))
    by_kind = [kinds.get(kind, 1) for kind, _ in SORTS]
    by_sort = [kinds.get(kind, 1) * _saturated(1, length) for kind, length in SORTS]
    sorts = 2**SORT_BITS
    plain = [worth(masks[row]) * by_sort[row % sorts] for row in in_order]
    for at in sorted(range(len(plain)), key=plain.__getitem__)[-WITH_NEIGHBOURS:]:
        row = in_order[at]
        first = bisect_left(in_order, row - BYTES_BEFORE * ROWS_PER_BYTE)
        last = bisect_left(in_order, row + BYTES_AFTER * ROWS_PER_BYTE, at)
        near = reduce(or_, ordered_masks[first:last]) & ~ordered_masks[at]
        score = plain[at] + NEAR_WEIGHT * worth(near) * by_kind[row % sorts]
        found.append((score * scorer.sessions[session_of(row)], row, near))
    return [
        (row, {word: NEAR_WEIGHT for word, bit in bits.items() if near & bit})
        for _, row, near in heapq.nlargest(read, found)
    ]


class _Scorer:
    def __init__(
        self, query: str, question: Question, counts: Mapping[str, int], sizes: Mapping[int, int]
    ) -> None:
        self._question, self._pairs = question, set(pairwise(terms_of(query)))
        self.weights: dict[str, float] = {}
        self._topics: dict[str, float] = {}
        self.sessions = {n: max(size, 1) ** SESSION_SIZE_POWER for n, size in sizes.items()}
        total = sum(sizes.values())
        size = min(math.log(1 + total) / math.log(LARGE_PASSAGES), 1)
        seams = _seams(
            self._pairs, {word: counts[word] for word in counts if word in question.topics}
        )
        for word, count in counts.items():
            weight = question.weights[word] * (FRAMING_WEIGHT if word in _FRAMING else 1)
            rarity = math.log(1 + (max(total - count, 0) + 0.5) / (count + 0.5))
            self.weights[word] = weight * rarity**RARITY_POWER
            if not count:
                weight *= size * UNKNOWN_WEIGHT
            if word in question.topics and word not in seams:
                as_name = NAME_WEIGHT if word in question.names else 1
                self._topics[word] = weight * rarity * as_name
        self.kinds = dict(KIND_WEIGHTS)
        for kinds, weight, cue in _ASKS_FOR:
            if re.search(cue, query, re.IGNORECASE):
                self.kinds |= {kind: self.kinds.get(kind, 1) * weight for kind in kinds}

    def hit(self, record_id: str, entry: Entry, place: Place, near: Mapping[str, float]) -> Hit:
        """BM25, with a share for the words around and a bonus for those that stand together."""
        terms = terms_of("".join(entry.passages()[place.part : place.part + 1]))
        counts = Counter(filter(self.weights.__contains__, terms))
        own = {word: _saturated(count, len(terms)) for word, count in counts.items()}
        paired = {word for pair in self._pairs.intersection(pairwise(terms)) for word in pair}
        score = _sum({**near, **own}, self.weights)
        score += _sum(dict.fromkeys(paired, PAIR_WEIGHT), self.weights)
        score *= self.kinds.get(entry.kind, 1) * self.sessions[place.session]
        spoken_of = {**near, **dict.fromkeys(self._question.topics_in(own), 1)}
        covered = _sum(spoken_of, self._topics) / (sum(self._topics.values()) or 1)
        return Hit(record_id, entry, place.part, score, frozenset(terms), covered)


def _seams(neighbours: Iterable[tuple[str, str]], counts: Mapping[str, int]) -> set[str]:
    """In a script without spaces, the pairs of characters that straddle two words.

    Of two pairs that overlap, the commoner one is taken for the word.
    """
    overlaps = [{a, b} for a, b in neighbours if not a.isascii() and a[1:] == b[:-1] != ""]
    seams: set[str] = set()
    for word in sorted(counts, key=counts.__getitem__, reverse=True):
        if word not in seams:
            seams.update(*(both - {word} for both in overlaps if word in both))
    return seams


def _saturated(count: int, length: int) -> float:
    damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * length / USUAL_TERMS)
    return count * (1 + SATURATION) / (count + damping)


def _sum(shares: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return sum(share * weights.get(word, 0) for word, share in shares.items())
