"""Moving records to another namespace, with the links that lead to them and from them."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from crystal_host import ToolError
from crystal_records.backend import TRASH, Backend, Change, Progress
from crystal_records.markdown.document import Document
from crystal_records.markdown.frontmatter import Unusable
from crystal_records.markdown.links import retargeted
from crystal_records.model.files import is_index_note
from crystal_records.model.names import first_free, folder_of, link_key
from crystal_records.model.record import USER_NAMESPACE, Record
from crystal_records.model.where import Where
from crystal_records.writing.succession import backlinks, reachable, trashed
from crystal_records.writing.writer import HasAccess, Writer, operation

BATCH = 100


def records_in(backend: Backend, namespace: str, kind: str | None = None) -> list[Record]:
    """All of them, even those of a kind that is switched off."""
    where = Where(namespace, kinds=[kind] if kind else None, private=True)
    return backend.ask(lambda index: index.listed(where, "newest", sys.maxsize, 0))


def refuse_clashes(backend: Backend, records: Sequence[Record], namespace: str) -> None:
    """Refuse a move after which a chosen code, or an id, would name the wrong record."""
    copies = {issue.same_id_as: issue.path for issue in backend.ask(lambda index: index.issues())}
    chosen = [record for record in records if record.text("code")]
    tasks = records_in(backend, namespace, "task") if chosen else []
    holders = {task.code.upper(): task for task in tasks}
    for record in chosen:
        holder = holders.setdefault(record.code.upper(), record)
        if holder.id != record.id:
            raise ToolError(
                f"Two tasks in {namespace} would have the code {record.code}: {holder.path} and "
                f"{record.path}. Change `code` in one of these files, then move again."
            )
    for record in records:
        if record.path in copies:
            raise ToolError(
                f"{copies[record.path]} has the same id as {record.path}. "
                "Delete one of them, then move again."
            )


def stage_move(writer: Writer, named: Sequence[Record], namespace: str) -> int:
    """Move records with their archives, in an operation that is `alone`. Returns how many."""
    named = list({record.id: record for record in named if record.namespace != namespace}.values())
    if left := linked_tasks(writer.backend, named):
        raise ToolError(
            "Nothing was moved: these tasks are tied to the ones named, as parent, child or "
            f"dependency. Name them too: {' '.join(task.id for task in left)}"
        )
    archives = [archive for record in named for archive in writer.access.archives(record)]
    records = list({record.id: record for record in [*named, *archives]}.values())
    refuse_clashes(writer.backend, records, namespace)
    Move(writer, namespace).stage([record.path for record in records])
    return len(records)


def move_in_batches(
    vault: HasAccess,
    records: Sequence[Record],
    forgotten: Sequence[str],
    namespace: str,
    progress: Progress | None = None,
) -> None:
    """Agents can save between two batches. `forgotten` holds paths in the trash."""
    backend = vault.access.backend
    refuse_clashes(backend, records, namespace)
    for start in range(0, len(records), BATCH):
        batch = records[start : start + BATCH]
        with operation(vault, reads=True, alone=True) as writer:
            refuse_clashes(backend, batch, namespace)
            Move(writer, namespace).stage([record.path for record in batch])
        if progress:
            progress(start + len(batch), len(records))
    with operation(vault, reads=True, alone=True) as writer:
        Move(writer, namespace).stage(forgotten)


def linked_tasks(backend: Backend, records: Sequence[Record]) -> list[Record]:
    """The other tasks that parents and dependencies tie to these. Such ties need one namespace."""
    namespaces = {record.namespace for record in records if record.kind == "task"}
    tasks = {task.id: task for name in namespaces for task in records_in(backend, name, "task")}
    ties: dict[str, set[str]] = {task_id: set() for task_id in tasks}
    for task in tasks.values():
        for other in ties.keys() & {task.text("parent_id"), task.text("depends_on")}:
            ties[task.id].add(other)
            ties[other].add(task.id)
    named = [record.id for record in records if record.id in tasks]
    return [tasks[task_id] for task_id in reachable(named, ties)]


class Move:
    """Stages the move of some files, live or in the trash, as one operation."""

    def __init__(self, writer: Writer, namespace: str) -> None:
        self._changes, self._backend, self._namespace = writer.changes, writer.backend, namespace
        self._taken: set[str] = set()
        self._new_homes: dict[str, str] = {}
        """By the link key of the old path. A file in the trash counts as where it belongs."""

    def stage(self, paths: Sequence[str]) -> None:
        """Move these files. One that has gone meanwhile is passed over."""
        in_trash = {item.path: item.record.path for item in trashed(self._backend)}
        targets: dict[str, str] = {}
        for path in filter(self._backend.exists, paths):
            home = in_trash.get(path, path)
            new_home = self._free_home(path, home)
            targets[path] = TRASH + new_home if path in in_trash else new_home
            # Links to a path that both a live and a forgotten record had mean the live one.
            if path not in in_trash or not self._backend.exists(home):
                self._new_homes[link_key(home)] = new_home
        linking = backlinks(self._backend, *(in_trash.get(path, path) for path in targets))
        for path in dict.fromkeys([*targets, *sorted(linking), *in_trash]):
            try:
                self._rewrite(path, in_trash.get(path, path), targets.get(path))
            except Unusable as reason:
                raise ToolError(f"{path} cannot be changed: {reason}. Mend the file.") from None

    def _free_home(self, path: str, home: str) -> str:
        def is_free(candidate: str) -> bool:
            return candidate == home or not any(
                place != path and (place in self._taken or self._backend.exists(place))
                for place in (candidate, TRASH + candidate)
            )

        new_home = first_free(f"{folder_of(self._namespace)}/{home.partition('/')[2]}", is_free)
        self._taken.add(new_home)
        return new_home

    def _rewrite(self, path: str, home: str, target: str | None) -> None:
        if (stored := self._backend.read(path)) is None or is_index_note(path, stored[0]):
            return
        before = stored[0]
        after = retargeted(before, lambda link: self._new_target(link, home, bool(target)))
        if target:
            after = Document.parse(after).edited({"namespace": self._namespace})
        if after == before:
            return
        # A person's own note has no revision to raise.
        with suppress(Unusable):
            document = Document.parse(after)
            after = document.edited({"revision": Record.of(home, document, 0).revision + 1})
        # A move keeps the date. On Windows, a file of the same size and time looks unchanged.
        change = Change(path, before, after, modified_ns=stored[1] + 1000 if target else None)
        if target and target != path:
            self._changes[target] = Change(target, None, after, moved_from=path)
            change = change._replace(after=None)
        self._changes[path] = change

    def _new_target(self, link: str, source: str, source_moves: bool) -> str | None:
        found = self._backend.ask(lambda index: index.resolve(link, source))
        old = found or f"{link}.md"
        new = self._new_homes.get(link_key(old))
        linked = self._backend.ask(lambda index: index.at(old))
        if linked and link_key(linked.title) == link_key(link):
            # A title leads there only from the same namespace, or to a user-wide record.
            is_parted = bool(new) != source_moves
            namespace = self._namespace if new else linked.namespace
            return (new or old) if is_parted and namespace != USER_NAMESPACE else None
        if "/" not in link:
            # A link by name or alias still leads there, unless that name had to be numbered.
            old_name = link_key(old).rpartition("/")[2]
            is_renamed = new and link_key(new).rpartition("/")[2] != old_name
            return new if is_renamed and link_key(link) == old_name else None
        if new:
            return new if new != old else None
        return found if source_moves and link.startswith(("./", "../")) else None
