"""What a ranking gives, and how well a record's words answer a question."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from crystal_records.light import Frozen
from crystal_records.model.record import Record
from crystal_records.search.question import Question
from crystal_records.search.reading import Reading
from crystal_records.search.terms import forms_of, terms

MAX_HITS = 500

K1, B = 1.2, 0.75
# The share of a question that a record must cover, by how many of its topics the record holds.
ENOUGH_COVERED = {1: 0.5, 2: 0.28, 3: 0.25}
SMALL_STORE_CHARS = 10_000
TITLE_EVIDENCE, MISSING_NAME_COST = 2.5, 0.25
# These fit any subject, so sharing one says nothing.
_EVERYDAY = {
    forms_of(word)[0]
    for word in terms(
        """best come get give go good keep long make need new no not off one out put take up
        use want way work"""
    )
}


class Overlap(NamedTuple):
    """The topics of a question that a record holds."""

    words: int = 0
    weight: float = 0
    """Their number, where a word that many records hold counts for less than one."""

    share: float = 0
    """That weight as a share of the whole question's."""


class Hit(Frozen):
    """A search result, with the record's best passage."""

    record: Record
    passage: str
    score: float
    """0 for a match that was too far down to be scored closely."""

    relevance: float
    """From 0 to 1: the embedding's similarity, or else the score as a share of the best."""

    exact: int
    """How many of the question's decisive identifiers it holds."""

    weak: bool = False
    """Whether it has too little in common with the question to be likely to answer it."""

    overlap: Overlap = Overlap()
    cosine: float | None = None
    """The embedding's similarity, if the model was used for this record."""

    by_words: float = 0
    """The score without the model's part."""


class Hits(list[Hit]):
    """The first hits of a ranking, best first."""

    def __init__(self, hits: Iterable[Hit] = (), total: int = 0) -> None:
        super().__init__(hits)
        self.total = max(total, len(self))
        """How many hits the whole ranking has. It ends at MAX_HITS, though more may match."""


class WordScorer:
    """BM25, in units of one hit on a word that only one record holds."""

    def __init__(
        self, question: Question, holding: Mapping[str, int], total: int, sample: Sequence[Reading]
    ) -> None:
        self._question, self._total = question, total
        self._weights = {
            word: weight * self.rarity(holding.get(word, 0))
            for word, weight in question.weights.items()
        }
        self._asked = math.fsum(self._weights[word] for word in question.topics)
        known = math.fsum(self._weights[word] for word in question.topics if word in holding)
        self.known_share = known / (self._asked or 1)
        """How much of the question is in any record at all."""

        self._mean_length = sum(reading.length for reading in sample) / len(sample) or 1
        # The index counts records, so how words spread over passages is judged from the sample.
        passages = total * sum(len(reading.passages) for reading in sample) / len(sample)
        in_records = Counter(word for reading in sample for word in reading.counts)
        in_passages = Counter(
            word for reading in sample for passage in reading.passages for word in set(passage)
        )
        self._passage_weights = self._weights | {
            word: question.weights[word]
            * _rarity(holding[word] * in_passages[word] / records, passages)
            / _rarity(1, total)
            for word, records in in_records.items()
        }

    def rarity(self, holders: int) -> float:
        return _rarity(max(holders, 1), self._total) / _rarity(1, self._total)

    def whole(self, reading: Reading) -> float:
        damping = K1 * (1 - B + B * reading.length / self._mean_length)
        return _bm25(reading.counts, self._weights, damping)

    def title(self, reading: Reading) -> float:
        """A title that says little else but the question's words is about the same thing."""
        if not reading.in_heading:
            return 0
        words = reading.title_words
        asked = words & self._weights.keys()
        weight = math.fsum(self._weights[word] for word in asked)
        return weight * len(asked) / (len(words) or 1)

    def passages(self, reading: Reading) -> list[float]:
        weights = self._passage_weights
        return [_bm25(Counter(found), weights, K1) if found else 0 for found in reading.passages]

    def is_close(self, reading: Reading, embedded: bool) -> bool:
        """Whether the record shares more with the question than a chance word or two."""
        held = self._question.topics_in(reading.counts)
        # In a small store few words match by chance, and most of any question's are missing.
        is_small = self._total * self._mean_length <= SMALL_STORE_CHARS
        if is_small and (len(held) > 1 or any(reading.counts[word] > 1 for word in held)):
            return True
        # Only a model can tell whether one shared word is meant in the same sense.
        if is_small and not embedded and held - _EVERYDAY:
            return True
        return bool(held) and self._overlap_of(held).share >= ENOUGH_COVERED.get(len(held), 0)

    def evidence(self, reading: Reading, score: float) -> float:
        """How strongly the words say that the record answers, on one scale for all questions."""
        question = self._question
        # A long question collects more chance words, but even its answer holds only some of it.
        evidence = score / math.sqrt(self._asked or 1)
        if reading.in_heading and (title := reading.title_words):
            on_topic = len(title & (question.topics - _EVERYDAY)) / len(title)
            evidence += TITLE_EVIDENCE * on_topic * self.known_share
        if (question.names & question.topics) - question.topics_in(reading.counts):
            evidence -= MISSING_NAME_COST
        return evidence

    def overlap(self, reading: Reading) -> Overlap:
        return self._overlap_of(self._question.topics_in(reading.counts))

    def _overlap_of(self, held: set[str]) -> Overlap:
        covered = math.fsum(self._weights[word] for word in held)
        return Overlap(len(held), covered, covered / (self._asked or 1))


def _rarity(holders: float, total: float) -> float:
    return math.log(1 + (max(total - holders, 0) + 0.5) / (holders + 0.5))


def _bm25(counts: Counter[str], weights: Mapping[str, float], damping: float) -> float:
    return sum(weights[word] * n * (K1 + 1) / (n + damping) for word, n in counts.items())
