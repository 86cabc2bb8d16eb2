"""The wikilink grammar, and finding and changing the links in a note as Obsidian does."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote

from crystal_records.light import lazy_pattern
from crystal_records.markdown.document import decode

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_core import StateCore
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token


WIKILINK = lazy_pattern(
    r"(?P<embed>!?)\[\["
    # `[[[a]]]` is a link inside brackets, which is how a list of one link is shown.
    r"(?!\[[^\[\]\n]*+\]\]\])"
    r"(?P<inside>(?>(?:[^\[\]\n]|\[[^\[\]\n]*+\])+))\]\]"
)

# In "C# style" and "Undo #12", the sign belongs to a title.
_BEFORE_FRAGMENT = lazy_pattern(r"#(?![\s/,:']|$)(?!(?<=\s#)\d)")

_MAX_NESTING = 50
# To CommonMark, a footnote and `[Owner]: [[Ada]]` both look like link definitions.
_NOT_A_DEFINITION = lazy_pattern(r"\[\^|\[[^\]]*+\]:\s*+!?\[\[")
_EXTERNAL = lazy_pattern(r"[A-Za-z][A-Za-z0-9+.-]*+:|//")
_CODE_OR_LINK = lazy_pattern(
    r"^[ \t>]*+(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+)(?s:.*?)(?:^[ \t>]*+(?P=fence)[`~]*+|\Z)"
    r"|(?<!`)(?P<ticks>`++)[^\n]{1,2000}?(?<!`)(?P=ticks)(?!`)"
    rf"|{WIKILINK.pattern}"
    r"|(?P<opening>\]\(|^\[[^\]\n]++\]: ++(?!\[))(?P<url><[^<>\n#]++|[^\s()#]++)",
    re.MULTILINE,
)


class Wikilink(NamedTuple):
    """The parts of `![[path#fragment|label]]`, as they were written."""

    text: str
    embed: bool
    destination: str
    """The path with its fragment."""

    bar: str
    """What comes before the label: a bar, which a table needs escaped, or nothing."""

    label: str

    @classmethod
    def of(cls, match: re.Match[str]) -> Wikilink:
        """From a match of `WIKILINK`, or of a pattern that includes it."""
        destination, bar, label = match["inside"].partition("|")
        if bar and destination.endswith("\\"):
            destination, bar = destination[:-1], "\\|"
        return cls(match[0], bool(match["embed"]), destination, bar, label)

    @property
    def target(self) -> str:
        """The path, without fragment or `.md`."""
        return _without_suffix(_BEFORE_FRAGMENT.split(self.destination, 1)[0])

    @property
    def fragment(self) -> str:
        return "".join(_BEFORE_FRAGMENT.split(self.destination, 1)[1:])

    @property
    def shown(self) -> str:
        """What a reader sees in the link's place."""
        return self.label.strip() or self.destination.strip()


def replace_wikilinks(text: str, replacement: Callable[[Wikilink], str]) -> str:
    """Replace every wikilink in plain text. Markdown code is not treated specially."""
    return WIKILINK.sub(lambda match: replacement(Wikilink.of(match)), text)


def link_targets(markdown: str) -> list[str]:
    """What a note links to or embeds, in first-seen order, without label, heading or `.md`."""
    if "[[" not in markdown and "](" not in markdown and "]:" not in markdown:
        return []
    parser = _link_finder()
    env: dict[str, Any] = {}
    inline: list[Token] = []
    for block in parser.parse(markdown.removeprefix("\ufeff"), env):
        if block.type == "inline" and "[" in block.content:
            inline += parser.inline.parse(block.content, parser, env, [])
    return [target for target in dict.fromkeys(map(_target, inline)) if target]


def retargeted(data: bytes, new_target: Callable[[str], str | None]) -> bytes:
    """The file with its links pointed elsewhere, and every other byte as it was.

    `new_target` is given each link's target, and returns a path or None to leave it be.
    """

    def replaced(match: re.Match[str]) -> str:
        if match["inside"]:
            target = Wikilink.of(match).target
            path = new_target(target) if target else None
            return match[0].replace(target, path.removesuffix(".md"), 1) if path else match[0]
        if match["url"]:
            path = new_target(unquote(match["url"].removeprefix("<")).removesuffix(".md"))
            if path:
                return match["opening"] + (f"<{path}" if match["url"][0] == "<" else quote(path))
        return match[0]

    text, mark, encoding = decode(data)
    return mark + _CODE_OR_LINK.sub(replaced, text).encode(encoding)


