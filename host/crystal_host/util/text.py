"""Making text safe for the wire, for a terminal and for a size limit."""

import re
from typing import Any

# These are slow to compile, so that is left until one is used.
_SURROGATE = "[\ud800-\udfff]"
_TERMINAL_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def well_formed(value: Any) -> Any:
    """Replace lone surrogates in a JSON-like value: UTF-8 cannot carry them."""
    if isinstance(value, str):
        return value if value.isascii() else re.sub(_SURROGATE, "\ufffd", value)
    if isinstance(value, dict):
        return {well_formed(key): well_formed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [well_formed(item) for item in value]
    return value


def truncate(text: str, limit: int) -> str:
    """Keep `limit` UTF-16 units, which is how clients count, and never half a character."""
    units = text[: limit + 1].encode("utf-16-le", "surrogatepass")
    if len(units) <= 2 * limit:
        return text
    kept = units[: 2 * limit].decode("utf-16-le", "ignore")
    return f"{kept}\n[truncated to {limit} characters]"


def one_line(text: str, limit: int | None = None) -> str:
    """Collapse white space, and end with "..." if more than `limit` characters remain."""
    line = " ".join(text.split())
    return line if limit is None or len(line) <= limit else line[:limit].rstrip() + "..."


def printable(text: str) -> str:
    """Spell out control characters, so that stored text cannot drive a terminal."""
    return re.sub(
        _TERMINAL_CONTROL, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n")
    )
