"""Ids, short codes and file names. Only the id is identity.

`uuid` and `hashlib` are imported where they are used, since a hook with nothing to say needs
neither.
"""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

from crystal_records.light import lazy_pattern

_WINDOWS_DEVICE = lazy_pattern(r"con|prn|aux|nul|com\d|lpt\d")
_MANY_MARKS = lazy_pattern(r"(?:[^\w\x00-\x7f]|[\uff9e\uff9f]){32}")
_CLOCK_DIGITS = 9
_CLOCK_SPAN = 16**_CLOCK_DIGITS


def new_id(created: datetime) -> str:
    """A UUIDv4 whose last digits hold the low bits of the time, in microseconds.

    The format keeps times to the second and an update moves a file's own time, so without
    this nothing would keep the order of records that were saved within one second.
    """
    import uuid

    clock = (int(created.timestamp()) * 10**6 + created.microsecond) % _CLOCK_SPAN
    return f"{str(uuid.uuid4())[:-_CLOCK_DIGITS]}{clock:0{_CLOCK_DIGITS}x}"


def microseconds(record_id: str, created: datetime) -> int:
    """When a record was created, as finely as its time and id tell."""
    whole = int(created.timestamp()) * 10**6
    try:
        within = (int(record_id[-_CLOCK_DIGITS:], 16) - whole) % _CLOCK_SPAN
    except ValueError:
        within = _CLOCK_SPAN
    return whole + (created.microsecond or (within if within < 10**6 else 0))


def short_code(record_id: str, kind: str) -> str:
    """Fifty bits of the id: short enough to quote, and the same on every machine."""
    import base64
    import hashlib

    digest = base64.b32encode(hashlib.sha256(record_id.encode()).digest()[:10]).decode()
    return f"{'TASK' if kind == 'task' else 'MEM'}-{digest[:10]}"


def folder_of(namespace: str) -> str:
    name = _slug(namespace) or "unnamed"
    return f"{name}_" if _WINDOWS_DEVICE.fullmatch(name) else name


def record_path(namespace: str, kind: str, title: str, created: datetime, record_id: str) -> str:
    """Where a new record goes, relative to the vault."""
    name = _slug(title)[:48].strip("-") or "untitled"
    day = created.astimezone(UTC).date()
    return f"{folder_of(namespace)}/{kind}/{day}-{name}-{_slug(record_id)[:8]}.md"


def first_free(wanted: str, is_free: Callable[[str], bool]) -> str:
    """This Markdown file's path, numbered if it is taken."""
    path, number = wanted, 1
    while not is_free(path):
        number += 1
        path = f"{wanted[:-3]}-{number}.md"
    return path


def normalised(form: Literal["NFC", "NFKD"], text: str) -> str:
    # Normalising sorts each run of combining marks in quadratic time, so long runs are cut up.
    return text if text.isascii() else unicodedata.normalize(form, _MANY_MARKS.sub(r"\g<0> ", text))


def link_key(path: str) -> str:
    """A path or link in the form in which Obsidian compares them."""
    return normalised("NFC", path).lower().removesuffix(".md")


def base_name(path: str) -> str:
    return link_key(path).rpartition("/")[2]


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
