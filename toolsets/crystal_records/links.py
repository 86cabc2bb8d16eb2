"""Find the links in a note as Obsidian does."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import unquote

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

_WIKILINK = re.compile(r"(!?)\[\[((?:[^\[\]\n]|\[[^\[\]\n]*+\])++)\]\]")
_EXTERNAL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*+:|//")


def link_targets(markdown: str) -> list[str]:
    """What a note links to or embeds, in first-seen order, without label, heading or `.md`."""
    if "[[" not in markdown and "](" not in markdown and "]:" not in markdown:
        return []
    targets = _targets(_shared_parser().parse(markdown.removeprefix("\ufeff")))
    return [target for target in dict.fromkeys(targets) if target]


def markdown_parser() -> MarkdownIt:
    """A new parser for vault notes, which the caller may give its own render rules."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default", {"html": False})
    parser.inline.ruler.before("link", "wikilink", _wikilink)
    return parser


_shared_parser = functools.cache(markdown_parser)


def _targets(tokens: list[Token]) -> Iterator[str]:
    for token in tokens:
        if token.type == "inline":
            yield from _targets(token.children or [])
        elif token.type == "wikilink":
            yield token.meta["target"]
        elif token.type in ("link_open", "image"):
            url = str(token.attrs.get("href") or token.attrs.get("src") or "")
            if not _EXTERNAL.match(url):
                yield _without_suffix(unquote(url.partition("#")[0]))


def _without_suffix(path: str) -> str:
    path = path.strip()
    return path[:-3] if path[-3:].lower() == ".md" else path


def _wikilink(state: StateInline, silent: bool) -> bool:
    match = _WIKILINK.match(state.src, state.pos, state.posMax)
    if not match or not match[2].strip():
        return False
    if not silent:
        destination, bar, label = match[2].partition("|")
        if bar:
            destination = destination.removesuffix("\\")
        path, _, fragment = destination.partition("#")
        token = state.push("wikilink", "", 0)
        token.content = match[0]
        token.meta = {
            "target": _without_suffix(path),
            "label": label.strip() or destination.strip(),
            "fragment": fragment.strip(),
            "embed": bool(match[1]),
        }
    state.pos = match.end()
    return True
