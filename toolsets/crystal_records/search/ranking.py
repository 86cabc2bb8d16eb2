"""Ranking records against a question in someone's own words.

A few dozen candidates are scored closely, by their words, their dates and their meaning. A rare
identifier outranks all of that. Other matches follow in the index's own order, so that no
record's place depends on how many were asked for.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from crystal_records.backend import Index, Meaning, Row
from crystal_records.model.record import Record
from crystal_records.model.where import Where
from crystal_records.search import candidates
from crystal_records.search.question import Question
from crystal_records.search.reading import Reading
from crystal_records.search.scoring import MAX_HITS, Hit, Hits, WordScorer

# In units of one hit on a word that only one record holds.
DATE_WEIGHT, IDENTIFIER_WEIGHT, MEANING_WEIGHT = 3, 1, 15
PASSAGE_WEIGHT, VERSION_SHARE = 0.75, 0.25
CLOSE_SIMILARITY, MAX_SIMILARITY_GAP = 0.4, 0.2
# Among more records than this, some record shares a few words with any question in their field.
LARGE_STORE = 200
# What a close match needs there. `benchmarks/recall.py` measures these.
ENOUGH_EVIDENCE, ENOUGH_SHARE, ENOUGH_SIMILARITY = 2.2, 0.7, 0.6
SIMILARITY_EVIDENCE = 6


def rank(
    index: Index,
    where: Where,
    query: str,
    limit: int,
    meaning: Meaning | None = None,
    extra: Sequence[Record] = (),
) -> Hits:
    """The related records, best first: at least `limit` of them, if there are so many."""
    everything = Where(where.namespace, also_in=where.also_in, private=True)
    total = sum(index.count_by_type(everything).values()) + len(extra)
    if not total:
        return Hits()
    question = Question.read(query)
    # To a model one identifier is much like another, and a date means nothing.
    if question.only_a_period or question.only_identifiers:
        meaning = None
    holding = candidates.frequencies(index, where.namespaces, question.weights)
    rows = candidates.by_text(index, where, question, holding, total)
    is_full = candidates.surely_match(index, where, holding, MAX_HITS)
    matching = [] if is_full else candidates.any_word(index, where, holding, MAX_HITS, ranked=False)

    wanted = question.wanted(holding)
    unindexed = (Reading(record, wanted) for record in extra)
    # Rows below zero cannot be the index's.
    readings = {-n: reading for n, reading in enumerate(unindexed, 1) if reading.counts}
    holding.update(word for reading in readings.values() for word in reading.counts)
    wanted = {term: word for term, word in wanted.items() if word in holding}
    # These are read first, since the question may still be being embedded.
    readings |= _read(index, rows, wanted)
    similarities: dict[Row, list[float]] = {}
    if meaning:
        nearest = candidates.shortlisted(index, where, meaning.nearest(), total)
        similarities = meaning.similarities([*rows, *nearest])
        close = candidates.by_meaning(similarities, total)
        readings |= _read(index, [row for row in close if row not in readings], wanted)
    if not readings:
        return Hits()

    judge = _Judge(question, holding, total, readings, similarities)
    hits = [judge.hit(reading, similarities.get(row)) for row, reading in readings.items()]
    hits = _best_first(hits)
    found = MAX_HITS if is_full else min(len({*readings, *matching}), MAX_HITS)
    if len(hits) < min(limit, found):
        ranked = candidates.any_word(index, where, holding, limit + len(hits), ranked=True)
        further = [row for row in ranked if row not in readings][: limit - len(hits)]
        hits += [judge.hit(reading, None) for reading in _read(index, further, wanted).values()]
    return Hits(hits[:MAX_HITS], found)


def _read(index: Index, rows: Sequence[Row], wanted: Mapping[str, str]) -> dict[Row, Reading]:
    return {row: Reading(record, wanted) for row, record in index.load(rows).items()}


def _best_first(hits: list[Hit]) -> list[Hit]:
    """Of two that score the same, the newer comes first. No other record's date need be parsed."""
    with_score = Counter(hit.score for hit in hits)
    return sorted(
        hits,
        key=lambda hit: (hit.exact, hit.score, with_score[hit.score] > 1 and hit.record.order),
        reverse=True,
    )


