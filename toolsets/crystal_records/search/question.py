"""What a question asks for: its words, any exact identifiers, and any dates."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Self

from crystal_records.search.periods import Period, named_period, relative_period
from crystal_records.search.terms import MAX_QUERY_TERMS, meaningful_terms, query_terms

MAX_IDENTIFIERS = 8

# A question says "did we choose" where the record says "chose", and no stemmer joins those.
_IRREGULAR = """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came draw/drew/drawn drive/drove/driven
    eat/ate/eaten fall/fell/fallen feel/felt find/found fly/flew/flown forget/forgot/forgotten
    freeze/froze/frozen get/got/gotten give/gave/given go/went/gone/goes grow/grew/grown hang/hung
    hear/heard hide/hid/hidden hold/held keep/kept know/knew/known lead/led learn/learnt leave/left
    lose/lost make/made mean/meant meet/met pay/paid person/people ride/rode run/ran say/said
    see/saw/seen sell/sold send/sent show/shown sing/sang/sung sleep/slept speak/spoke/spoken
    spend/spent steal/stole/stolen take/took/taken teach/taught tell/told think/thought
    throw/threw/thrown wake/woke wear/wore/worn win/won write/wrote/written
"""

# snake_case, paths, dotted.names, camelCase, -flags, C#, and letters mixed with digits.
_CODE_LIKE = re.compile(
    r"\w[_/\\:@]+\w|\w\w\.\w|\d\.\d|[a-z][A-Z]|^[-_.]+\w|[#+]$|[A-Za-z]-?\d|\d[A-Za-z]"
)
_ORDINARY = re.compile(r"\d+(st|nd|rd|th|s|am|pm)|and/or", re.IGNORECASE)


@dataclass(frozen=True)
class Question:
    text: str
    words: list[str]
    """Its meaningful terms, in order."""

    identifiers: list[str]
    period: Period | None
    only_a_period: bool

    @classmethod
    def read(cls, text: str) -> Self:
        period, undated = relative_period(text)
        # A named date stays among the words, since a title may spell it out.
        words = meaningful_terms(undated)[:MAX_QUERY_TERMS]
        if period is None:
            period, undated = named_period(text)
        only_a_period = period is not None and not meaningful_terms(undated)
        return cls(text, words, _identifiers(undated), period, only_a_period)

    def exact_matches(self, text: str) -> int:
        """How many of the identifiers stand whole in the text."""
        return sum(
            re.search(rf"(?<!\w){re.escape(name)}(?![\w#+]|[.-]\w)", text, re.IGNORECASE)
            is not None
            for name in self.identifiers
        )


def forms_of(word: str) -> list[str]:
    """The terms that count as this one."""
    return _irregular_forms().get(word, [word])


@cache
def _irregular_forms() -> dict[str, list[str]]:
    families = [query_terms(family) for family in _IRREGULAR.split()]
    return {form: family for family in families for form in family}


def _identifiers(text: str) -> list[str]:
    words = [word.lstrip("\"'`([<").rstrip("\"'`()]>.,;:!?") for word in text.split()]
    words = [word.removesuffix("'s") for word in words if meaningful_terms(word)]
    # Alone or in backticks, even `pre-push` is meant exactly.
    found = [
        word
        for word in words
        if (_CODE_LIKE.search(word) and not _ORDINARY.fullmatch(word))
        or (
            len(query_terms(word)) > 1
            and (len(words) == 1 or f"`{word}`" in text)
            and word.isascii()
        )
    ]
    return list(dict.fromkeys(found))[:MAX_IDENTIFIERS]
