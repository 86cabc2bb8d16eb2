"""Takes values out of a transcript's records, whose format is the client's own and may change."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]

_OPENING_BYTES = 2**20


class Unreadable(Exception):
    """A record that is not understood. The message is a reason for `doctor` to show."""


def parsed(line: bytes | str) -> Record:
    try:
        record = json.loads(line if isinstance(line, str) else line.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        raise Unreadable("a line that is not JSON") from None
    if not isinstance(record, dict):
        raise Unreadable("a line that is not a JSON object")
    return record


def opening_records(path: Path, holding: bytes) -> Iterator[Record]:
    """The records near the start of a file whose lines hold these bytes."""
    with path.open("rb") as file:
        while line := file.readline(_OPENING_BYTES - file.tell()):
            if holding in line:
                try:
                    yield parsed(line)
                except Unreadable:
                    continue


def text(record: Record, name: str) -> str:
    return str(_field(record, name, str) or "")


def table(record: Record, name: str) -> Record:
    return _field(record, name, dict) or {}


def tables(record: Record, name: str) -> list[Record]:
    return [item for item in _field(record, name, list) or [] if isinstance(item, dict)]


def prose(record: Record, name: str) -> str:
    """A field that is either a string or a list of parts, without the model's thoughts."""
    if isinstance(record.get(name), str):
        return text(record, name)
    parts = (text(part, "text") for part in tables(record, name) if not part.get("thought"))
    return "\n".join(filter(None, parts))


def _field(record: Record, name: str, expected: type) -> Any:
    value = record.get(name)
    if value is not None and not isinstance(value, expected):
        raise Unreadable(f"an unexpected kind of value in '{name}'")
    return value
