"""Merging two edits of one record, field by field."""

import re
from collections.abc import Sequence

from crystal_records import history
from crystal_records.markdown import related
from crystal_records.markdown.document import Document
from crystal_records.markdown.yaml_text import Unusable, Value
from crystal_records.model.record import Record

_SETS = ("tags", "supersedes", "related_files", "refs")
# Where these differ, no text is lost by taking the later side's.
_BOOKKEEPING = (
    *("updated", "created", "revision", "read", "visibility", "superseded_by"),
    *("read_at", "in_progress_at", "finished_at", "canceled_at"),
)
_COMMENT = re.compile(r"(?<!\S)#[^\r\n]*")


def merge_record(
    path: str, base: Document | None, later: Document, earlier: Document
) -> tuple[bytes, bool]:
    """The merged file, and whether the earlier edit holds text that it lacks.

    Raises Unusable if the edits cannot be put into one file.
    """
    kept, other = Record.of(path, later, 0), Record.of(path, earlier, 0)
    was = Record.of(path, base, 0) if base else Record(path, {}, "", 0)
    merged, clash = later, False
    changes: dict[str, Value] = {"revision": max(kept.revision, other.revision) + 1}
    for key in sorted(kept.fields.keys() | other.fields.keys()):
        before, one, two = (record.fields.get(key) for record in (was, kept, other))
        if two in (before, one):
            continue
        if one == before:
            merged = _graft(merged, earlier, key)
        elif key in _SETS:
            sides = (r.tags if key == "tags" else r.items(key) for r in (was, kept, other))
            changes[key] = _merge_sets(*sides)
        elif one is None:
            merged = _graft(merged, earlier, key)
        elif two is not None and key not in _BOOKKEEPING:
            clash = True
    if kept.private or other.private:
        changes["visibility"] = "private"
    if kept.kind == "handoff" and kept.pending != other.pending:
        changes["read"] = True
        merged = _graft(merged, earlier if kept.pending else later, "read_at")
    merged = _graft(merged, later, "updated")

    content, content_clash = _merge_content(kept.kind, was.content, kept.content, other.content)
    body = later.raw_body
    if content != kept.content:
        body = related.with_content(body, content, later.newline)
    own = _related_lines(later)
    if added := [line for line in _related_lines(earlier) if line not in own]:
        body = related.with_lines(body, added, later.newline)
    data = merged.edited(changes, body)
    result = Document.parse(data)
    Record.of(path, result, 0)
    known = result.yaml + (base.yaml if base else "")
    comment_lost = any(comment not in known for comment in _COMMENT.findall(earlier.yaml))
    return data, clash or content_clash or comment_lost


def _merge_sets(base: Sequence[str], one: Sequence[str], two: Sequence[str]) -> list[str]:
    kept = [item for item in one if item in two or item not in base]
    return kept + [item for item in two if item not in one and item not in base]


def _merge_content(kind: str, base: str, one: str, two: str) -> tuple[str, bool]:
    if two in (base, one):
        return one, False
    if one == base:
        return two, False
    if kind != "task":
        return one, True
    texts, histories = zip(*map(history.split, (base, one, two)), strict=True)
    text, clash = _merge_content("", *texts)
    entries = _merge_sets(*map(history.dated, histories))
    return history.join(text, *sorted(entries, key=lambda entry: entry[:22])), clash


def _related_lines(document: Document) -> list[str]:
    body = document.body
    if related.content_of(body) == body.strip():
        return []
    block = body.rpartition(related.END)[0].rpartition(related.START)[2]
    return [line.removeprefix("- ") for line in block.split("\n") if line not in ("", "## Related")]


def _graft(document: Document, donor: Document, key: str) -> Document:
    """Take one key as the donor spells it, which keeps its type and any nesting."""
    wanted = {k: v for k, v in document.fields.items() if k != key}
    if key not in donor.fields:
        return Document.parse(document.edited({key: None}))
    held = Document.parse(document.edited({key: "placeholder"}))
    (start, end), (first, last) = _span(held, key), _span(donor, key)
    text = donor.yaml[first:last].replace(donor.newline, held.newline)
    whole = held.opening + held.yaml[:start] + text + held.yaml[end:] + held.closing + held.raw_body
    result = Document.parse(held.mark + whole.encode(held.encoding))
    if result.fields != wanted | {key: donor.fields[key]}:
        raise Unusable(f"{key} cannot be moved safely")
    return result


def _span(document: Document, key: str) -> tuple[int, int]:
    found = [entry for entry in document.entries if entry.key.lower() == key]
    if not found:
        raise Unusable(f"{key} comes from an anchor")
    return found[-1].start, len(document.yaml[: found[-1].end].rstrip())
