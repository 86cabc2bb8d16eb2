"""What one call may see of a vault, and what must be taken out of the text that it brings."""

from dataclasses import replace

from crystal_host import Context, ToolError, redact
from crystal_records.backend import Backend, Links
from crystal_records.markdown.document import Document
from crystal_records.markdown.yaml_text import Unusable
from crystal_records.model.copies import with_marks
from crystal_records.model.record import Record, kind_of_folder
from crystal_records.model.where import Where
from crystal_records.settings import Settings


class Access:
    """Both reading and writing go through this, so a rule here holds for every tool."""

    def __init__(self, context: Context, backend: Backend) -> None:
        self.backend = backend
        self.settings: Settings = context.settings
        self.reaches_private = context.caller.remote is None or context.caller.remote.private
        self.has_redacted = False
        self._kinds_off = () if self.settings.features.receipts else ("receipt",)

    def redact(self, text: str) -> str:
        clean = redact(text) if self.settings.redact_secrets else text
        self.has_redacted |= clean != text
        return clean

    def allowed(self, where: Where) -> Where:
        """The filter, narrowed to what this call may see."""
        if not self.reaches_private:
            where = replace(where, private=False, copies_of_private=False)
        return replace(where, not_kinds=(*where.not_kinds, *self._kinds_off))

    def shows(self, record: Record) -> bool:
        if record.kind in self._kinds_off:
            return False
        if self.reaches_private:
            return True
        # A completed task's archive is a copy of the task, and as private as the task is.
        is_copy = record.type == "task_archive" and self.backend.exists(record.path)
        return not (record.private or (is_copy and self.hides(record.path)))

    def hides(self, path: str) -> bool:
        """Whether even this path must be kept from the call, since a path holds a title."""
        return not self.reaches_private and self.backend.ask(lambda i: i.may_be_private(path))

    def read(self, key: str) -> tuple[Record, bytes] | None:
        """The record with this id or short code, and its bytes, as its file now is."""
        found = self.backend.ask(lambda i: {path: i.copies(path) for path in i.locate(key)})
        for path, copies in found.items():
            try:
                if (stored := self.backend.read(path)) is None:
                    continue
                record = Record.of(path, Document.parse(stored[0]), stored[1])
            except Unusable as reason:
                if self._hides_unusable(path):
                    continue
                raise ToolError(f"{path} cannot be used: {reason}. Mend the file.") from None
            if copies:
                private = any(copy.private for copy in copies)
                record = with_marks(record, private, not all(copy.pending for copy in copies))
            if key.lower() in (record.id.lower(), record.code.lower()) and self.shows(record):
                return record, stored[0]
        return None

    def links(self, path: str) -> Links:
        links = self.backend.ask(lambda index: index.links(path))
        return Links(
            [other for other in links.outgoing if not self.hides(other)],
            [target for target in links.unresolved if not self.hides(f"{target}.md")],
            [other for other in links.backlinks if not self.hides(other)],
        )

    def archives(self, task: Record) -> list[Record]:
        linked = self.backend.ask(lambda i: list(map(i.at, i.links(task.path).backlinks)))
        return [
            record
            for record in filter(None, linked)
            if (record.type, record.namespace) == ("task_archive", task.namespace)
            and record.content.startswith("Task [[")
        ]

    def issues(self) -> list[tuple[str, str]]:
        found = []
        for issue in self.backend.ask(lambda index: index.issues()):
            if kind_of_folder(issue.path) in self._kinds_off or self._hides_unusable(issue.path):
                continue
            if issue.same_id_as and self.hides(issue.same_id_as):
                continue
            names_other = issue.same_id_as and self.reaches_private
            also = f" (also at {issue.same_id_as})" if names_other else ""
            found.append((issue.path, issue.reason + also))
        return found

    def _hides_unusable(self, path: str) -> bool:
        """An unusable file's frontmatter cannot be trusted, so "private" anywhere in it counts."""
        if self.reaches_private:
            return False
        try:
            stored = self.backend.read(path)
        except (OSError, Unusable):
            return True
        # Without zero bytes, UTF-16 reads as ASCII.
        return stored is None or b"private" in stored[0].replace(b"\0", b"").lower()
