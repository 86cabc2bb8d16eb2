"""YAML as text: reading it without guessing types, and writing values that nobody misreads."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import yaml

from crystal_host import ToolError

MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_ALIASED_CHARACTERS = 1_000_000

# What a caller may store. None, "" and [] remove the key.
Value = str | int | bool | datetime | list[str] | None

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_KEYWORDS = {"true", "false", "yes", "no", "on", "off", "y", "n", "null"}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NEEDS_QUOTES = re.compile(r": | #|[: ]$")
_NEEDS_QUOTES_IN_LIST = re.compile(r"[,:?#\[\]{}]| $")
_NEEDS_ESCAPE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Unusable(ToolError):
    """A file that cannot be read as a record. The message is the reason."""


class Plain(str):
    """A scalar that was written without quotes, and so might mean true or null."""


class Entry(NamedTuple):
    """A top-level key, its value, and where they stand in the text."""

    key: str
    value: Any
    start: int
    key_end: int
    end: int


def read_entries(text: str) -> list[Entry]:
    """The top-level entries, with every scalar as the text that was written."""
    try:
        return _Reader(iter(_LOADER(text).get_event, None)).entries()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        # The file's first line is the opening fence.
        where = f" (line {mark.line + 2}: {getattr(error, 'problem', '')})" if mark else ""
        raise Unusable(f"unparseable frontmatter: {type(error).__name__}{where}") from None
    except (ValueError, OverflowError):  # PyYAML lets these through, as for the tag !%ed%a0%80.
        raise Unusable("unparseable frontmatter: an escape in it is not valid Unicode") from None


class _Reader:
    """Builds values from parser events, which unlike a loader can be stopped part-way."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._values = self._characters = self._deepest = self._end = 0

    def entries(self) -> list[Entry]:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return []
        if not isinstance(next(self._events), yaml.MappingStartEvent):
            raise Unusable("frontmatter is not a mapping")
        found = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = str(self._value(event, 1))
            key_end = self._end
            value = self._value(next(self._events), 1)
            found.append(Entry(key, value, event.start_mark.index, key_end, self._end))
        if any(isinstance(event, yaml.DocumentStartEvent) for event in self._events):
            raise Unusable("unparseable frontmatter: it holds more than one YAML document")
        return found

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent) and not event.anchor:
            return self._scalar(event, depth)
        values, characters = self._values, self._characters
        deepest, self._deepest = self._deepest, depth
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, depth)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unusable(f"unparseable frontmatter: unknown alias *{event.anchor}")
            value, values, characters, height = self._anchors[event.anchor]
            self._count(event, values, characters, depth + height)
        else:
            self._count(event, 1, 0, depth)
            items = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                items.append(self._value(inner, depth + 1))
            if event.flow_style:
                self._end = getattr(inner.end_mark, "index", 0)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = items if is_list else dict(zip(map(str, items[::2]), items[1::2], strict=True))
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            size = self._values - values, self._characters - characters
            self._anchors[event.anchor] = (value, *size, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return value

    def _scalar(self, event: Any, depth: int) -> str:
        self._count(event, 1, len(event.value), depth)
        return str(event.value) if event.style else Plain(event.value)

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._end = event.end_mark.index
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Unusable(f"frontmatter nests more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._characters > MAX_ALIASED_CHARACTERS:
            raise Unusable("frontmatter is too large once its aliases are expanded")


def as_read(value: Value) -> str | list[str]:
    """What reading gives back for a value that was written."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime):
        value = value.astimezone(UTC)
        return f"{value.year:04}-{value:%m-%dT%H:%M:%SZ}"
    return value if isinstance(value, list) else str(value)


def dump(value: Value) -> str:
    """A value on one line. Text is quoted unless every YAML version would read it as text."""
    if isinstance(value, list):
        return f"[{', '.join(_scalar(item, _NEEDS_QUOTES_IN_LIST) for item in value)}]"
    return _scalar(value, _NEEDS_QUOTES) if isinstance(value, str) else str(as_read(value))


def _scalar(text: str, needs_quotes: re.Pattern[str]) -> str:
    if _NEEDS_ESCAPE.search(text):
        quoted = json.dumps(text, ensure_ascii=False)
        return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)
    wordlike = text[:1].isalpha() and text.lower() not in _KEYWORDS
    if (wordlike and not needs_quotes.search(text)) or _UUID.fullmatch(text):
        return text
    return "'" + text.replace("'", "''") + "'"
