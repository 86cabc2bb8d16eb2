"""The items that each format's reader produces, and the helpers that the readers share."""

import hashlib
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from crystal_host import redact
from crystal_records import Kind, Value

MAX_ITEMS = 100_000
MAX_SOURCE_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 32

_UNWANTED = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")


@dataclass
class Item:
    """A note or entity of the source, which will become one record."""

    key: str
    """Its identity in the source: a relative path, or an entity's name."""

    place: str
    """Where it stands in the source, for messages: a path, or a file and line number."""

    digest: str
    title: str
    content: str
    created: datetime
    kind: Kind = "note"
    fields: dict[str, Value] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    """The names by which links in the source may refer to it. The first is its exact name."""


@dataclass
class SourceContents:
    """What a reader found. `skipped` and `notices` hold pairs of a place and a reason."""

    format: str
    items: list[Item] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    notices: list[tuple[str, str]] = field(default_factory=list)


def clean(text: str) -> str:
    """Text with LF line ends and nothing that a file or a terminal cannot take."""
    return _UNWANTED.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


def digest_of(text: str) -> str:
    # Redact first. Otherwise the stored digest would let someone check a guessed password.
    return hashlib.sha256(redact(text.strip()).encode()).hexdigest()[:16]


def modified(path: Path) -> datetime:
    return datetime.fromtimestamp(min(max(int(path.stat().st_mtime), 0), 2**34), UTC)