def markdown_parser() -> MarkdownIt:
    """A new parser for vault notes, which the caller may give its own render rules.

    A `wikilink` token has `target`, `label`, `fragment` and `embed` in its `meta`. It renders
    as its escaped label until the caller adds a rule for it.
    """
    from markdown_it import MarkdownIt
    from markdown_it.common.utils import escapeHtml

    parser = MarkdownIt("js-default", {"html": False, "maxNesting": _MAX_NESTING})
    parser.inline.ruler.before("link", "wikilink", _wikilink)
    parser.add_render_rule(
        "wikilink", lambda _, tokens, i, *__: escapeHtml(tokens[i].meta["label"])
    )
    _guard_blocks(parser)
    _guard_references(parser)
    _guard_brackets(parser)
    return parser


@functools.cache
def _link_finder() -> MarkdownIt:
    """The same parser without the work that cannot change a target."""
    parser = markdown_parser().disable(["inline", "emphasis", "strikethrough", "entity"])
    parser.normalizeLink = lambda url: url  # type: ignore[method-assign]
    return parser


def _target(token: Token) -> str:
    if token.type == "wikilink":
        return str(token.meta["target"])
    url = str(token.attrs.get("href") or token.attrs.get("src") or "")
    if not url or token.info == "auto" or _EXTERNAL.match(url):
        return ""
    return _without_suffix(unquote(url.partition("#")[0]))


def _without_suffix(path: str) -> str:
    path = path.strip()
    return path[:-3] if path[-3:].lower() == ".md" else path


def _wikilink(state: StateInline, silent: bool) -> bool:
    match = WIKILINK.match(state.src, state.pos, state.posMax)
    if not match or not match["inside"].strip():
        return False
    if not silent:
        link = Wikilink.of(match)
        token = state.push("wikilink", "", 0)
        token.content = link.text
        token.meta = {
            "target": link.target,
            "label": link.shown,
            "fragment": link.fragment.strip(),
            "embed": link.embed,
        }
    state.pos = match.end()
    return True


class _TooCostly(Exception):
    """A note has used up its allowance of block parsing."""


def _guard_blocks(parser: MarkdownIt) -> None:
    """Read a note without quotes, lists and tables when they cost far more than its size.

    markdown-it can scan to the end of the note for every quote, and pads every short table row.
    """
    from markdown_it import MarkdownIt
    from markdown_it.rules_core import block

    def meter(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        state.env["lines_left"] -= 1
        if state.env["lines_left"] < 0 or len(state.tokens) > 50_000 + len(state.src):
            raise _TooCostly
        if state.level > _MAX_NESTING - 3:  # Any deeper, markdown-it drops the rest of the note.
            raise _TooCostly
        return False

    def blocks(state: StateCore) -> None:
        state.env["lines_left"] = 20_000 + 2 * state.src.count("\n") + len(state.src) // 4
        state.env["lookahead_left"] = 50_000 + len(state.src) // 4
        try:
            block(state)
        except _TooCostly:
            state.tokens.clear()
            flat = MarkdownIt("zero").enable(["code", "fence", "heading"])
            flat.block.parse(state.src, flat, state.env, state.tokens)

    # These rules look ahead line by line for the start of another block, so they are metered too.
    askers = ["paragraph", "reference", "blockquote", "list"]
    parser.block.ruler.before("table", "meter", meter, {"alt": askers})
    parser.core.ruler.at("block", blocks)


def _guard_references(parser: MarkdownIt) -> None:
    from markdown_it.rules_block import reference

    def short_reference(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        first = state.bMarks[start] + state.tShift[start]
        if _NOT_A_DEFINITION.match(state.src, first, state.eMarks[start]):
            return False
        # An unclosed title is otherwise copied once for each line that follows it.
        last, state.lineMax = state.lineMax, min(state.lineMax, start + 10)
        try:
            return reference(state, start, end, silent)
        finally:
            state.lineMax = last

    parser.block.ruler.at("reference", short_reference)


def _guard_brackets(parser: MarkdownIt) -> None:
    """Limit the search for closing brackets. Wikilinks and code do not depend on it."""
    skip = parser.inline.skipToken

    def metered_skip(state: StateInline) -> None:
        # After "](" comes a search for the closing parenthesis, which is charged here too.
        cost = 5 if state.src.startswith("](", state.pos + 1) else 1
        state.env["lookahead_left"] -= cost
        if state.env["lookahead_left"] < 0:
            state.pos = state.posMax
        else:
            skip(state)

    parser.inline.skipToken = metered_skip  # type: ignore[method-assign]
