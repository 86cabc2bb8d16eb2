"""Picking, through the index, the few dozen records that are worth scoring closely."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from crystal_records.backend import AllOf, AnyOf, Index, Match, Phrase, Row
from crystal_records.model.record import Record
from crystal_records.model.where import Where
from crystal_records.search.question import Question, forms_of
from crystal_records.search.terms import meaningful_terms, query_terms

# Scoring costs time for each row that holds a word, and the commonest words decide least.
MAX_ROWS_SCORED = 3000
SIMILAR = 0.7


def frequencies(index: Index, namespaces: Sequence[str], words: Iterable[str]) -> dict[str, int]:
    """How many records of these namespaces hold each word. A word that none holds is left out."""
    counts = {word: index.frequency(namespaces, _any_form(word)) for word in set(words)}
    return {word: count for word, count in sorted(counts.items()) if count}


def by_text(
    index: Index, where: Where, question: Question, holding: dict[str, int], limit: int
) -> list[Row]:
    """The records that the question's identifiers, words and dates point to."""
    found = []
    for name in question.identifiers:
        found += index.find(where, Phrase(query_terms(name)), limit)
    rarest_first = sorted(holding, key=holding.__getitem__)
    words = list(map(_any_form, rarest_first))
    rows, rare = 0, 0
    for word in rarest_first:
        rows += holding[word]
        rare += rows <= MAX_ROWS_SCORED or not rare
    if words:
        found += index.find(where, AnyOf(words[:rare]), limit)
    if words[rare:]:
        found += index.find(where, AllOf(words[: rare + 2]), limit)
        if len(found) < limit // 4:
            found += index.find(where, AnyOf(words), limit)
    if (period := question.period) and (words or question.only_a_period):
        dated = replace(where, created_within=(period.first, period.last))
        found += index.find(dated, None if question.only_a_period else AnyOf(words), limit)
    return found


def similar(index: Index, where: Where, title: str, content: str) -> Record | None:
    """A record with this title or mostly these words. It runs on every save, so it only samples."""
    words = Counter(meaningful_terms(f"{title} {content[:4000]}"))
    # Long words tend to be rare. A near copy holds all of at least one trio of them.
    longest = [Phrase([word]) for word in sorted(words, key=len, reverse=True)[:12]]
    trios = [longest[at : at + 3] for at in range(0, max(len(longest) - 2, 1), 3)]
    same_title = Phrase(query_terms(title), in_title=True)
    match = AnyOf([*map(AllOf, filter(None, trios)), same_title])
    sample = index.load(index.find(where, match, 8, ranked=False))

    def likeness(record: Record) -> float:
        theirs = Counter(meaningful_terms(f"{record.title} {record.content[:4000]}"))
        shared = 2 * (words & theirs).total() / max(words.total() + theirs.total(), 1)
        return shared + (record.title.casefold() == title.casefold())

    closest = max(sample.values(), key=likeness, default=None)
    return closest if closest and likeness(closest) >= SIMILAR else None


def _any_form(word: str) -> Match:
    return AnyOf([Phrase([form]) for form in forms_of(word)])
