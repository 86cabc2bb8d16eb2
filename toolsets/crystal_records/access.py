"""What one call may see of a vault, and what must be taken out of the text that it brings."""

import re
from collections.abc import Mapping

from crystal_host import Context, ToolError, redact
from crystal_records.backend import Backend, Index, Links
from crystal_records.markdown.document import Document
from crystal_records.markdown.frontmatter import Unusable, Value
from crystal_records.markdown.links import link_targets
from crystal_records.markdown.splices import with_new_lines_changed
from crystal_records.model.files import understand
from crystal_records.model.names import link_key
from crystal_records.model.reach import Reach
from crystal_records.model.record import TASK_ARCHIVE_TYPE, Record, kind_of_folder, with_marks
from crystal_records.model.where import Where
from crystal_records.projects.lookup import Projects
from crystal_records.settings import Settings

_NO_NAMESPACE = ""
_DECLARED_NAMESPACE = re.compile(r"""^namespace:[ \t"']*(.*?)[\s"']*$""", re.MULTILINE)


def records_linking_to(backend: Backend, path: str) -> list[Record]:
    return backend.ask(lambda index: [*filter(None, map(index.at, index.links(path).backlinks))])


class Access:
    """Both reading and writing go through this, so a rule here holds for every tool.

    What lies beyond the caller's `reach` is not refused, but treated as if it were not there.
    """

    def __init__(self, context: Context, backend: Backend, projects: Projects) -> None:
        self.backend, self.caller, self.projects = backend, context.caller, projects
        self.settings: Settings = context.settings
        self.reaches_private = context.caller.remote is None or context.caller.remote.private
        self.reach = Reach.of(context.caller.remote)
        self.has_redacted = False
        self._kinds_off = () if self.settings.features.receipts else ("receipt",)

    def redact(self, text: str) -> str:
        return self.redact_new("", text)

    def redact_new(self, old: str, new: str) -> str:
        """What `old` already holds is a person's, and stays as it is."""
        if not self.settings.redact_secrets:
            return new
        clean = with_new_lines_changed(old, new, redact) if old else redact(new)
        self.has_redacted |= clean != new
        return clean

    def redact_fields(
        self, fields: Mapping[str, Value], kept: Record | None = None
    ) -> dict[str, Value]:
        """`kept` is the record that these fields change."""
        clean = dict(fields)
        for key, value in fields.items():
            old = "\n".join(kept.items(key)) if kept else ""
            if isinstance(value, list):
                clean[key] = [self.redact_new(old, item) for item in value]
            elif isinstance(value, str):
                clean[key] = self.redact_new(old, value)
        return clean

    def allowed(self, where: Where) -> Where:
        """The filter, narrowed to what this call may see."""
        names = [name for given in where.namespaces for name in self.meant_by(given)]
        first, *others = dict.fromkeys(names or [_NO_NAMESPACE])
        if not self.reaches_private:
            where = where.but(private=False, copies_of_private=False)
        not_kinds = (*where.not_kinds, *self._kinds_off)
        return where.but(namespace=first, also_in=others, not_kinds=not_kinds)

    def meant_by(self, namespace: str) -> list[str]:
        """The namespaces that a read of this one looks in."""
        earlier = filter(self.reach.covers, self.projects.also_in(namespace))
        return [*self.reach.meant_by(namespace), *earlier]

    def check_writable(self, namespace: str) -> None:
        if not self.reach.covers(namespace):
            raise ToolError(self.reach.refusal(namespace))

    def namespaces(self) -> list[str]:
        return list(filter(self.reach.covers, self.backend.ask(lambda index: index.namespaces())))

    def shows(self, record: Record) -> bool:
        if record.kind in self._kinds_off or not self.reach.covers(record.namespace):
            return False
        if self.reaches_private:
            return True
        # A completed task's archive is a copy of the task, and as private as the task is.
        is_copy = record.type == TASK_ARCHIVE_TYPE and self.backend.exists(record.path)
        return not (record.private or (is_copy and self.hides(record.path)))

    def hides(self, path: str) -> bool:
        """Whether even this path must be kept from the call, since a path holds a title."""

        def may_be_private(index: Index) -> bool:
            if self._is_in_reach(index, path):
                return index.may_be_private(path)
            # This is the index's answer for a path that has no file.
            return kind_of_folder(path) is not None

        return not self.reaches_private and self.backend.ask(may_be_private)

    def read(self, key: str) -> tuple[Record, bytes] | None:
        """The record with this id or short code, and its bytes, as its file now is."""

        def located(index: Index) -> dict[str, list[Record]]:
            paths = (path for path in index.locate(key) if self._is_in_reach(index, path))
            return {path: index.copies(path) for path in paths}

        for path, copies in self.backend.ask(located).items():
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
                return self._without_private_tasks(record), stored[0]
        return None

    def _without_private_tasks(self, record: Record) -> Record:
        """A task that is gone reads the same, or the difference would give a private one away."""
        if self.reaches_private:
            return record

        def is_hidden(key: str) -> bool:
            paths = self.backend.ask(lambda index: index.locate(key))
            return not self._nameable(list(paths))

        links = filter(record.text, ("parent_id", "depends_on"))
        hidden = {link: "(not shown)" for link in links if is_hidden(record.text(link))}
        return record.but(fields={**record.fields, **hidden}) if hidden else record

    def resolve(self, target: str, source: str) -> str | None:
        def resolved(index: Index) -> str | None:
            path = index.resolve(target, source)
            return path if path and self._is_in_reach(index, path) else None

        return self.backend.ask(resolved)

    def links(self, path: str) -> Links:
        links = self.backend.ask(lambda index: index.links(path))
        unresolved = links.unresolved
        if self._nameable(links.outgoing) != links.outgoing and (stored := self.backend.read(path)):
            # A link that leads out of reach, or guesses a private title, must look like a dead one.
            unresolved = [
                target
                for target in understand(path, *stored).links
                if target in links.unresolved or self._seems_dead(target, path)
            ]
        return Links(
            self._nameable(links.outgoing),
            [target for target in unresolved if not self.hides(f"{target}.md")],
            self._nameable(links.backlinks),
        )

    def _seems_dead(self, target: str, source: str) -> bool:
        path = self.resolve(target, source)
        return not path or (self.hides(path) and not link_key(path).endswith(link_key(target)))

    def archives(self, task: Record) -> list[Record]:
        linked = records_linking_to(self.backend, task.path)
        archives = [r for r in linked if r.is_task_archive and r.namespace == task.namespace]
        # The archive of another task may only mention this one.
        return [archive for archive in archives if self._first_link(archive) == task.path]

    def _first_link(self, record: Record) -> str | None:
        targets = link_targets(record.content.partition("\n")[0])
        return self.resolve(targets[0], record.path) if targets else None

    def issues(self) -> list[tuple[str, str]]:
        found = []
        for issue in self.backend.ask(lambda index: index.issues()):
            if kind_of_folder(issue.path) in self._kinds_off or self._hides_unusable(issue.path):
                continue
            if issue.same_id_as and not self._nameable([issue.same_id_as]):
                continue
            names_other = issue.same_id_as and self.reaches_private
            also = f" (also at {issue.same_id_as})" if names_other else ""
            found.append((issue.path, issue.reason + also))
        return found

    def _nameable(self, paths: list[str]) -> list[str]:
        in_reach = self.backend.ask(lambda index: [p for p in paths if self._is_in_reach(index, p)])
        return [path for path in in_reach if not self.hides(path)]

    def _is_in_reach(self, index: Index, path: str) -> bool:
        if self.reach.token is None:
            return True
        record = index.at(path)
        return self.reach.covers(record.namespace) if record else self.reach.covers_file(path)

    def _hides_unusable(self, path: str) -> bool:
        """An unusable file's frontmatter cannot be trusted, so "private" anywhere in it counts."""
        if self.reach.token is None:
            return False
        try:
            stored = self.backend.read(path)
        except (OSError, Unusable):
            stored = None
        if stored is None:
            return not (self.reaches_private and self.reach.covers_file(path))
        # Without zero bytes, UTF-16 reads as ASCII.
        text = stored[0].replace(b"\0", b"").decode(errors="replace")
        declared = _DECLARED_NAMESPACE.search(text)
        if not self.reach.covers_file(path, declared[1] if declared else None):
            return True
        return not self.reaches_private and "private" in text.lower()
