"""Which record supersedes which, once a successor has been forgotten, rejected or brought back.

A record is superseded for as long as some successor of it, direct or not, still stands.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from crystal_records.backend import TRASH, Backend
from crystal_records.markdown.document import Document
from crystal_records.markdown.frontmatter import Unusable, Value
from crystal_records.markdown.links import link_targets
from crystal_records.markdown.splices import wikilink
from crystal_records.model.adopted import PERSONAL, is_personal
from crystal_records.model.names import folder_of
from crystal_records.model.record import SESSION_TYPE, Record, kind_of_folder
from crystal_records.model.where import ARCHIVED

MEMORY_KINDS = ("note", "decision", "assumption", "risk")
"""The kinds that can go stale. A task or a snapshot expects the code to change."""


def inherited_fields(replaced: Sequence[Record], given: Mapping[str, Value]) -> dict[str, Value]:
    """What a successor takes over: each of these fields that it lacks, and always their privacy.

    A field that is None counts as not given. An empty one was given, and stays empty.
    """
    if not replaced:
        return {}
    types = (old.type for old in replaced if old.kind in MEMORY_KINDS)
    files = (path for old in replaced for path in old.items("related_files"))
    offered: dict[str, Value] = {
        "memory_type": next((name for name in types if name not in ("note", SESSION_TYPE)), None),
        "importance": max(
            (old.importance for old in replaced if "importance" in old.fields), default=None
        ),
        "pinned": any(old.pinned for old in replaced),
        "tags": list(dict.fromkeys(tag for old in replaced for tag in old.tags)),
        "related_files": list(dict.fromkeys(files)),
    }
    fields: dict[str, Value] = {
        key: value for key, value in offered.items() if value and given.get(key) is None
    }
    if any(old.private for old in replaced):
        fields["visibility"] = "private"
    if any(map(is_personal, replaced)):
        fields[PERSONAL] = True
    return fields


def chosen_fields(record: Record) -> dict[str, Value]:
    """A saved record's fields as `given` for `inherited_fields`. A default was no choice."""
    return {
        "memory_type": None if record.type == "note" else record.type,
        "importance": None if record.importance == 3 else record.importance,
        "tags": record.tags or None,
        "related_files": record.items("related_files") or None,
    }


def titled_link(record: Record) -> str:
    """For another record's Related block, which may be shared though this record is not."""
    return wikilink(record.path, None if record.private else record.title)


def superseded_fields(record: Record, successor: Record) -> dict[str, Value]:
    fields: dict[str, Value] = {"superseded_by": wikilink(successor.path)}
    if record.pending:
        fields |= {"read": True, "read_at": datetime.now(UTC), "closed_by": "superseding"}
    return fields


def revived_fields(record: Record, withdrawn: Record) -> dict[str, Value]:
    fields: dict[str, Value] = {"superseded_by": None}
    if record.text("closed_by") == "superseding":
        fields["closed_by"] = None
        # If an agent took the newer handoff, the work is under way and must not go out again.
        if withdrawn.pending:
            fields |= {"read": False, "read_at": None}
    return fields


class Chain:
    """Who supersedes whom, by path, as the links of either record tell it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.older: defaultdict[str, set[str]] = defaultdict(set)
        self.newer: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, record: Record) -> None:
        for path in linked_in(self._backend, record, "supersedes"):
            self.older[record.path].add(path)
            self.newer[path].add(record.path)
        for path in linked_in(self._backend, record, "superseded_by"):
            self.newer[record.path].add(path)
            self.older[path].add(record.path)


class Family:
    """The records that are joined to one by superseding, whether or not they are in the trash."""

    def __init__(
        self,
        start: Record,
        is_trashed: bool,
        backend: Backend,
        live: Callable[[str], Record | None],
    ) -> None:
        self._start, self._backend, self._live = start, backend, live
        self._records = {start.path: start}
        self._in_trash = {start.path} if is_trashed else set()
        self._chain = Chain(backend)
        self._gather()

    def corrections(self) -> Iterator[tuple[Record, Record | None]]:
        """Each record whose `superseded_by` is now wrong, with its true successor if it has one."""
        start = self._start.path
        for path in [start, *reachable([start], self._chain.older)]:
            if path in self._in_trash or not (record := self._records.get(path)):
                continue
            successor = self._nearest_successor(path)
            if successor and not record.superseded and (path == start or self._stands(start)):
                yield record, successor
            elif record.superseded and not successor and self._knows_successor_of(record):
                yield record, None
            elif successor and self._is_out_of_line(record, successor):
                yield record, successor

    def _is_out_of_line(self, record: Record, successor: Record) -> bool:
        """Its link leads to a forgotten record, or past the one that has been restored."""
        named, start = linked_in(self._backend, record, "superseded_by"), self._start.path
        if len(named) != 1:
            return False
        is_past = successor.path == start and named[0] in reachable([start], self._chain.newer)
        # A file's name holds its title, which a new link must not carry into a shared file.
        return is_past or (named[0] in self._in_trash and record.private == successor.private)

    def _nearest_successor(self, path: str) -> Record | None:
        """A link that spans a forgotten record makes a later one look as near as that record."""
        standing = list(filter(self._stands, reachable([path], self._chain.newer)))
        following = [other for each in standing for other in self._chain.newer[each]]
        later = {*following, *reachable(following, self._chain.newer)}
        nearest = [each for each in standing if each not in later] or standing
        return self._records[nearest[0]] if nearest else None

    def line(self, reach: int) -> list[tuple[Record, bool]]:
        """The record among its nearest successors and predecessors, the latest first.

        With each comes whether it is in the trash.
        """
        start, older = self._start.path, self._chain.older
        newer = reachable([start], self._chain.newer)[:reach]
        paths = {*newer, start, *reachable([start], older)[:reach]} & self._records.keys()
        in_order = sorted(paths, key=lambda path: (len(reachable([path], older)), path))
        return [(self._records[path], path in self._in_trash) for path in reversed(in_order)]

    def _knows_successor_of(self, record: Record) -> bool:
        """True for a link to a record, even one whose file has gone. A person's words are kept."""
        named = linked_in(self._backend, record, "superseded_by")
        return bool(named) and all(path in self._records or kind_of_folder(path) for path in named)

    def _stands(self, path: str) -> bool:
        record = self._records.get(path)
        return bool(record and path not in self._in_trash and not record.rejected)

    def _gather(self) -> None:
        waiting, seen = [self._start.path], {self._start.path}
        while waiting:
            path = waiting.pop()
            if (record := self._find(path)) is None:
                continue
            self._chain.add(record)
            for other in filter(None, map(self._live, backlinks(self._backend, path))):
                self._chain.add(other)
            if path == self._start.path and (self._stands(path) or self._chain.older[path]):
                for other in self._trash.values():
                    self._chain.add(other)
            joined = (self._chain.newer[path] | self._chain.older[path]) - seen
            waiting += sorted(joined)
            seen |= joined

    def _find(self, path: str) -> Record | None:
        if path not in self._records:
            if record := self._live(path):
                self._records[path] = record
            elif record := self._trash.get(path):
                self._records[path] = record
                self._in_trash.add(path)
        return self._records.get(path)

    @cached_property
    def _trash(self) -> dict[str, Record]:
        # Reversed, so that of two with one path the last forgotten counts.
        return {item.record.path: item.record for item in list(trashed(self._backend))[::-1]}


