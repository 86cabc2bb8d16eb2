"""The items that each format's reader produces, and reading one Markdown note as an item."""

import json
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from crystal_host import redact, short_hash
from crystal_records import (
    MAX_BYTES,
    Document,
    Kind,
    Record,
    Unusable,
    Value,
    parse_time,
    strings,
    tidy,
)

_UNWANTED = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")
_VAULT_KEYS = {
    *("id", "kind", "namespace", "agent", "title", "created", "updated", "revision", "code"),
    *("owner", "memory_type", "supersedes", "agent-written", "generated", "tags", "aliases"),
    *("read", "imported_from", "import_digest"),
}

SUFFIXES = (".md", ".markdown")
ADR_FOLDERS = {"adr", "adrs", "decisions", "decision-records", "architecture-decisions"}

READ_ERRORS = (UnicodeDecodeError, Unusable, OSError)

# Other kinds are imported as notes, so that agents do not act on an old task or handoff.
_KINDS: tuple[Kind, ...] = ("decision", "assumption", "risk")
_HEADING = re.compile(r"\s*+# ++([^\n]++)")
_PRIVATE = re.compile(r"^visibility[^\w\n]*+private", re.MULTILINE | re.IGNORECASE)
_ADR_NAME = re.compile(r"(?i)adr[-_ ]?\d")
_ADR_NUMBER = re.compile(r"(?i)(?:adr[-_ ]?)?0*(\d{1,6})(?!\d|-\d\d-\d\d)")
_ADR_STATUS = re.compile(r"(?i)proposed|draft|accepted|approved|rejected|deprecated|super[sc]eded")
_SUPERSEDED = re.compile(r"(?im)^\W*(?:super[sc]eded|replaced)\b(?: by:?[*_]*(.*))?")
_HEAD_CHARS = 3000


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


# A Markdown note


def read_file(path: Path) -> bytes:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        raise Unusable("a symbolic link, which is not followed")
    if not stat.S_ISREG(status.st_mode):
        raise Unusable("not a regular file")
    if status.st_size > MAX_BYTES:
        raise Unusable(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    return path.read_bytes()


def why_unreadable(error: Exception) -> str:
    """One of `READ_ERRORS`, as the reason for skipping a file."""
    if isinstance(error, UnicodeDecodeError):
        return "not valid UTF-8 or UTF-16. Save it as UTF-8"
    return f"unreadable: {error.strerror}" if isinstance(error, OSError) else str(error)


def note_item(
    name: str, text: str, file: Path, source: SourceContents, redact: Callable[[str], str]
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
    # `tidy` turns `read` into a handoff's true or false. In an imported note it must stay as it is.
    given = tidy(given) | {key: given[key] for key in ("read",) if key in given}
    path = name.rpartition(".")[0] or name
    stem = path.rpartition("/")[2]
    heading = _HEADING.match(body)
    titles = [_text(given, "title"), _text(given, "name"), heading[1].strip() if heading else ""]
    title = next(filter(None, titles), stem)
    if titles[0]:
        del given["title"]
    labels = {key: given.pop(key, None) for key in ("tags", "tag", "aliases", "alias")}
    tags = [tag for key in ("tags", "tag") for tag in Record("", {"tags": labels[key]}, "", 0).tags]
    aliases = [*strings(labels["aliases"]), *strings(labels["alias"]), stem]
    updated = _take_time(given, "updated", "modified", "updated_at", "lastmod")
    created = _take_time(given, "created", "created_at", "date") or parse_time(stem[:10])
    adr, written = _read_adr(file.absolute(), title, _text(given, "status"), body), modified(file)
    created = created or (adr.date if adr else None) or min(written, updated or written)
    stated_kind = (_text(given, "kind") or _text(given, "type")).lower()
    permalink = _text(given, "permalink").strip("/")
    fields = properties(given, redact)
    fields |= {
        "tags": list(dict.fromkeys(clean(tag).lstrip("#") for tag in tags)),
        "aliases": list(dict.fromkeys(map(clean, aliases))),
        "updated": updated or max(written, created),
    }
    if adr:
        fields |= _decision_fields(adr, fields)
    # basic-memory starts a permalink with the project's name, which links may leave out.
    names = [path, permalink, permalink.partition("/")[2], *titles, *aliases]
    return Item(
        key=name,
        place=name,
        digest=digest_of(text),
        title=title,
        content=body.strip("\n"),
        created=created,
        kind=next((kind for kind in _KINDS if kind == stated_kind), "decision" if adr else "note"),
        fields=fields,
        names=[*names, f"ADR {adr.number}"] if adr and adr.number else names,
    )


def _text(given: dict[str, Any], key: str) -> str:
    value = given.get(key)
    return clean(value).strip() if isinstance(value, str) else ""


def _take_time(given: dict[str, Any], *keys: str) -> datetime | None:
    """The first valid time under these keys. If `keys[0]` held it, that key leaves `given`."""
    for key in keys:
        if time := parse_time(_text(given, key)):
            if key == keys[0]:
                del given[key]
            return time
    return None


# Architecture decision records


@dataclass(frozen=True)
class _Adr:
    number: str | None
    status: str
    date: datetime | None
    superseded_by: str | None
    """The successor as the ADR names it. It is "" if the ADR does not say which."""


def _read_adr(path: Path, title: str, status: str, body: str) -> _Adr | None:
    """`status` is the frontmatter's, if it has one."""
    head = body[:_HEAD_CHARS]
    status = status or _labelled(head, "status") or _under_heading(head, "status")
    is_named = _ADR_NAME.match(path.stem) or _ADR_NAME.match(title)
    is_filed = path.parent.name.lower() in ADR_FOLDERS or _ADR_NUMBER.match(path.stem)
    names_adr = re.search(r"(?i)\badr\b", status)
    if not (is_named or ((is_filed or names_adr) and _ADR_STATUS.search(status))):
        return None
    superseded = _SUPERSEDED.search(status)
    return _Adr(
        number_in(path.stem) or number_in(title),
        status.strip().partition("\n")[0].strip("*_ "),
        parse_time(_labelled(head, "date")),
        (superseded[1] or "").strip() if superseded else None,
    )


def number_in(name: str) -> str | None:
    """The number that starts a name such as `ADR-0002`, `0002-use-queues` or `[2. Queues](…)`."""
    found = _ADR_NUMBER.match(name.lstrip("[*_ "))
    return found[1] if found else None


def _decision_fields(adr: _Adr, given: dict[str, Value]) -> dict[str, Value]:
    fields: dict[str, Value] = {"status": given.get("status") or adr.status[:100]}
    if adr.superseded_by is not None and "superseded_by" not in given:
        # Written as a link, this is pointed at the successor's record if that is imported too.
        number = number_in(adr.superseded_by)
        fields["superseded_by"] = f"[[ADR {number}]]" if number else adr.superseded_by or "unknown"
    elif adr.status.lower().startswith(("rejected", "deprecated")):
        fields |= {"validity": "rejected", "rejected_reason": f"The ADR says: {adr.status[:100]}"}
    return fields


def _labelled(text: str, label: str) -> str:
    found = re.search(rf"(?im)^[-*_ ]*{label}[*_]*:[*_ ]*(\S.*)", text)
    return found[1].strip() if found else ""


def _under_heading(text: str, heading: str) -> str:
    found = re.search(rf"(?im)^#+ *{heading} *$((?:\n(?!#).*)*)", text)
    return found[1].strip() if found else ""
