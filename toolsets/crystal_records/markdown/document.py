"""A Markdown file with frontmatter, and edits to it that leave every other byte alone."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import crystal_host
from crystal_records.light import Frozen, lazy_pattern
from crystal_records.markdown.frontmatter import (
    NULLS,
    Entry,
    Plain,
    Unusable,
    Value,
    as_read,
    dump,
)

MAX_BYTES = 2 * 1024 * 1024
MAX_FRONTMATTER = 256 * 1024

KEY_ORDER = (
    *("id", "kind", "namespace", "agent", "title", "created", "updated", "revision"),
    *("visibility", "validity", "tags", "status", "related_files", "supersedes", "superseded_by"),
    *("next_action", "branch", "commit", "to", "read", "read_at", "rejected_reason"),
    *("refs", "harness", "session"),
)

_RANKS = {key: rank for rank, key in enumerate(KEY_ORDER)} | {
    "created_by_token": len(KEY_ORDER) + 1,
    "updated_by_token": len(KEY_ORDER) + 2,
    "agent-written": len(KEY_ORDER) + 3,
    "generated": len(KEY_ORDER) + 4,
}
_OPENING = lazy_pattern(r"\s*+---[ \t]*+(\r\n|\n|\r)")
_CLOSING = lazy_pattern(r"(?<=[\r\n])(?:---|\.\.\.)[ \t]*+(?:\r\n|\n|\r|\Z)")
_LINE_END = lazy_pattern(r"\r\n|\n|\r")
_COLON = lazy_pattern(r"[ \t]*:[ \t]*")
_COMMENT_AFTER_KEY = lazy_pattern(r"[ \t]*:(?:[ \t]+[|>][-+\d]*)?([ \t]+#[^\r\n]*)")


def is_empty(value: Value) -> bool:
    return value is None or value in ("", [])


def render(fields: Mapping[str, Value], body: str) -> bytes:
    """A new file."""
    keys = sorted((key for key, value in fields.items() if not is_empty(value)), key=_rank)
    lines = "".join(f"{key}: {dump(fields[key])}\n" for key in keys)
    return f"---\n{lines}---\n{body}".encode()


def decode(data: bytes) -> tuple[str, bytes, str]:
    if len(data) > MAX_BYTES:
        raise Unusable(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return crystal_host.decode_text(data)
    except UnicodeDecodeError:
        raise Unusable("not valid UTF-8") from None


class Document(Frozen):
    """A parsed file: its frontmatter and body, with what is needed to write it back as it was."""

    opening: str
    yaml: str
    closing: str
    raw_body: str
    newline: str
    mark: bytes
    encoding: str
    entries: list[Entry]

    @classmethod
    def parse(cls, data: bytes) -> Self:
        text, mark, encoding = decode(data)
        opening = _OPENING.match(text)
        if not opening:
            raise Unusable("missing frontmatter")
        closing = _CLOSING.search(text, opening.end())
        if not closing:
            raise Unusable("missing frontmatter: the closing --- line is not there")
        yaml = text[opening.end() : closing.start()]
        if len(yaml) > MAX_FRONTMATTER:
            raise Unusable(f"frontmatter is longer than {MAX_FRONTMATTER:,} characters")
        body = text[closing.end() :]
        return cls(
            opening[0], yaml, closing[0], body, opening[1], mark, encoding, _read_entries(yaml)
        )

    @property
    def fields(self) -> dict[str, Any]:
        """The frontmatter, by lowercase key."""
        return _fields(self.entries)

    @property
    def body(self) -> str:
        return self.raw_body if self.newline == "\n" else self.raw_body.replace(self.newline, "\n")

    def edited(self, changes: Mapping[str, Value], raw_body: str | None = None) -> bytes:
        """The file with these keys changed, and perhaps another body."""
        yaml = self.yaml
        splices = [
            s for key in sorted(changes, key=_rank) for s in self._splices(key, changes[key])
        ]
        for start, end, text in sorted(splices, key=lambda splice: splice[:2])[::-1]:
            yaml = yaml[:start] + text + yaml[end:]
        self._verify(yaml, changes)
        body = self.raw_body if raw_body is None else raw_body
        closing = self.closing
        if body and not closing.endswith(("\n", "\r")):
            closing += self.newline
        return self.mark + f"{self.opening}{yaml}{closing}{body}".encode(self.encoding)

    def _splices(self, key: str, value: Value) -> list[tuple[int, int, str]]:
        own = [entry for entry in self.entries if entry.key.lower() == key]
        if is_empty(value):
            return [(self._line_start(entry), self._line_after(entry), "") for entry in own]
        if not own:
            earlier = [entry for entry in self.entries if _rank(entry.key.lower()) < _rank(key)]
            at = self._line_after(earlier[-1]) if earlier else 0
            first = self.entries[0] if self.entries else None
            indent = self.yaml[self._line_start(first) : first.start] if first else ""
            return [(at, at, f"{indent}{key}: {dump(value)}{self.newline}")]
        entry = _by_key(own)[key]
        means_null = isinstance(entry.value, Plain) and entry.value in NULLS
        if entry.value == as_read(value) and not (isinstance(value, bool) or means_null):
            return []
        colon, end = _COLON.match(self.yaml, entry.key_end), self._value_end(entry)
        comment = _COMMENT_AFTER_KEY.match(self.yaml, entry.key_end, end)
        if comment:
            return [(entry.key_end, end, f": {dump(value)}{comment[1]}")]
        if colon and colon.end() < end and self.yaml[colon.end()] not in "\r\n#":
            return [(colon.end(), end, dump(value))]
        return [(entry.key_end, end, f": {dump(value)}")]

    def _value_end(self, entry: Entry) -> int:
        # A block scalar's end takes in the line breaks after it.
        return len(self.yaml[: entry.end].rstrip(" \t\r\n"))

    def _line_start(self, entry: Entry) -> int:
        return len(self.yaml[: entry.start].rstrip(" "))

    def _line_after(self, entry: Entry) -> int:
        found = _LINE_END.search(self.yaml, self._value_end(entry))
        return found.end() if found else len(self.yaml)

    def _verify(self, yaml: str, changes: Mapping[str, Value]) -> None:
        """Refuse an edit that would change any other value, as it might through an anchor."""
        wanted = {key: value for key, value in self.fields.items() if key not in changes}
        wanted |= {key: as_read(value) for key, value in changes.items() if not is_empty(value)}
        try:
            safe = _fields(_read_entries(yaml)) == wanted
        except Unusable:
            safe = False
        # YAML also ends a line at U+2028 and the like, but the closing `---` must follow CR or LF.
        closes = not yaml or yaml.endswith(("\n", "\r"))
        if not (safe and closes):
            raise Unusable(
                "its frontmatter cannot be changed safely. "
                "Rewrite it with one `key: value` to a line and no anchors"
            )


@lru_cache(1)
def _read_entries(yaml: str) -> list[Entry]:
    """A write is read back before it is committed, and at once again for the index."""
    # A hook usually reads only the index, and need not wait for PyYAML to load.
    from crystal_records.markdown.yaml_reader import read_entries

    return read_entries(yaml)


def _by_key(entries: list[Entry]) -> dict[str, Entry]:
    """Of equal keys the last counts, as in YAML; but a person's `ID` never displaces our `id`."""
    any_case = {entry.key.lower(): entry for entry in entries}
    return any_case | {entry.key: entry for entry in entries if entry.key in any_case}


def _fields(entries: list[Entry]) -> dict[str, Any]:
    fields = {key: entry.value for key, entry in _by_key(entries).items()}
    if any(e.key.lower() == "visibility" and str(e.value).lower() == "private" for e in entries):
        # A person may add this line without seeing the one that is there.
        fields["visibility"] = "private"
    merged = fields.pop("<<", [])
    for source in merged if isinstance(merged, list) else [merged]:
        for key, value in source.items() if isinstance(source, dict) else ():
            fields.setdefault(key.lower(), value)
    return fields


def _rank(key: str) -> int:
    return _RANKS.get(key, len(KEY_ORDER))