class _Judge:
    """Scores a record against one question, on a scale that the candidates set."""

    def __init__(
        self,
        question: Question,
        holding: Mapping[str, int],
        total: int,
        readings: Mapping[Row, Reading],
        similarities: Mapping[Row, list[float]],
    ) -> None:
        self._question, self._total = question, total
        sample = list(readings.values())
        self._words = WordScorer(question, holding, total, sample)
        self._names = {
            reading: question.identifiers_in(reading.heading, reading.record.content)
            for reading in sample
        }
        self._holders = Counter(name for names in self._names.values() for name in names)
        self._passages = {reading: self._words.passages(reading) for reading in sample}
        self._by_words = {reading: self._word_score(reading) for reading in sample}
        self._best_by_words = max(self._by_words.values()) or 1
        self._best_similarity = max(map(candidates.similarity, similarities.values()), default=0)

    def hit(self, reading: Reading, cosines: list[float] | None) -> Hit:
        question, record = self._question, reading.record
        by_words = self._by_words.get(reading, 0)
        share = by_words / self._best_by_words
        # A record that is not embedded must not lose by that.
        similarity = candidates.similarity(cosines) if cosines else share * self._best_similarity
        names = self._names.get(reading, [])
        exact = sum(question.is_decisive(name, self._holders[name]) for name in names)
        is_close = (
            exact
            or self._is_close(reading, cosines)
            or (question.only_a_period and question.nearness_in_time(record) == 1)
        )
        # A model can miss what the words show plainly, so a low cosine costs only so much.
        counted = max(similarity, self._best_similarity - MAX_SIMILARITY_GAP)
        score = by_words + MEANING_WEIGHT * counted if reading in self._by_words else 0
        return Hit(
            record,
            self._best_passage(reading, cosines),
            score,
            max(similarity, 0) if cosines else share,
            exact,
            weak=not is_close,
            overlap=self._words.overlap(reading),
            cosine=similarity if cosines else None,
            by_words=by_words,
        )

    def _is_close(self, reading: Reading, cosines: list[float] | None) -> bool:
        """Whether the record has more in common with the question than chance would give."""
        cosine = max(cosines or [0])
        if self._total <= LARGE_STORE:
            by_words = self._words.is_close(reading, embedded=bool(cosines))
            return by_words or cosine >= CLOSE_SIMILARITY
        overlap = self._words.overlap(reading)
        if overlap.share >= ENOUGH_SHARE or cosine >= ENOUGH_SIMILARITY:
            return True
        evidence = self._words.evidence(reading, self._by_words.get(reading, 0))
        if cosines:
            # The model also counts against a record that uses the same words for something else.
            evidence += SIMILARITY_EVIDENCE * (cosine - CLOSE_SIMILARITY)
        elif overlap.words == 1 and self._words.known_share <= 0.5:
            return False
        return evidence >= ENOUGH_EVIDENCE

    def _best_passage(self, reading: Reading, cosines: list[float] | None) -> str:
        scores = list(self._passages.get(reading) or self._words.passages(reading))
        if cosines and not reading.skimmed:
            for position, cosine in enumerate(cosines[: len(scores)]):
                scores[position] += MEANING_WEIGHT * cosine
        return reading.passage(scores.index(max(scores)))

    def _word_score(self, reading: Reading) -> float:
        named = sum(self._words.rarity(self._holders[name]) for name in self._names[reading])
        # With nothing else to go by, the date decides and the words only break ties.
        date_weight = DATE_WEIGHT * (4 if self._question.only_a_period else 1)
        share = VERSION_SHARE if self._question.shares_only_a_version(reading.counts) else 1
        return share * (
            self._words.whole(reading)
            + self._words.title(reading)
            + PASSAGE_WEIGHT * max(self._passages[reading])
            + IDENTIFIER_WEIGHT * named
            + date_weight * self._question.nearness_in_time(reading.record)
        )
