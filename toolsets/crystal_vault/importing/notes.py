"""A folder of Markdown, of which a basic-memory project is one kind."""

import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from crystal_host import HostError, decode_text
from crystal_records import MAX_BYTES, Document, Kind, Record, Unusable, parse_time, strings, tidy
from crystal_vault.importing.items import (
    MAX_DEPTH,
    MAX_ITEMS,
    MAX_SOURCE_BYTES,
    Item,
    Source,
    clean,
    digest_of,
    modified,
)
from crystal_vault.importing.properties import properties

SUFFIXES = (".md", ".markdown")

# Tasks and handoffs would start to ask things of agents, so they come in as notes.
_KINDS: tuple[Kind, ...] = ("decision", "assumption", "risk")
_HEADING = re.compile(r"\s*+# ++([^\n]++)")
_OBSERVATION = re.compile(r"^[ \t]*+[-*] \[[^\[\]\n]{2,}+\] .*", re.MULTILINE)
_TAG = re.compile(r"(?<=\s)#([^\W\d][\w/-]*+)")
_PRIVATE = re.compile(r"^visibility[^\w\n]*+private", re.MULTILINE | re.IGNORECASE)


def read_notes(
    root: Path,
    format: str | None,
    redact: Callable[[str], str],
    progress: Callable[[int, int], None],
) -> Source:
    source = Source(format or "markdown")
    folder = root if root.is_dir() else root.parent
    paths = list(_found(root, source)) if root.is_dir() else [root]
    size = 0
    for done, path in enumerate(paths):
        progress(done, len(paths))
        name = unicodedata.normalize("NFC", clean(path.relative_to(folder).as_posix()))
        try:
            data = _read(path)
            size += len(data)
            text = clean(decode_text(data)[0])
            source.items.append(_item(name, text, modified(path), source, redact))
        except UnicodeDecodeError:
            source.skipped.append((name, "not valid UTF-8 or UTF-16. Save it as UTF-8"))
        except Unusable as reason:
            source.skipped.append((name, str(reason)))
        except OSError as error:
            source.skipped.append((name, f"unreadable: {error.strerror}"))
        if size > MAX_SOURCE_BYTES:
            raise HostError(
                f"{root} holds over {MAX_SOURCE_BYTES >> 20} MiB of Markdown. Import it in parts."
            )
    # Static sites have permalinks too, but no type beside them.
    if not format and any({"permalink", "type"} <= item.fields.keys() for item in source.items):
        source.format = "basic-memory"
    if source.format == "basic-memory":
        for item in source.items:
            inline = _TAG.findall("\n".join(_OBSERVATION.findall(item.content)))
            item.fields["tags"] = list(dict.fromkeys(strings(item.fields["tags"]) + inline))
    return source


def _found(root: Path, source: Source) -> Iterator[Path]:
    def skip(path: str | Path, reason: str) -> None:
        source.skipped.append((clean(Path(path).relative_to(root).as_posix()), reason))

    notes = others = 0
    for parent, folders, files in os.walk(
        root, onerror=lambda error: skip(error.filename, f"unreadable: {error.strerror}")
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


def _read(path: Path) -> bytes:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        raise Unusable("a symbolic link, which is not followed")
    if not stat.S_ISREG(status.st_mode):
        raise Unusable("not a regular file")
    if status.st_size > MAX_BYTES:
        raise Unusable(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    return path.read_bytes()


def _item(
    name: str, text: str, written: datetime, source: Source, redact: Callable[[str], str]
) -> Item:
    given: dict[str, Any] = {}
    body = text
    if text.lstrip().startswith("---"):
        try:
            document = Document.parse(text.encode())
            given, body = document.fields, document.body
        except Unusable as reason:
            source.notices.append((name, f"imported whole as text ({reason})"))
            given = {"visibility": "private"} if _PRIVATE.search(text) else {}
    # `tidy` makes `read` a boolean, which is the vault's meaning and not this note's.
    given = tidy(given) | {key: given[key] for key in ("read",) if key in given}
    path = name.rpartition(".")[0] or name
    stem = path.rpartition("/")[2]
    heading = _HEADING.match(body)
    titles = [_word(given, "title"), _word(given, "name"), heading[1].strip() if heading else ""]
    title = next(filter(None, titles), stem)
    if titles[0]:
        del given["title"]
    labels = {key: given.pop(key, None) for key in ("tags", "tag", "aliases", "alias")}
    tags = [t for k in ("tags", "tag") for t in Record("", {"tags": labels[k]}, "", 0).tags]
    aliases = [*strings(labels["aliases"]), *strings(labels["alias"]), stem]
    updated = _time(given, "updated", "modified", "updated_at", "lastmod")
    created = _time(given, "created", "created_at", "date") or parse_time(stem[:10])
    created = created or min(written, updated or written)
    said = (_word(given, "kind") or _word(given, "type")).lower()
    permalink = _word(given, "permalink").strip("/")
    fields = properties(given, redact)
    fields |= {
        "tags": list(dict.fromkeys(clean(tag).lstrip("#") for tag in tags)),
        "aliases": list(dict.fromkeys(map(clean, aliases))),
        "updated": updated or max(written, created),
    }
    return Item(
        key=name,
        place=name,
        digest=digest_of(text),
        title=title,
        content=body.strip("\n"),
        created=created,
        kind=next((kind for kind in _KINDS if kind == said), "note"),
        fields=fields,
        # basic-memory starts a permalink with the project's name, which links may leave out.
        names=[path, permalink, permalink.partition("/")[2], *titles, *aliases],
    )


def _word(given: dict[str, Any], key: str) -> str:
    value = given.get(key)
    return clean(value).strip() if isinstance(value, str) else ""


def _time(given: dict[str, Any], *keys: str) -> datetime | None:
    """The first of these that is a time. One that is not stays among the properties."""
    for key in keys:
        if time := parse_time(_word(given, key)):
            if key == keys[0]:
                del given[key]
            return time
    return None
