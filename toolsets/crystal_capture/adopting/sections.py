"""Cutting an instruction file at its headings, so that a search finds the part and not the file."""

from dataclasses import dataclass
from itertools import pairwise

from crystal_records import markdown_parser

DEEPEST_CUT = 3


@dataclass(frozen=True)
class Part:
    headings: tuple[str, ...]
    """Its own heading, after those above it. The title of the whole file is not among them."""

    text: str


def split(text: str) -> list[Part]:
    """Every line but the headings is in exactly one part. A heading with no text has no part."""
    cuts = [
        (int(token.tag[1]), " ".join(inline.content.split()), token.map[0], token.map[1])
        for token, inline in pairwise(markdown_parser().disable("inline").parse(text))
        if token.type == "heading_open" and token.map and token.level == 0
        if int(token.tag[1]) <= DEEPEST_CUT
    ]
    has_title = [number for number, cut in enumerate(cuts) if cut[0] == 1] == [0]
    lines, start = text.split("\n"), 0
    above: dict[int, str] = {}
    parts = []
    for level, heading, first_line, next_line in [*cuts, (1, "", len(lines), len(lines))]:
        if (body := "\n".join(lines[start:first_line]).strip("\n").rstrip()).strip():
            parts.append(Part(tuple(filter(None, above.values())), body))
        above = {outer: name for outer, name in above.items() if outer < level}
        above[level] = "" if has_title and level == 1 else heading
        start = next_line
    return parts
