"""One operation on the vault. Every decision in it is made on the files, under the lock."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from crystal_host import ToolError
from crystal_records.local.disk import Change
from crystal_records.markdown import related
from crystal_records.markdown.document import Document, render
from crystal_records.markdown.yaml_text import Unusable, Value
from crystal_records.model.names import new_id, record_path
from crystal_records.model.record import Kind, Record

if TYPE_CHECKING:
    from crystal_records.vault import Vault


class Writer:
    """Collects changes, which `Vault.writing` commits together. All text is redacted here."""

    def __init__(self, vault: Vault) -> None:
        self.changes: dict[str, Change] = {}
        self._vault = vault
        self._loaded: dict[str, bytes] = {}

    def load(self, key: str) -> Record | None:
        """The record with this id or short code, as its file now is."""
        found = self._vault.read(key)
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
        replaced = {old.id: old for key in supersedes for old in [self._old(key, namespace, kind)]}
        now = datetime.now(UTC)
        given = self._redacted(fields)
        while True:
            record_id = str(given.get("id") or new_id(created or now))
            path = record_path(namespace, kind, str(given["title"]), created or now, record_id)
            if path not in self.changes and not os.path.lexists(self._vault.root / path):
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
            "supersedes": [related.wikilink(old.path) for old in replaced.values()],
            "agent-written": True,
        }
        lines = [f"Supersedes {related.wikilink(old.path, old.title)}" for old in replaced.values()]
        lines += map(self._vault.redact, related_lines)
        record = self._stage(
            path, render(own, related.new_body(self._vault.redact(content), lines))
        )
        for old in replaced.values():
            marks: dict[str, Value] = {"superseded_by": related.wikilink(path)}
            if old.pending:
                marks |= {"read": True, "read_at": now}
            line = f"Superseded by {related.wikilink(path, record.title)}"
            self._edit(old, marks, None, [line])
        return record

    def update(
        self, record: Record, fields: Mapping[str, Value], content: str | None = None
    ) -> Record:
        """Change a loaded record. An empty value removes its key."""
        if record.kind == "receipt":
            raise ToolError("receipts are immutable and cannot be updated.")
        text = None if content is None else self._vault.redact(content)
        updated = self._edit(record, self._redacted(fields), text, ())
        if record.kind == "task" and updated.private and not record.private:
            for archive in map(self.load, self._vault.archives(record)):
                if archive and not archive.private:
                    self._edit(archive, {"visibility": "private"}, None, ())
        return updated

    def put(self, path: str, before: bytes | None, after: bytes) -> None:
        """Write a file that is not a record."""
        self.changes[path] = Change(path, before, after)

    def _old(self, key: str, namespace: str, kind: str) -> Record:
        old, shown = self.load(key), self._vault.redact(key)
        if old is None or old.namespace != namespace:
            raise ToolError(f"Record not found in namespace {namespace}: {shown}")
        if kind == "handoff" and old.kind != "handoff":
            raise ToolError(f"Record is not a handoff: {shown}")
        if old.kind == "receipt":
            raise ToolError(f"Record is an immutable receipt: {shown}")
        if old.superseded:
            raise ToolError(f"Record is already superseded: {shown}")
        return old

    def _edit(
        self, record: Record, fields: dict[str, Value], content: str | None, lines: Sequence[str]
    ) -> Record:
        staged = self.changes.get(record.path)
        document = Document.parse(staged.after if staged else self._loaded[record.path])
        body = document.raw_body
        if content is not None and content != record.content:
            body = related.with_content(body, content, document.newline)
        if lines:
            body = related.with_lines(body, lines, document.newline)
        fields |= {"updated": datetime.now(UTC), "revision": record.revision + 1}
        try:
            data = document.edited(fields, body)
        except Unusable as reason:
            raise ToolError(f"{record.path} was left as it is: {reason}.") from None
        return self._stage(record.path, data)

    def _stage(self, path: str, data: bytes) -> Record:
        try:
            record = Record.of(path, Document.parse(data), 0)
        except Unusable as reason:
            raise ToolError(
                f"Nothing was saved, because the file would be unusable: {reason}."
            ) from None
        self.put(path, self._loaded.get(path), data)
        return record

    def _redacted(self, fields: Mapping[str, Value]) -> dict[str, Value]:
        def redacted(value: Value) -> Value:
            if isinstance(value, list):
                return [self._vault.redact(item) for item in value]
            return self._vault.redact(value) if isinstance(value, str) else value

        return {key: redacted(value) for key, value in fields.items()}
