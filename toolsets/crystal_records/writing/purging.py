"""Deleting forgotten records for good, and closing the superseding chain over the gap."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from crystal_host import ToolError
from crystal_records.access import records_linking_to
from crystal_records.backend import Backend, Change
from crystal_records.markdown import splices
from crystal_records.markdown.document import Document
from crystal_records.markdown.frontmatter import Unusable, Value
from crystal_records.model.files import original_of
from crystal_records.model.record import Record
from crystal_records.writing.succession import (
    Chain,
    RecordFile,
    backlinks,
    linked_in,
    linked_paths,
    original_path,
    trashed,
)
from crystal_records.writing.writer import HasAccess, Writer, bytes_at, operation

_OPENINGS = {"supersedes": "Supersedes", "superseded_by": "Superseded by"}


def with_copies(backend: Backend, records: Sequence[Record]) -> list[Record]:
    """These, and the records that repeat their text: task archives and conflict copies."""
    in_trash = defaultdict(list)
    for item in trashed(backend):
        in_trash[original_path(item.record)].append(item.record)
    found = {record.id: record for record in records}
    paths = [record.path for record in records]
    for path in paths:
        for other in [*records_linking_to(backend, path), *in_trash[path]]:
            if other.id not in found and original_path(other) == path:
                found[other.id] = other
                paths.append(other.path)
    return list(found.values())


def purge(vault: HasAccess, ids: Collection[str], staying: Collection[str] = ()) -> list[str]:
    """Delete these records for good, except that those `staying` lose only their trashed copies.

    Returns the files whose own text still links to one of them.
    """
    backend = vault.access.backend
    for record_id in ids:
        # A second file with the same id takes the first one's place.
        while record_id not in staying and vault.access.read(record_id):
            with operation(vault, reads=True) as writer:
                writer.forget(record_id)
    with operation(vault, reads=True, alone=True) as writer:
        planned = _Purge(writer, ids)
        planned.stage()
    backend.erase_traces(list(ids))
    return sorted(backlinks(backend, *planned.gone))


class _Purge:
    """Stages the deletion of every file in the trash that has one of these ids."""

    def __init__(self, writer: Writer, ids: Collection[str]) -> None:
        backend = writer.backend
        self._changes, self._backend = writer.changes, backend
        in_trash = list(trashed(backend))
        self._purged = [file for file in in_trash if file.record.id in ids]
        # Where a live record has taken a forgotten one's path, links mean the live one.
        homes = {file.record.path for file in self._purged}
        self.gone = {home for home in homes if not backend.exists(home)}
        self._purged += self._late_copies(ids)
        self._others = [file for file in in_trash if file.record.id not in ids]
        self._others += self._live_neighbours()
        self._titles = {file.record.path: file.record.title for file in self._others}
        self._chain = Chain(backend)
        for file in [*self._purged, *self._others]:
            self._chain.add(file.record)

    def stage(self) -> None:
        for file in self._others:
            try:
                if (after := self._unlinked(file)) != file.data:
                    self._changes[file.path] = Change(file.path, file.data, after)
            except Unusable as reason:
                raise ToolError(f"Nothing was purged. Mend {file.path}: {reason}.") from None
        for file in self._purged:
            self._changes[file.path] = Change(file.path, file.data, None)

    def _late_copies(self, ids: Collection[str]) -> Iterator[RecordFile]:
        """Conflicted copies that arrived after the forgetting. The index has them as issues."""
        for issue in self._backend.ask(lambda index: index.issues()):
            with suppress(OSError):
                file = self._read(issue.path)
                if file and file.record.id in ids and original_of(file.record) in self.gone:
                    yield file

    def _live_neighbours(self) -> Iterator[RecordFile]:
        backend = self._backend
        paths = set(backlinks(backend, *self.gone))
        for file in self._purged:
            paths |= {path for key in _OPENINGS for path in linked_in(backend, file.record, key)}
        # Only a path that the index knows is read, since a link can name anything.
        known = backend.ask(lambda index: [path for path in sorted(paths) if index.at(path)])
        return filter(None, map(self._read, known))

    def _read(self, path: str) -> RecordFile | None:
        with suppress(Unusable):
            if data := bytes_at(self._backend, path):
                return RecordFile(Record.of(path, Document.parse(data), 0), path, data)
        return None

    def _beyond(self, key: str, starts: list[str]) -> list[str]:
        """The nearest records that remain, on the far side of these purged ones."""
        edges = self._chain.older if key == "supersedes" else self._chain.newer
        found = list(starts)
        for path in found:
            if path in self.gone:
                found += sorted(edges[path].difference(found))
        return [path for path in found if path in self._titles]

    def _leads_to_gone(self, text: str, source: Record) -> bool:
        return not self.gone.isdisjoint(linked_paths(self._backend, text, source.path))

    def _unlinked(self, file: RecordFile) -> bytes:
        record, document = file.record, Document.parse(file.data)
        fields: dict[str, Value] = {}
        body = document.raw_body
        for key, opening in _OPENINGS.items():
            linked = linked_in(self._backend, record, key)
            if not (lost := [path for path in linked if path in self.gone]):
                continue
            kept = [item for item in record.items(key) if not self._leads_to_gone(item, record)]
            gained = [p for p in self._beyond(key, lost) if p not in (*linked, record.path)]
            if key == "superseded_by":
                gained = [] if kept else gained[:1]
            links = [*kept, *map(splices.wikilink, gained)]
            fields[key] = links[0] if key == "superseded_by" and links else links
            if gained:
                lines = [f"{opening} {splices.wikilink(p, self._titles[p])}" for p in gained]
                body = splices.with_lines(body, lines, document.newline)
        for line in body.splitlines():
            if line.startswith("- ") and "[[" in line and self._leads_to_gone(line, record):
                body = splices.without_lines(body, line[2:])
        if not fields and body == document.raw_body:
            return file.data
        return document.edited({**fields, "revision": record.revision + 1}, body)
