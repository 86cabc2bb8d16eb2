"""One operation on the vault. Every decision in it is made on the files, under the lock."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from crystal_host import Caller, ToolError, short_hash
from crystal_records.access import Access
from crystal_records.backend import TRASH, Backend, Change
from crystal_records.markdown import splices
from crystal_records.markdown.document import Document, render
from crystal_records.markdown.frontmatter import Unusable, Value
from crystal_records.model.files import precedence
from crystal_records.model.names import first_free, new_id, record_path
from crystal_records.model.record import CREATED_BY, KINDS, UPDATED_BY, Kind, Record
from crystal_records.writing.succession import (
    Family,
    backlinks,
    chosen_fields,
    conflict_original,
    inherited_fields,
    linked_in,
    marks_for_copy,
    revived_fields,
    superseded_fields,
    titled_link,
    trashed,
)

_SUPERSEDED_BY = "Superseded by "


class HasAccess(Protocol):
    access: Access


class Writer:
    """Collects changes, which `Vault.writing` commits together. All text is redacted here."""

    def __init__(self, vault: HasAccess) -> None:
        self.changes: dict[str, Change] = {}
        self.access, self.backend = vault.access, vault.access.backend
        self._loaded: dict[str, bytes] = {}

    def lock(self, name: str) -> None:
        """Take turns with the writers that lock this name, before deciding on a list or a gap."""
        self.backend.lock(name)

    def try_lock(self, name: str) -> bool:
        """`lock`, but gives False instead of waiting."""
        return self.backend.try_lock(name)

    def load(self, key: str) -> Record | None:
        """The record with this id or short code, as its file now is."""
        found = self.access.read(key)
        if found is None and self.backend.has_parallel_writers:
            # Another writer may be adding or restoring it at this moment.
            self.lock(f"record {key.lower()}")
            found = self.access.read(key)
        if found is None:
            return None
        record, self._loaded[record.path] = found
        return record

    def create(
        self,
        namespace: str,
        kind: Kind,
        fields: Mapping[str, Value],
        content: str,
        *,
        supersedes: Sequence[str] = (),
        related_lines: Sequence[str] = (),
        created: datetime | None = None,
    ) -> Record:
        """Add a record, never over a file. `fields` holds at least its title and agent."""
        self.access.check_writable(namespace)
        namespace = self.access.projects.claim(namespace)
        named = [self._to_supersede(key, namespace, kind) for key in supersedes]
        replaced = list({old.id: old for old in named}.values())
        # The successor of a user-wide memory that all tokens share is shared too.
        namespace, *others = {old.namespace for old in replaced} or {namespace}
        if others:
            raise ToolError("Supersede shared user-wide memories and your own in separate calls.")
        now = datetime.now(UTC)
        inherited = inherited_fields(replaced, fields)
        if kind != "note" or inherited.get("memory_type") in KINDS:
            # The caller has chosen the kind.
            inherited.pop("memory_type", None)
        given = self.access.redact_fields({**fields, **inherited})
        name = str(given["title"])
        if given.get("visibility") == "private" and not all(r.private for r in replaced):
            # A shared record will link to this file, so its name must not give the title away.
            name = "private"
        while True:
            record_id = str(given.get("id") or new_id(created or now))
            path = record_path(namespace, kind, name, created or now, record_id)
            if self._is_free(path):
                break
            if given.get("id"):
                raise ToolError(f"{path} already exists and was left as it is. Mend or move it.")
        own: dict[str, Value] = {
            "created": created or now,
            "updated": now,
            "revision": 1,
            "visibility": "internal",
            "validity": "valid",
            **{key: value for key, value in given.items() if value is not None},
            "id": record_id,
            "kind": kind,
            "namespace": namespace,
            "supersedes": [splices.wikilink(old.path) for old in replaced],
            "agent-written": True,
        }
        if token := self.access.reach.token:
            own[CREATED_BY] = token
        lines = [f"Supersedes {titled_link(old)}" for old in replaced]
        lines += map(self.access.redact, related_lines)
        record = self._stage(
            path, render(own, splices.new_body(self.access.redact(content), lines))
        )
        for old in replaced:
            self._supersede(old, record)
        if any(old.rejected for old in replaced):
            # What a rejected record had superseded is current again, until it has this successor.
            self._settle_succession(record)
        return record

    def update(
        self, record: Record, fields: Mapping[str, Value], content: str | None = None
    ) -> Record:
        """Change a loaded record. An empty value removes its key."""
        if record.kind == "receipt":
            raise ToolError("receipts are immutable and cannot be updated.")
        text = content and self.access.redact_new(record.content, content)
        updated = self._edit(record, self.access.redact_fields(fields, kept=record), text)
        reopened = updated.pending and not record.pending and "read" in fields
        if reopened or (record.private and not updated.private and "visibility" in fields):
            for copy in self._copies(record):
                disagrees = not copy.pending if reopened else copy.private
                if disagrees:
                    raise ToolError(f"{copy.path} is a copy that says otherwise. Remove it first.")
        if record.kind == "task" and updated.private and not record.private:
            for found in self.access.archives(record):
                if (archive := self.load(found.id)) and not archive.private:
                    self._edit(archive, {"visibility": "private"})
        if updated.rejected != record.rejected or (updated.superseded and "validity" in fields):
            self._settle_succession(updated)
            return self._at(record.path) or updated
        return updated

    def supersede(self, old: Record, successor: Record) -> Record:
        """Let one loaded record replace another. Returns it, with what it has inherited."""
        if old.namespace != successor.namespace or old.id == successor.id:
            raise ToolError("Only another record of the same namespace can supersede a record.")
        if successor.superseded or successor.rejected:
            raise ToolError(f"{successor.code} no longer holds, so it cannot supersede a record.")
        old = self._to_supersede(old.id, old.namespace, successor.kind)
        fields = inherited_fields([old], chosen_fields(successor))
        fields["supersedes"] = [*successor.items("supersedes"), splices.wikilink(old.path)]
        successor = self.update(successor, fields)
        self._supersede(old, successor)
        return successor

    def forget(self, key: str) -> Record | None:
        """Move a record to the trash. Whatever it alone superseded is current again."""
        if (record := self.load(key)) is None:
            return None
        if record.kind == "receipt":
            raise ToolError("receipts are immutable and cannot be forgotten.")
        self._settle_succession(record, is_trashed=True)
        # Other files with this id go too, or one of them would become the record.
        for copy in self._copies(record):
            if stored := self.backend.read(copy.path):
                self.move_file(copy.path, TRASH + copy.path, stored[0])
        self._align_sync_conflicts(record, is_forgotten=True)
        self.move_file(record.path, TRASH + record.path, self._loaded[record.path])
        return record

    def restore(self, key: str) -> Record | None:
        """Bring a record back from the trash, to supersede again what it did before."""
        if live := self.load(key):
            raise ToolError(f"That record is not in the trash. It is at {live.path}.")
        versions = [
            item
            for item in trashed(self.backend)
            if key.lower() in (item.record.id.lower(), item.record.code.lower())
            and self.access.reach.covers(item.record.namespace)
        ]
        if not (versions and all(self.access.shows(item.record) for item in versions)):
            return None
        newest = min(versions, key=lambda item: precedence(item.record))
        path = self.move_file(newest.path, newest.record.path, newest.data)
        record = newest.record.but(path=path)
        if not record.private and any(item.record.private for item in versions):
            record = self._edit(record, {"visibility": "private"})
        self._settle_succession(record)
        return self._at(path)

    def put(self, path: str, before: bytes | None, after: bytes) -> None:
        """Write a file that is not a record."""
        self.changes[path] = Change(path, before, after)

    def move_file(self, source: str, target: str, data: bytes) -> str:
        """Returns the new path, which is numbered if `target` is taken."""
        target = first_free(target, self._is_free)
        self.changes[target] = Change(target, None, data, moved_from=source)
        self.changes[source] = Change(source, data, None)
        return target

    def _copies(self, record: Record) -> list[Record]:
        copies = self.backend.ask(lambda index: index.copies(record.path))
        return [copy for copy in copies if self.access.reach.covers(copy.namespace)]

    def _is_free(self, path: str) -> bool:
        return path not in self.changes and not self.backend.exists(path)

    def _at(self, path: str) -> Record | None:
        """The record at this path with the changes so far. It may be private, but is in reach."""
        with suppress(Unusable):
            if staged := self.changes.get(path):
                return Record.of(path, Document.parse(staged.after or b""), 0)
            if stored := self.backend.read(path):
                self._loaded.setdefault(path, stored[0])
                record = Record.of(path, Document.parse(self._loaded[path]), stored[1])
                return record if self.access.reach.covers(record.namespace) else None
        return None

    def _settle_succession(self, changed: Record, is_trashed: bool = False) -> None:
        family = Family(changed, is_trashed, self.backend, self._at)
        for record, successor in family.corrections():
            # An earlier correction may have changed it.
            record = self._at(record.path) or record
            if successor is None:
                self._edit(record, revived_fields(record, changed), old_line=_SUPERSEDED_BY)
                continue
            if record.superseded:
                self._relink(record, successor, changed.path if is_trashed else None)
            self._supersede(record, successor)

    def _relink(self, record: Record, successor: Record, leaving: str | None) -> None:
        """Let the chain pass over a forgotten record, or through a restored one, from both ends."""
        link, line = splices.wikilink(record.path), f"Supersedes {titled_link(record)}"
        [named] = linked_in(self.backend, record, "superseded_by")
        if named != leaving and (former := self._at(named)):
            others = [other for other in former.items("supersedes") if other != link]
            self._edit(former, {"supersedes": others}, old_line=line)
        successor = self._at(successor.path) or successor
        if record.path not in linked_in(self.backend, successor, "supersedes"):
            links = [*successor.items("supersedes"), link]
            self._edit(successor, {"supersedes": links}, new_line=line)

    def _supersede(self, record: Record, successor: Record) -> None:
        fields, line = superseded_fields(record, successor), _SUPERSEDED_BY + titled_link(successor)
        self._edit(record, fields, old_line=_SUPERSEDED_BY, new_line=line)

    def _to_supersede(self, key: str, namespace: str, kind: str) -> Record:
        old, shown = self.load(key), self.access.redact(key)
        if old is None or old.namespace not in self.access.meant_by(namespace):
            raise ToolError(f"Record not found in namespace {namespace}: {shown}")
        if kind == "handoff" and old.kind != "handoff":
            raise ToolError(f"Record is not a handoff: {shown}")
        if old.kind == "receipt":
            raise ToolError(f"Record is an immutable receipt: {shown}")
        if old.superseded:
            # Its successor may have been deleted or rejected by hand.
            self._settle_succession(old)
            if (old := self._at(old.path) or old).superseded:
                raise ToolError(f"Record is already superseded: {shown}")
        if old.type == "task_archive" and self.backend.ask(lambda i: i.may_be_private(old.path)):
            # An archive is as private as its task, which may have been made so by hand.
            return old.but(fields=old.fields | {"visibility": "private"})
        return old

    def _edit(
        self,
        record: Record,
        fields: dict[str, Value],
        content: str | None = None,
        old_line: str = "",
        new_line: str = "",
    ) -> Record:
        staged = self.changes.get(record.path)
        document = Document.parse((staged and staged.after) or self._loaded[record.path])
        body = document.raw_body
        if content is not None and content != record.content:
            body = splices.with_content(body, content, document.newline)
        if old_line:
            body = splices.without_lines(body, old_line)
        if new_line:
            body = splices.with_lines(body, [new_line], document.newline)
        fields |= {"updated": datetime.now(UTC), "revision": record.revision + 1}
        fields[UPDATED_BY] = self.access.reach.token
        try:
            data = document.edited(fields, body)
        except Unusable as reason:
            raise ToolError(f"{record.path} was left as it is: {reason}.") from None
        edited = self._stage(record.path, data)
        if marks_for_copy(record, edited):
            self._align_sync_conflicts(edited)
        return edited

    def _align_sync_conflicts(self, original: Record, is_forgotten: bool = False) -> None:
        for path in backlinks(self.backend, original.path):
            copy = self._at(path)
            if not copy or conflict_original(copy) != original.path:
                continue
            if marks := marks_for_copy(copy, original, is_forgotten):
                self._edit(copy, marks)

    def _stage(self, path: str, data: bytes) -> Record:
        try:
            record = Record.of(path, Document.parse(data), 0)
        except Unusable as reason:
            raise ToolError(
                f"Nothing was saved, because the file would be unusable: {reason}."
            ) from None
        unchanged = Change(path, self._loaded.get(path), None)
        self.changes[path] = self.changes.get(path, unchanged)._replace(after=data)
        return record


@contextmanager
def operation(owner: HasAccess, *, reads: bool, alone: bool = False) -> Iterator[Writer]:
    """One write from its lock to its commit, in the vault or in the store of sessions."""
    backend, caller = owner.access.backend, owner.access.caller
    with backend.locked(reads, alone):
        writer = Writer(owner)
        yield writer
        if isinstance(caller, Editor):
            caller.check(backend)
        if changes := list(writer.changes.values()):
            backend.commit(changes)
    if isinstance(caller, Editor):
        caller.note(changes)


# A person who changes what they have seen, and may take the change back


class Outdated(ToolError):
    def __init__(self, message: str = "It changed while you had it open.") -> None:
        super().__init__(message)


def version_of(data: bytes | None) -> str:
    """Differs after any change to a file. A text editor raises no revision, so the bytes count."""
    return "none" if data is None else short_hash(data, 20)


def bytes_at(backend: Backend, path: str) -> bytes | None:
    return stored[0] if (stored := backend.read(path)) else None


class Origin(NamedTuple):
    """The session that a new memory is taken from."""

    session: Record
    citation: str


@dataclass(frozen=True)
class Editor(Caller):
    """Whichever tool this caller uses, its write commits only if the files are still as seen."""

    seen: dict[str, str] = field(default_factory=dict)
    """The version of each file that the next write rests on, by path."""

    committed: list[Change] = field(default_factory=list)
    origin: Origin | None = None

    def check(self, backend: Backend) -> None:
        for path, version in self.seen.items():
            if version_of(bytes_at(backend, path)) != version:
                raise Outdated

    def note(self, changes: Sequence[Change]) -> None:
        self.committed.extend(changes)
        for change in changes:
            if change.path in self.seen:
                self.seen[change.path] = version_of(change.after)


def stage_undo(writer: Writer, changes: Sequence[Change]) -> None:
    """Take back committed changes, unless a file has changed since. New files go to the trash."""
    now = {change.path: bytes_at(writer.backend, change.path) for change in changes}
    before = dict(now)
    for change in reversed(changes):
        if before[change.path] != change.after:
            raise Outdated
        before[change.path] = change.before
    moved_to = {change.moved_from: change.path for change in changes if change.moved_from}
    # A file that moves back takes its permissions from the one that is then removed.
    for path in sorted(now, key=lambda path: before[path] is None):
        old, present = before[path], now[path]
        if old == present:
            continue
        if old is not None:
            source = moved_to.get(path) if present is None else None
            data = _with_next_revision(old, now[source or path])
            writer.changes[path] = Change(path, present, data, moved_from=source)
        elif present is not None and path not in moved_to.values():
            writer.move_file(path, TRASH + path, present)
        else:
            writer.changes[path] = Change(path, present, None)


def _with_next_revision(old: bytes, present: bytes | None) -> bytes:
    """A revision never goes back, or an agent's `expected_revision` could match the wrong text."""
    with suppress(Unusable):
        if present not in (None, old):
            fields = Document.parse(present or b"").fields
            if "revision" in fields:
                revision = Record("", fields, "", 0).revision + 1
                return Document.parse(old).edited({"revision": revision})
    return old
