"""Another tool's keys and values, as frontmatter. Keys that the vault uses get a prefix."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from crystal_records import Value
from crystal_records.importing.items import clean

_OURS = {
    *("id", "kind", "namespace", "agent", "title", "created", "updated", "revision", "code"),
    *("owner", "memory_type", "supersedes", "agent-written", "generated", "tags", "aliases"),
    *("read", "imported_from", "import_digest"),
}


def properties(given: dict[str, Any], redact: Callable[[str], str]) -> dict[str, Value]:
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
        name = f"source_{name}" if name in _OURS else name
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
