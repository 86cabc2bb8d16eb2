"""The items that each format's reader produces, and the helpers that the readers share."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from crystal_host import redact, short_hash
from crystal_records import Kind, Value

_UNWANTED = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")
_VAULT_KEYS = {
    *("id", "kind", "namespace", "agent", "title", "created", "updated", "revision", "code"),
    *("owner", "memory_type", "supersedes", "agent-written", "generated", "tags", "aliases"),
    *("read", "imported_from", "import_digest"),
}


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
    return short_hash(redact(text.strip()), 16)


def modified(path: Path) -> datetime:
    return datetime.fromtimestamp(min(max(int(path.stat().st_mtime), 0), 2**34), UTC)


def properties(given: dict[str, Any], redact: Callable[[str], str]) -> dict[str, Value]:
    """Another tool's keys and values, as frontmatter. Keys that the vault uses get a prefix."""

    def text(name: str, value: Any) -> str:
        written = clean(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        # Redact the value with its key, since a key such as `password` is what marks a secret.
        label = f"{name.rpartition('.')[2]}: "
        return redact(label + written).removeprefix(label)

    kept: dict[str, Value] = {}
    for number, (key, value) in enumerate(_flat(given, "")):
        # Frontmatter keys are written without quotes, so they may hold only safe characters.
        name = re.sub(r"[^\w. -]+", "_", redact(key).lower())[:100].strip(" .-") or "_"
        value = (
            [text(name, part) for part in value] if isinstance(value, list) else text(name, value)
        )
        name = f"source_{name}" if name in _VAULT_KEYS else name
        while name in kept:
            name = f"{name}_{number}"
        kept[name] = value
    return kept


def _flat(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key[:100]}.")
        elif value is not None:
            yield prefix + key, value
