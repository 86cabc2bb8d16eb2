"""Stored text as HTML: Markdown in which only the links work, differences, and matched words."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import takewhile
from typing import Any
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup, escape

from crystal_dashboard.visit import url
from crystal_records import Record, Vault, markdown_parser
from crystal_records.search.terms import (
    forms_of,
    meaningful_terms,
    query_terms,
    respellings,
    terms,
)

WEB_SCHEMES = ("http", "https", "mailto")
# Comparing takes quadratic time, so longer texts are first compared by sentences, or not at all.
MAX_PIECES = 3000
SHARED_CHARS, UNSHARED_CHARS = 200, 500
"""How much is shown at each end of a long stretch that two texts share, or do not."""

_WORDS = re.compile(r"\w+|\s+|.")
_SENTENCE_END = re.compile(r"(?<=[\n。])|(?<=[.!?] )")
_IN_A_WORD = re.compile(r"[A-Za-z0-9/\\]")
_COMMAND = re.compile(
    r"\b(?:rm|ls|cp|mv|cat|del|find|grep|rg|git|glob|pattern|match\w*)\b[^.,:;]*$|\s--?[a-z]"
)

Address = Callable[[str], str | None]

MIN_PREFIX_CHARS = 3

_TAG_OR_ENTITY = re.compile(r"(<[^>]*>|&#?\w+;)")
_WORD = re.compile(r"[^\W_]+(?:\+\+|#)?")
_IDENTIFIER_PART = re.compile(r"[A-Z]?[a-z]+[0-9]*|[A-Z]+(?![a-z])[0-9]*")


def record_body(vault: Vault, record: Record) -> Markup:
    @cache
    def address(target: str) -> str | None:
        path = vault.resolve(target, record.path) if target else record.path
        linked = vault.at(path) if path else None
        return url("/record", id=linked.id) if linked else None

    return rendered(record.content, address)


def rendered(text: str, address: Address = lambda _: None) -> Markup:
    """Safe for a stranger's text. `address` gives the page of a link's target, if it has one."""
    try:
        return Markup(_parser().render(text, {"address": address}))
    except Exception:
        # The parser gives up on text that is too costly or too deeply nested.
        return Markup("<pre>{}</pre>").format(text)


def plain(text: str, with_headings: bool = False) -> str:
    """What a reader sees of Markdown, a block to a line."""
    try:
        blocks = _parser().parse(text)
    except Exception:
        return text
    lines = [
        "".join(map(_words, block.children)) if block.children else block.content.rstrip("\n")
        for before, block in zip([None, *blocks], blocks, strict=False)
        if with_headings or not (before and before.type == "heading_open")
    ]
    return "\n".join(filter(None, lines))


def _words(token: Token) -> str:
    if token.type == "wikilink":
        return str(token.meta["label"])
    return "\n" if token.type.endswith("break") else token.content


@cache
def _parser() -> MarkdownIt:
    # A backslash or `&copy;` is far more often part of a path, a pattern or code than an escape.
    parser = markdown_parser().disable(["escape", "entity"])
    parser.options["breaks"] = True
    parser.core.ruler.push("false_marks", _restore_false_marks)
    rules = {"wikilink": _wikilink, "link_open": _link_open, "image": _image}
    for name, rule in (rules | {"th_open": _cell, "td_open": _cell}).items():
        parser.add_render_rule(name, rule)
    return parser


def _restore_false_marks(state: StateCore) -> None:
    """Agents write `rm a/*.o b/*.o`, `__init__.py` and `calls[name](x)` without backticks."""
    for block in state.tokens:
        tokens = [token for token in block.children or () if token.content or token.type != "text"]
        opened = []
        for at, token in enumerate(tokens):
            if token.nesting > 0:
                opened.append(at)
            elif token.nesting < 0 and not _is_meant(tokens, start := opened.pop(), at):
                href = unquote(str(tokens[start].attrs.get("href", "")))
                marks = ("[", f"]({href})") if token.tag == "a" else (token.markup, token.markup)
                for place, mark in zip((start, at), marks, strict=True):
                    tokens[place] = Token("text", "", 0, content=mark)
        block.children = tokens if block.children else block.children


def _is_meant(tokens: list[Token], start: int, end: int) -> bool:
    """Whether the marks at these two places stand around words, as formatting does."""
    before = tokens[start - 1].content[-200:] if start else ""
    after = tokens[end + 1].content if end + 1 < len(tokens) else ""
    first, last, mark = tokens[start + 1].content, tokens[end - 1].content, tokens[start].markup
    if tokens[start].tag == "a":
        return mark == "autolink" or not _IN_A_WORD.match(before[-1:])
    if mark == "__" or _IN_A_WORD.search(before[-1:] + after[:1]) or last.endswith(("/", "\\")):
        return False
    if mark == "**":
        return True
    is_name = mark == "_" and first.isidentifier()
    return not (is_name or first.startswith((".", "/")) or _COMMAND.search(before))


def _anchor(href: str | None, written: str) -> str:
    if href is None:
        return f'<a class="unresolved" title="{escape(written[:200])} leads to no record">'
    return f'<a href="{escape(href)}" title="{escape(written[:200])}" rel="noreferrer">'


def _wikilink(_: Any, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    link = tokens[at].meta
    anchor = _anchor(env["address"](link["target"]), link["target"] or link["label"])
    return f"{anchor}{escape(link['label'])}</a>"


def _link_open(_: Any, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    href = str(tokens[at].attrs["href"])
    try:
        parts = urlsplit(href)
    except ValueError:
        return _anchor(None, href)
    if parts.scheme or parts.netloc:
        return _anchor(href if parts.scheme in WEB_SCHEMES else None, href)
    return _anchor(env["address"](unquote(parts.path).removesuffix(".md")), href)


def _image(_: Any, tokens: Sequence[Token], at: int, *rest: Any) -> str:
    # Loading it would tell its host that this text was read.
    source = escape(str(tokens[at].attrs["src"])[:200])
    return f'<span class="image" title="{source}">Image: {escape(tokens[at].content)}</span>'


def _cell(_: Any, tokens: Sequence[Token], at: int, *rest: Any) -> str:
    # Alignment would come as a style attribute, which the content policy forbids.
    return f"<{tokens[at].tag}>"


# Comparing


def with_changes(old: str, new: str) -> Markup:
    """The new text, with what it lost and gained."""
    return Markup().join(
        now if now == was else _tagged("del", was) + _tagged("ins", now)
        for was, now in _stretches(old, new)
    )


def side_by_side(first: str, second: str) -> list[Markup]:
    """Each Markdown text in short, with all that the other does not have marked."""
    one, other = (plain(text, with_headings=True) for text in (first, second))
    # They may differ only in what formatting hides, such as where a link leads.
    if _targets(first) != _targets(second) or (one == other and first != second):
        one, other = first, second
    stretches = list(_stretches(one, other))
    return [
        Markup().join(
            _ends(pair[side], SHARED_CHARS)
            if pair[0] == pair[1]
            else _tagged("mark", _ends(pair[side], UNSHARED_CHARS))
            for pair in stretches
        )
        for side in (0, 1)
    ]


def _targets(text: str) -> list[str]:
    return re.findall(r"(?<=\]\()[^\s()]+", text)


def _ends(text: str, chars: int) -> str:
    if len(text) < 3 * chars:
        return text
    return f"{text[:chars].rsplit(' ', 1)[0]} […] {text[-chars:].split(' ', 1)[-1]}"


def _stretches(old: str, new: str, may_split: bool = True) -> Iterator[tuple[str, str]]:
    """Both texts, cut into pieces that are alike or that took each other's place."""
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    head = _shared_start(before, after)
    before, after = before[len(head) :], after[len(head) :]
    tail = _shared_start(before[::-1], after[::-1])[::-1]
    before, after = before[: len(before) - len(tail)], after[: len(after) - len(tail)]
    yield "".join(head), "".join(head)
    if len(before) + len(after) <= MAX_PIECES:
        yield from _matched(before, after)
    elif may_split:
        for was, now in _matched(*(_SENTENCE_END.split("".join(text)) for text in (before, after))):
            yield from _stretches(was, now, may_split=False)
    else:
        yield "".join(before), "".join(after)
    yield "".join(tail), "".join(tail)


def _shared_start(first: list[str], second: list[str]) -> list[str]:
    pairs = zip(first, second, strict=False)
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _matched(before: list[str], after: list[str]) -> Iterator[tuple[str, str]]:
    if len(before) + len(after) > 5 * MAX_PIECES:
        before, after = ["".join(before)], ["".join(after)]
    for _, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        yield "".join(before[start:end]), "".join(after[new_start:new_end])


def _tagged(tag: str, text: str) -> Markup:
    return Markup("<{0}>{1}</{0}>").format(tag, text) if text else Markup()


# Marking the words that a search matched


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
