"""Marking the words that a search matched."""

import re
from collections.abc import Callable
from functools import cache

from markupsafe import Markup, escape

from crystal_records.search.terms import (
    forms_of,
    meaningful_terms,
    query_terms,
    respellings,
    terms,
)

MIN_PREFIX_CHARS = 3

_TAG_OR_ENTITY = re.compile(r"(<[^>]*>|&#?\w+;)")
_WORD = re.compile(r"[^\W_]+(?:\+\+|#)?")
_IDENTIFIER_PART = re.compile(r"[A-Z]?[a-z]+[0-9]*|[A-Z]+(?![a-z])[0-9]*")


def marker(query: str) -> Callable[[str], Markup]:
    """A function that marks the query's words in text, or in the HTML that we rendered of it."""
    asked = meaningful_terms(query) or query_terms(query)
    if not asked:
        return escape
    respelt = [term for _, others in respellings(query) for term in others]
    wanted = {form for term in asked + respelt for form in forms_of(term)}
    half_typed = query.split()[-1].lower() if asked[-1:] == query_terms(query)[-1:] else ""
    # In a script without spaces, each pair of characters is a term. Whole words are tried first.
    pieces = (piece for piece in _WORD.findall(query) + asked if len(terms(piece * 2)) > 1)
    unspaced = "|".join(re.escape(piece) for piece in pieces if not piece.isascii())

    def is_wanted(word: str) -> bool:
        is_begun = len(half_typed) >= MIN_PREFIX_CHARS and word.lower().startswith(half_typed)
        return is_begun or wanted.issuperset(query_terms(word) or [""])

    @cache
    def marked_word(word: str) -> str:
        if unspaced and re.search(unspaced, word):
            return re.sub(f"(?:{unspaced})+", r"<mark>\g<0></mark>", word)
        if is_wanted(word):
            return f"<mark>{word}</mark>"
        return _IDENTIFIER_PART.sub(marked_part, word) if word.isascii() else word

    def marked_part(part: re.Match[str]) -> str:
        return f"<mark>{part[0]}</mark>" if is_wanted(part[0]) else part[0]

    def mark(text: str) -> Markup:
        pieces = _TAG_OR_ENTITY.split(escape(text))
        pieces[::2] = [_WORD.sub(lambda word: marked_word(word[0]), own) for own in pieces[::2]]
        return Markup("".join(pieces))

    return mark
