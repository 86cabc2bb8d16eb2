"""Pointing a file's links elsewhere, while every other byte stays."""

import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from crystal_records.markdown.document import decode
from crystal_records.markdown.links import WIKILINK, Wikilink

_CODE_OR_LINK = re.compile(
    r"^[ \t>]*+(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+)(?s:.*?)(?:^[ \t>]*+(?P=fence)[`~]*+|\Z)"
    r"|(?<!`)(?P<ticks>`++)[^\n]{1,2000}?(?<!`)(?P=ticks)(?!`)"
    rf"|{WIKILINK.pattern}"
    r"|(?P<opening>\]\(|^\[[^\]\n]++\]: ++(?!\[))(?P<url><[^<>\n#]++|[^\s()#]++)",
    re.MULTILINE,
)


def retargeted(data: bytes, new_target: Callable[[str], str | None]) -> bytes:
    """`new_target` is given each link's target, and returns a path or None to leave it be."""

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
