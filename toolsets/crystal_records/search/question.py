"""What a question asks for: its words, any exact identifiers, and any dates."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import filterfalse
from typing import NamedTuple, Self

from crystal_records.light import lazy_pattern
from crystal_records.model.record import Record
from crystal_records.search.terms import (
    MAX_QUERY_TERMS,
    camel_words,
    forms_of,
    is_grammar,
    meaningful_terms,
    query_terms,
    respellings,
    terms,
)

MAX_IDENTIFIERS = 8
RARE_HOLDERS, MAX_POINTED_TOPICS = 2, 12
RESPELT_WEIGHT = 0.5
MAX_REPEATED_WEIGHT = 2.2

# "What did we decide today" asks for a type of record, and "what happened today" for any.
_TYPE_WORDS = {
    "decision": "decide decision choose chose agree",
    "assumption": "assume assumption",
    "mistake": "mistake",
    "risk": "risk",
    "task": "task",
    "handoff": "handoff",
}
_FRAMING = "happen work done make made save learn learnt note memory know remember use"

# snake_case, paths, dotted.names, camelCase, -flags, C#, and letters mixed with digits.
_CODE_LIKE = lazy_pattern(
    r"\w[_/\\:@]+\w|\w\w\.\w|\d\.\d|[a-z][A-Z]|^[-_.]+\w|[#+]$|[A-Za-z]-?\d|\d[A-Za-z]"
)
_VERSION = lazy_pattern(r"[\d.]+")
_NAME = lazy_pattern(r"(?<=[\w,] )\w*[A-Z]\w*")
_ORDINARY = lazy_pattern(r"\d+(st|nd|rd|th|s|am|pm)|and/or", re.IGNORECASE)

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>[12]\d\d\d)"
_DATES = (
    rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)",
    rf"{_DAY} (?:of )?{_MONTH},? ?{_YEAR}",
    rf"{_MONTH} {_DAY}(?:, ?| ){_YEAR}",
    rf"{_MONTH},? (?:of )?{_YEAR}",
)
_SPELLINGS = [lazy_pattern(rf"\b{spelling}(?!\d)", re.IGNORECASE) for spelling in _DATES]
_RELATIVE = lazy_pattern(
    r"\b(today|yesterday|(?:this|last|past) (?:(\d{1,3}) )?(day|week|month)s?)\b", re.IGNORECASE
)
_DAYS_IN = {"day": 1, "week": 7, "month": 31}


class Period(NamedTuple):
    first: date
    last: date

    def closeness(self, day: date) -> float:
        """1 inside the period. It fades slowly afterwards: things are written down late."""
        if day < self.first:
            return float(0.5 ** ((self.first - day).days / 2))
        return float(0.5 ** (max((day - self.last).days, 0) / 7))


class Question(NamedTuple):
    weights: dict[str, float]
    """What each term to look for counts: its own words, and their other spellings."""

    topics: set[str]
    """Its own words, without those that only frame a question."""

    names: set[str]
    """The words that it writes with a capital inside a sentence, such as "Redis"."""

    respellings: list[tuple[set[str], set[str]]]
    identifiers: list[str]
    only_identifiers: bool
    period: Period | None
    only_a_period: bool
    types: list[str]
    """The types of record that it asks for, if it names little else but a period."""

    @classmethod
    def read(cls, text: str) -> Self:
        period, worded = relative_period(text)
        # A named date stays among the words, since a title may spell it out.
        every_word = meaningful_terms(worded)
        words, times = every_word[:MAX_QUERY_TERMS], Counter(every_word)
        respelt = respellings(worded)
        weights = {term: RESPELT_WEIGHT for _, others in respelt for term in others}
        weights |= {word: _weight_of_repeats(times[word]) for word in words}
        undated = worded
        if period is None:
            period, undated = named_period(text)
        said = set(meaningful_terms(undated))
        framing = set(terms(" ".join([_FRAMING, *_TYPE_WORDS.values()])))
        only_a_period = period is not None and said <= framing
        types = [name for name, asking in _TYPE_WORDS.items() if said.intersection(terms(asking))]
        identifiers = _identifiers(undated)
        return cls(
            weights={forms_of(word)[0]: weight for word, weight in weights.items()},
            topics=_first_forms(set(filterfalse(is_grammar, words)) - framing or words),
            names=_first_forms(meaningful_terms(" ".join(_NAME.findall(undated)))),
            respellings=[(_first_forms(own), _first_forms(others)) for own, others in respelt],
            identifiers=_with_names_inside(identifiers),
            only_identifiers=len(identifiers) == len(text.split()),
            period=period,
            only_a_period=only_a_period,
            types=types if only_a_period else [],
        )

    def topics_in(self, held: Iterable[str]) -> set[str]:
        """The topics that a text with these terms speaks of, in either spelling."""
        found = set(held)
        respelt = (own for own, others in self.respellings if others <= found)
        return found.union(*respelt) & self.topics

    def is_decisive(self, identifier: str, holders: int) -> bool:
        """Whether holding it puts a record first. A pasted log names much that is incidental."""
        is_rare = holders <= RARE_HOLDERS and not _VERSION.fullmatch(identifier)
        return self.only_identifiers or (is_rare and len(self.topics) <= MAX_POINTED_TOPICS)

    def shares_only_a_version(self, held: Iterable[str]) -> bool:
        """Anything may have a version 2.0, so that says little without a word beside it."""
        has_version = any(map(_VERSION.fullmatch, self.identifiers))
        return has_version and not self.only_identifiers and all(map(str.isdigit, held))

    def wanted(self, holding: Mapping[str, int]) -> dict[str, str]:
        """Each term to look for and the word that it counts as, those of rarer words first."""
        words = sorted(self.weights, key=lambda word: holding.get(word) or math.inf)
        return {form: word for word in words for form in forms_of(word)}

    def identifiers_in(self, *texts: str) -> list[str]:
        """Those of its identifiers that stand whole in the texts."""
        if not self.identifiers:
            return []
        text = "\n".join(texts).lower()
        return [name for name in self.identifiers if _whole(name).search(text)]

    def nearness_in_time(self, record: Record) -> float:
        """From 0 to 1, by the day when the record was made or a day in its title."""
        if self.period is None or (self.types and record.type not in self.types):
            return 0
        titled, _ = named_period(record.title)
        days = [record.created.date(), *([titled.first] if titled else [])]
        return max(map(self.period.closeness, days))


def _weight_of_repeats(times: int) -> float:
    """A pasted log or report is mostly about the words that it repeats."""
    return MAX_REPEATED_WEIGHT * times / (times + MAX_REPEATED_WEIGHT - 1)


def _whole(name: str) -> re.Pattern[str]:
    # With the name first and the look back after it, the search can skip ahead.
    literal = re.escape(name.lower())
    return re.compile(rf"{literal}(?<!\w{literal})(?![\w#+]|[.-]\w)")


def _first_forms(words: Iterable[str]) -> set[str]:
    return {forms_of(word)[0] for word in words}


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


def _with_names_inside(identifiers: list[str]) -> list[str]:
    """A URL or a stack frame is seldom stored whole, but the class that it names may be."""
    inside = camel_words(" ".join(identifiers))
    return list(dict.fromkeys([*identifiers, *inside]))[:MAX_IDENTIFIERS]


def named_period(text: str) -> tuple[Period | None, str]:
    """The first day or month that the text names, and the text without it."""
    # Every spelling has a year. Most texts have none, and the spellings are slow to compile.
    for spelling in _SPELLINGS if re.search(_YEAR, text) else ():
        if found := spelling.search(text):
            parts = found.groupdict()
            name = parts["month"].lower()
            with suppress(ValueError):
                month = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1
                first = date(int(parts["year"]), month, int(parts.get("day", 1)))
                last = first if "day" in parts else _month_end(first)
                return Period(first, last), _without(found)
    return None, text


def relative_period(text: str) -> tuple[Period | None, str]:
    """Like `named_period`, for "yesterday" or "the last 3 weeks". Days are UTC days."""
    # Few texts name a unit, and the pattern is slow to compile.
    has_unit = any(unit in text.lower() for unit in _DAYS_IN)
    if not (has_unit and (found := _RELATIVE.search(text))):
        return None, text
    today, words = datetime.now(UTC).date(), found[1].lower()
    if not found[3]:
        day = today - timedelta(days=1) if words == "yesterday" else today
        return Period(day, day), _without(found)
    unit = found[3].lower()
    # "Last week" may mean the past seven days or the week before this one, so it covers both.
    so_far = {"day": 0, "week": today.weekday(), "month": today.day - 1}[unit]
    if found[2]:
        days = int(found[2]) * _DAYS_IN[unit]
    else:
        days = so_far + (0 if words.startswith("this") else _DAYS_IN[unit])
    return Period(today - timedelta(days), today), _without(found)


def _month_end(first: date) -> date:
    return (first + timedelta(days=31)).replace(day=1) - timedelta(days=1)


def _without(found: re.Match[str]) -> str:
    return f"{found.string[: found.start()]} {found.string[found.end() :]}"
