"""The formats that `vault import` reads, each as a list of items."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from crystal_host import HostError, decode_text, one_line
from crystal_records import MAX_BYTES, Unusable, parse_time, strings
from crystal_records.backend import Progress
from crystal_records.importing.items import (
    READ_ERRORS,
    SUFFIXES,
    Item,
    SourceContents,
    clean,
    digest_of,
    modified,
    note_item,
    properties,
    read_file,
    why_unreadable,
)

MAX_ITEMS = 100_000
MAX_SOURCE_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 32

_OBSERVATION = re.compile(r"^[ \t]*+[-*] \[[^\[\]\n]{2,}+\] .*", re.MULTILINE)
_TAG = re.compile(r"(?<=\s)#([^\W\d][\w/-]*+)")
_BREAKS_LINK = re.compile(r"[\[\]|#%`\\\n]|\.(?=md$)", re.IGNORECASE)

# A folder of Markdown notes, such as a basic-memory project


def read_notes(
    root: Path, format: str | None, redact: Callable[[str], str], progress: Progress
) -> SourceContents:
    source = SourceContents(format or "markdown")
    folder = root if root.is_dir() else root.parent
    paths = list(_notes_under(root, source)) if root.is_dir() else [root]
    size = 0
    for done, path in enumerate(paths):
        progress(done, len(paths))
        name = unicodedata.normalize("NFC", clean(path.relative_to(folder).as_posix()))
        try:
            data = read_file(path)
            size += len(data)
            text = clean(decode_text(data)[0])
            source.items.append(note_item(name, text, path, source, redact))
        except READ_ERRORS as error:
            source.skipped.append((name, why_unreadable(error)))
        if size > MAX_SOURCE_BYTES:
            raise HostError(
                f"{root} holds over {MAX_SOURCE_BYTES >> 20} MiB of Markdown. Import it in parts."
            )
    # basic-memory writes both keys. `permalink` alone is also common in static sites.
    if not format and any({"permalink", "type"} <= item.fields.keys() for item in source.items):
        source.format = "basic-memory"
    if source.format == "basic-memory":
        for item in source.items:
            inline = _TAG.findall("\n".join(_OBSERVATION.findall(item.content)))
            item.fields["tags"] = list(dict.fromkeys(strings(item.fields["tags"]) + inline))
    return source


def _notes_under(root: Path, source: SourceContents) -> Iterator[Path]:
    def skip(path: str | Path, reason: str) -> None:
        source.skipped.append((clean(Path(path).relative_to(root).as_posix()), reason))

    notes = others = 0
    for parent, folders, files in os.walk(
        root, onerror=lambda error: skip(error.filename, why_unreadable(error))
    ):
        here = Path(parent)
        wanted = sorted(name for name in folders if name[0] != "." and name != "node_modules")
        folders.clear()
        for name in wanted:
            if (here / name).is_symlink():
                skip(here / name, "a symbolic link, which is not followed")
            elif len(here.parts) - len(root.parts) >= MAX_DEPTH:
                skip(here / name, f"more than {MAX_DEPTH} folders deep")
            else:
                folders.append(name)
        for name in sorted(name for name in files if name[0] != "."):
            if name.lower().endswith(SUFFIXES):
                notes += 1
                yield here / name
            else:
                others += 1
        if notes > MAX_ITEMS:
            raise HostError(f"{root} holds more than {MAX_ITEMS:,} notes. Import it in parts.")
    if others:
        source.notices.append((".", f"{others} file(s) are not Markdown and were not copied"))


# The reference MCP memory server's graph: one entity or relation to a line, or one document


@dataclass
class _Entity:
    line: int
    types: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    relations: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


def read_graph(path: Path, redact: Callable[[str], str]) -> SourceContents:
    source = SourceContents("memory-jsonl")
    entities: dict[str, _Entity] = {}
    for number, line in _lines(path):
        try:
            _add_row(entities, _parse_row(line), number)
        except Unusable as reason:
            source.skipped.append((f"{path.name}:{number}", str(reason)))
        if len(entities) + len(source.skipped) > MAX_ITEMS:
            raise HostError(f"{path} holds more than {MAX_ITEMS:,} items. Split it.")
    written = modified(path)
    for name, entity in entities.items():
        content = "\n\n".join(filter(None, map(_bullets, (entity.facts, entity.relations))))
        tags = list(dict.fromkeys(entity.types))
        fields = properties(entity.extra, redact)
        source.items.append(
            Item(
                key=f"entity:{name}",
                place=f"{path.name}:{entity.line}",
                digest=digest_of(f"{tags}\n{json.dumps(entity.extra, sort_keys=True)}\n{content}"),
                title=name,
                content=content,
                created=parse_time(str(entity.extra.get("createdAt"))) or written,
                fields=fields | {"tags": tags, "aliases": [name]},
                names=[_link_target(name)],
            )
        )
    return source


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Numbered lines, still as bytes, so that an invalid byte spoils only its own line."""
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise HostError(f"{path} is larger than {MAX_SOURCE_BYTES >> 20} MiB. Split it.")
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    if not encoding.startswith("utf-8"):
        data = data.decode(encoding, "replace").encode()
    if rows := _rows_of_document(data):
        yield from ((number, json.dumps(row).encode()) for number, row in enumerate(rows, 1))
        return
    for number, line in enumerate(data.splitlines(), 1):
        # A file made by joining several may have a byte order mark on any line.
        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
            yield number, line


