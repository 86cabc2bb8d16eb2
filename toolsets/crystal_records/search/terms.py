"""Turning text into search terms. Records and queries go through the same steps."""

from _thread import allocate_lock
from functools import cache, lru_cache
from itertools import filterfalse, pairwise

import Stemmer

from crystal_records.light import lazy_pattern
from crystal_records.model.names import normalised

# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED += "\U00020000-\U0003134f"
_INDIC = "\u0900-\u0963\u0966-\u0dff"
_SIGNS = r"(?:(?:\+\+|#)(?![\w#+]))?"  # as in C++ and C#
_ASCII_WORD = lazy_pattern(f"[a-z0-9]++{_SIGNS}")
_ANY_WORD = lazy_pattern(f"([{_UNSPACED}]++)|((?>(?:[^\\W_{_UNSPACED}]|[{_INDIC}])+){_SIGNS})")
_UNSPACED_LETTER = lazy_pattern(f"[{_UNSPACED}]")
# Dashes, quotes, arrows, boxes and ticks: all that keeps most English text from being ASCII.
_SYMBOLS = lazy_pattern("[\u2010-\u2027\u2190-\u21ff\u2500-\u2775]")
_HUMP = lazy_pattern("[A-Z](?:(?<=[a-z0-9][A-Z])|(?<=[A-Z][A-Z])[a-z]{2})")
_CAMEL_PART = lazy_pattern("[A-Z]?[a-z]+[0-9]*|[A-Z]+(?![a-z])[0-9]*")
_CASED_WORD = lazy_pattern("(?<![A-Za-z0-9])[a-z0-9]*+[A-Z][A-Za-z0-9]*+")
_BARE_LETTERS = str.maketrans("łøđħıðŧ", "lodhidt") | dict.fromkeys(range(0x300, 0x370))

MAX_TERM_CHARS = 100
MAX_QUERY_TERMS = 64
MAX_RESPELLINGS = 12

STOP_WORDS = frozenset(
    """a about after all also am an and any are as at be been before being between both but by
    can could d did do does doing during ever for from had has have having he her hers him his
    how i if in into is it its just ll m many me might more most much my of often on or other
    our ours re s shall she should since so some such t than that the their theirs them then
    there these they this those to us ve very was we were what when where which while who whom
    whose why will with would you your yours""".split()  # noqa: SIM905
)

# The characters that do the work of those words in Chinese and Japanese.
_PARTICLES = frozenset("的了是在不那這这哪誰谁都也就把被我你他她嗎吗呢吧麼么怎のはがをにでともへか")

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

# A question spells out what code and commit messages shorten.
_SHORTENED = """
    address/addr application/app argument/arg/args array/arr attribute/attr authentication/auth
    boolean/bool buffer/buf calculate/calc certificate/cert character/char column/col command/cmd
    configuration/config/conf/cfg context/ctx database/db dependency/deps dictionary/dict
    directory/dir/folder documentation/docs environment/env error/err function/func image/img
    information/info initialize/initialise/init integer/int kubernetes/k8s length/len library/lib
    maximum/max message/msg minimum/min number/num object/obj package/pkg parameter/param
    postgresql/postgres repository/repo source/src string/str temporary/temp/tmp value/val
    variable/var
"""

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = allocate_lock()  # `threading.Lock`, without the time that its module takes to load


def terms(text: str) -> list[str]:
    """The terms under which a text is indexed, in order."""
    return _stems(_words(text, for_query=False))


def query_terms(text: str) -> list[str]:
    """The terms to look for, in order."""
    return _stems(_words(text, for_query=True))


def meaningful_terms(text: str) -> list[str]:
    """A query's terms without the words that every sentence has."""
    return _stems([word for word in _words(text, for_query=True) if word not in STOP_WORDS])


def is_unspaced(term: str) -> bool:
    """Whether it is from a script without spaces, and so stands in for a word."""
    return not term.isascii() and bool(_UNSPACED_LETTER.match(term))


def is_grammar(term: str) -> bool:
    """Whether a pair of characters is more likely a particle and its neighbour than a word."""
    return not _PARTICLES.isdisjoint(term)


def forms_of(word: str) -> list[str]:
    """The terms that count as this one. The first stands for them all."""
    return _families().get(word, [word])


def beginning_of(term: str) -> str:
    """What every word with this stem begins with, as "d" for the "die" of "dying"."""
    # The stemmer cuts endings off, and puts at most two letters in their place.
    return term[: max(len(term) - 2, 1)] if term[-1] in "eily" else term


def camel_words(text: str) -> list[str]:
    """Each word like `refreshInvoiceCache` or `HTTPServer`."""
    if not _HUMP.search(text):
        return []
    with_capitals = " ".join(filterfalse(str.islower, text.split()))
    return list(filter(_HUMP.search, _CASED_WORD.findall(with_capitals)))


def camel_parts(text: str) -> list[str]:
    """The terms inside those words."""
    return [part for word in camel_words(text) for part in _parts_of(word[:MAX_TERM_CHARS])]


def respellings(query: str) -> list[tuple[list[str], list[str]]]:
    """Terms of the query, each with the terms of another way to write the same.

    `BouncyCastle` is also "Bouncy Castle", and "file system" is also "filesystem".
    """
    cased = _CASED_WORD.findall(query)
    apart = [(terms(word), parts) for word in cased if (parts := camel_parts(word))]
    pairs = filter(STOP_WORDS.isdisjoint, pairwise(_ASCII_WORD.findall(query.lower())))
    joined = [(_stems(list(pair)), [_stem("".join(pair))]) for pair in pairs]
    return apart[:MAX_RESPELLINGS] + joined[:MAX_RESPELLINGS]


def compounds(query: str) -> list[list[str]]:
    """The terms of each word that has several, such as `src/app.py` or `pre-push`."""
    words = query.split()[:MAX_QUERY_TERMS]
    return [parts[:MAX_QUERY_TERMS] for word in words if len(parts := query_terms(word)) > 1]


@lru_cache(5000)
def _parts_of(word: str) -> list[str]:
    parts = map(str.lower, _CAMEL_PART.findall(word))
    return _stems([part for part in parts if part[1:] and part not in STOP_WORDS])


def _stems(words: list[str]) -> list[str]:
    return list(map(_stem, words))


@lru_cache(20_000)
def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word[:MAX_TERM_CHARS]))


def _words(text: str, for_query: bool) -> list[str]:
    if text.isascii() or (text := _SYMBOLS.sub(" ", text)).isascii():
        return _ASCII_WORD.findall(text.lower())
    unaccented = normalised("NFKD", text).casefold().translate(_BARE_LETTERS)
    words: list[str] = []
    for run, word in _ANY_WORD.findall(normalised("NFC", unaccented)):
        if word:
            words.append(word)
            continue
        # Overlapping pairs stand in for words; single characters let a query of one match.
        pairs = [run[at : at + 2] for at in range(len(run) - 1)]
        words += (pairs or [run]) if for_query else [*pairs, *run]
    return words


@cache
def _families() -> dict[str, list[str]]:
    families = [query_terms(family) for family in (_IRREGULAR + _SHORTENED).split()]
    return {form: family for family in families for form in family}
