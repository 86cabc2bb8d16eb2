"""Leaving out what a user put between `<private>` tags."""

import re

_TAG = re.compile(r"<(/?)private(?:\s[^<>]{0,200})?>", re.IGNORECASE)


def without_private(text: str) -> str:
    """Tags may nest, and one that is never closed hides the rest."""
    public, start, depth = [], 0, 0
    for tag in _TAG.finditer(text):
        if not depth:
            public.append(text[start : tag.start()])
        depth = max(0, depth - 1) if tag[1] else depth + 1
        start = tag.end()
    return "".join(public) + ("" if depth else text[start:])
