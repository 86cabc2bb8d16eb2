"""Ranking records against a question in someone's own words.

A record's score is the sum of BM25 on the whole of it, BM25 on its best passage, nearness to a
date in the question, and the similarity of its best passage's embedding. An exact identifier
outranks all of that.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from crystal_records.backend import Index, Meaning
from crystal_records.model.record import Record
from crystal_records.model.where import Where
from crystal_records.search import candidates
from crystal_records.search.passages import sentences, windows
from crystal_records.search.periods import named_period
from crystal_records.search.question import Question, forms_of
from crystal_records.search.terms import terms

CANDIDATES = 30
K1, B = 1.2, 0.75
# In units of one hit on a word that only one record holds.
DATE_WEIGHT, MEANING_WEIGHT = 3, 5


@dataclass(frozen=True)
class Hit:
    record: Record
    passage: str
    score: float
    relevance: float
    """From 0 to 1: the embedding's similarity, or else the score as a share of the best."""

    exact: int
    """How many of the question's identifiers it holds."""

    weak: bool = False
    """Whether it has too little in common with the question to be likely to answer it."""


class _Reading:
    """How often a question's words occur in one record, and in each of its passages."""

    def __init__(self, record: Record, wanted: dict[str, str]) -> None:
        self.record = record
        self.sentences = sentences(record.content)
        self.windows = windows(self.sentences)
        heading = " ".join([record.title, *record.tags, *record.references])
        every = [terms(text) for text in (heading, *self.sentences)]
        self.length = sum(map(len, every))
        in_heading, *found = [[wanted[t] for t in some if t in wanted] for some in every]
        self.counts = Counter(chain(in_heading, in_heading, *found))
        self.passages = [list(chain(*found[window])) for window in self.windows]
        self.passages[0] += in_heading


class _TextScorer:
    def __init__(self, holding: dict[str, int], total: int, readings: Sequence[_Reading]) -> None:
        self.unit = _rarity(1, total)
        self._rarity = {word: _rarity(n, total) for word, n in holding.items()}
        self._mean_length = sum(reading.length for reading in readings) / len(readings) or 1
        # The index counts records, so how words spread over passages is judged from these.
        passages = total * sum(len(reading.passages) for reading in readings) / len(readings)
        in_records = Counter(word for reading in readings for word in reading.counts)
        in_passages = Counter(
            word for reading in readings for passage in reading.passages for word in set(passage)
        )
        self._passage_rarity = {
            word: _rarity(holding[word] * in_passages[word] / n, passages)
            for word, n in in_records.items()
        }

    def whole(self, reading: _Reading) -> float:
        damping = K1 * (1 - B + B * reading.length / self._mean_length)
        return _bm25(reading.counts, self._rarity, damping)

    def passages(self, reading: _Reading) -> list[float]:
        rarity = self._passage_rarity
        return [_bm25(Counter(found), rarity, K1) if found else 0 for found in reading.passages]


def rank(
    index: Index,
    where: Where,
    query: str,
    limit: int,
    meaning: Meaning | None = None,
    extra: Sequence[Record] = (),
) -> list[Hit]:
    """The related records, best first. There may be more than `limit`, which sizes the search."""
    question = Question.read(query)
    holding = candidates.frequencies(index, where.namespaces, question.words)
    pool = max(CANDIDATES, limit)
    by_text = candidates.by_text(index, where, question, holding, pool)
    # To a model one identifier is much like another, and a date means nothing.
    if question.only_a_period or len(question.identifiers) == len(query.split()):
        meaning = None
    by_meaning = index.among(where, meaning.nearest())[:pool] if meaning else []
    records = index.load(list(dict.fromkeys(by_text + by_meaning)))
    every = Where(where.namespace, also_in=where.also_in, private=True)
    total = sum(index.count_by_type(every).values()) + len(extra)
    asked = {form: word for word in question.words for form in forms_of(word)}
    for n, record in enumerate(extra, 1):
        if counts := _Reading(record, asked).counts:
            holding |= {word: holding.get(word, 0) + 1 for word in counts}
            records[-n] = record
            by_text.append(-n)
    if not records:
        return []
    similarities = meaning.similarities(records) if meaning else {}
    floor = _least_similarity(total)
    close = {n: max(each) for n, each in similarities.items() if max(each) >= floor}
    related = {*by_text, *sorted(close, key=close.__getitem__, reverse=True)[: 2 * limit]}
    if not related:
        return []
    wanted = {form: word for word in holding for form in forms_of(word)}
    readings = {n: _Reading(record, wanted) for n, record in records.items() if n in related}
    scorer = _TextScorer(holding, total, list(readings.values()))
    return _fused(question, scorer, readings, similarities)


def _fused(
    question: Question,
    scorer: _TextScorer,
    readings: dict[int, _Reading],
    similarities: dict[int, list[float]],
) -> list[Hit]:
    passages = {n: scorer.passages(reading) for n, reading in readings.items()}
    text = {
        n: scorer.whole(reading)
        + max(passages[n])
        + DATE_WEIGHT * scorer.unit * _closeness(question, reading.record)
        for n, reading in readings.items()
    }
    best_text = max(text.values()) or 1
    best_similarity = max((max(each) for each in similarities.values()), default=0)
    weight = MEANING_WEIGHT * scorer.unit
    hits = []
    for n, reading in readings.items():
        record, scores, share = reading.record, passages[n], text[n] / best_text
        for at, similarity in enumerate(similarities.get(n, ())[: len(scores)]):
            scores[at] += weight * similarity
        # A record that is not embedded yet must not lose by that.
        similarity = max(similarities.get(n, [share * best_similarity]))
        window = reading.windows[scores.index(max(scores))]
        searched = [record.title, record.content, *record.tags, *record.references]
        hits.append(
            Hit(
                record,
                " ".join(reading.sentences[window]),
                text[n] + weight * similarity,
                max(similarity, 0) if n in similarities else share,
                question.exact_matches("\n".join(searched)) if question.identifiers else 0,
            )
        )
    return sorted(hits, key=lambda hit: (hit.exact, hit.score, hit.record.order), reverse=True)


def _closeness(question: Question, record: Record) -> float:
    if question.period is None:
        return 0
    titled, _ = named_period(record.title)
    days = [record.created.date(), *([titled.first] if titled else [])]
    return max(map(question.period.closeness, days))


def _least_similarity(records: int) -> float:
    """Below this a record is unrelated. The more there are, the closer chance brings one."""
    return 0.25 + 0.025 * math.log10(records)


def _rarity(holding: float, total: float) -> float:
    return math.log(1 + (max(total - holding, 0) + 0.5) / (holding + 0.5))


def _bm25(counts: Counter[str], rarity: dict[str, float], damping: float) -> float:
    return sum(rarity[word] * n * (K1 + 1) / (n + damping) for word, n in counts.items())