# Following links


def linked_paths(backend: Backend, text: str, source: str) -> list[str]:
    """Where the links in this text of the file `source` lead, even if no file is there."""
    if not (targets := link_targets(text)):
        return []
    return backend.ask(
        lambda index: [index.resolve(target, source) or f"{target}.md" for target in targets]
    )


def linked_in(backend: Backend, record: Record, key: str) -> list[str]:
    return linked_paths(backend, " ".join(record.items(key)), record.path)


def backlinks(backend: Backend, *paths: str) -> list[str]:
    """The files that link to any of these."""
    found = backend.ask(lambda index: [index.links(path).backlinks for path in paths])
    return list(dict.fromkeys(source for sources in found for source in sources))


def reachable(starts: Sequence[str], edges: Mapping[str, set[str]]) -> list[str]:
    """Nearest first, without `starts`. Hand edits can make a loop, which is followed only once."""
    found = list(starts)
    for node in found:
        found += sorted(edges[node].difference(found))
    return found[len(starts) :]


# Copies of a record


def original_path(copy: Record) -> str | None:
    """The path of the record whose text this task archive or conflicting copy repeats."""
    if copy.is_task_archive:
        return _first_link(copy.content.partition("\n")[0])
    return conflict_original(copy)


def conflict_original(copy: Record) -> str | None:
    """The path of the record that a sync kept, if this is the conflicting copy of one."""
    return _first_link(" ".join(copy.items("conflict_of")))


def _first_link(text: str) -> str | None:
    return next((f"{target}.md" for target in link_targets(text)), None)


def marks_for_copy(copy: Record, original: Record, is_forgotten: bool = False) -> dict[str, Value]:
    """What a conflicting copy needs, to be no more public or more current than its original."""
    marks: dict[str, Value] = {}
    if original.private and not copy.private:
        marks["visibility"] = "private"
    if original.rejected and not copy.rejected:
        marks["validity"] = "rejected"
    if original.superseded and not copy.superseded:
        marks["superseded_by"] = original.text("superseded_by")
    if (is_forgotten or original.status == ARCHIVED) and copy.status != ARCHIVED:
        marks["status"] = ARCHIVED
    return marks


# Forgotten records


class RecordFile(NamedTuple):
    record: Record
    """Its path is the one where it belongs, even if the file is in the trash."""

    path: str
    data: bytes


def trashed(backend: Backend, paths: Sequence[str] | None = None) -> Iterator[RecordFile]:
    """The last forgotten first, or those at these of the paths that `backend.trashed` gives."""
    for path in backend.trashed() if paths is None else paths:
        with suppress(OSError, Unusable):
            if stored := backend.read(path):
                document = Document.parse(stored[0])
                record = Record.of(_home(path, document), document, stored[1])
                yield RecordFile(record, path, stored[0])


def _home(path: str, document: Document) -> str:
    home = path.removeprefix(TRASH)
    if kind_of_folder(home):
        return home
    # Obsidian's own trash keeps no folders.
    namespace, kind = (str(document.fields.get(key)) for key in ("namespace", "kind"))
    return f"{folder_of(namespace)}/{kind.lower()}/{home.rpartition('/')[2]}"