def _rows_of_document(data: bytes) -> list[Any]:
    """The entities and relations of a file that is one JSON document. Else an empty list."""
    try:
        document = json.loads(data, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError):
        return []
    if isinstance(document, dict) and not {"name", "from"} & document.keys():
        parts = (document.get(key) for key in ("entities", "relations"))
        return [row for part in parts if isinstance(part, list) for row in part]
    return document if isinstance(document, list) else []


def _parse_row(line: bytes) -> dict[str, Any]:
    too_deep = Unusable(f"nests more than {MAX_DEPTH} levels deep")
    if len(line) > MAX_BYTES:
        raise Unusable(f"longer than the limit of {MAX_BYTES >> 20} MiB")
    try:
        row = json.loads(line.decode(), parse_int=str, parse_float=str, strict=False)
    except UnicodeDecodeError:
        raise Unusable("not valid UTF-8") from None
    except json.JSONDecodeError as error:
        raise Unusable(
            f"not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        ) from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(row, dict):
        raise Unusable("not a JSON object")
    level: list[Any] = [row]
    for _ in range(MAX_DEPTH):
        inner = (
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
        )
        level = [value for value in inner if isinstance(value, dict | list)]
    if level:
        raise too_deep
    return row


def _add_row(entities: dict[str, _Entity], row: dict[str, Any], line: int) -> None:
    if {"from", "to"} <= row.keys():
        row.setdefault("type", "relation")
    elif "name" in row:
        row.setdefault("type", "entity")
    match str(row.pop("type", "")).strip().lower():
        case "entity":
            name = _required(row, "name")
            entity = entities.setdefault(name, _Entity(line))
            entity.types += _texts(row.pop("entityType", None))
            entity.facts += _texts(row.pop("observations", None))
            entity.extra |= row
        case "relation":
            start, verb, end = (_required(row, key) for key in ("from", "relationType", "to"))
            label = one_line(re.sub(r"[\[\]|`]", " ", end))
            link = f"[[{end}]]" if _link_target(end) == end else f"[[{_link_target(end)}|{label}]]"
            rest = f" {_texts(row)[0]}" if row else ""
            entities.setdefault(start, _Entity(line)).relations.append(f"{verb} {link}{rest}")
        case _:
            raise Unusable('its "type" is neither "entity" nor "relation"')


def _required(row: dict[str, Any], key: str) -> str:
    value = row.pop(key, None)
    if not isinstance(value, str) or not value.strip():
        raise Unusable(f'its "{key}" is missing or is not text')
    return clean(value).strip()


def _texts(value: Any) -> list[str]:
    parts = [part for part in (value if isinstance(value, list) else [value]) if part is not None]
    texts = (
        part if isinstance(part, str) else json.dumps(part, ensure_ascii=False) for part in parts
    )
    return [clean(text).strip() for text in texts if text.strip()]


def _bullets(texts: list[str]) -> str:
    return "\n".join("- " + text.replace("\n", "\n  ") for text in dict.fromkeys(texts))


def _link_target(name: str) -> str:
    """An entity's name in a form that a wikilink can hold."""
    return _BREAKS_LINK.sub(lambda found: quote(found[0]).replace(".", "%2E"), name)
