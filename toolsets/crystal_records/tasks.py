"""Changing a task. Every tool that can change a task's status does it through here."""

from collections.abc import Mapping
from datetime import UTC, datetime

from crystal_host import ToolError
from crystal_records import history
from crystal_records.markdown.frontmatter import Value
from crystal_records.model.record import ACTIVE, Record, stamps, task_status
from crystal_records.model.where import ARCHIVED, current
from crystal_records.vault import Vault
from crystal_records.writing.writer import Writer

MAX_CHILDREN_NAMED = 10


def update_task(
    vault: Vault,
    writer: Writer,
    task: Record,
    fields: Mapping[str, Value],
    content: str | None,
    *,
    agent: str,
    comment: str = "",
    force: bool = False,
) -> Record:
    """Like `Writer.update`, but a move to another status is checked, stamped and put in history."""
    fields, move = dict(fields), ""
    new = task_status(str(fields["status"] or "")) if "status" in fields else None
    if new and new != task.status:
        if new == "completed" and not force:
            _refuse_open_children(vault, task)
        if task.status == "completed":
            _put_archives_away(vault, writer, task)
        times = stamps(new, datetime.now(UTC))
        fields |= {key: time for key, time in times.items() if time or key in task.fields}
        move = f"{task.status} → {new}"
    if move or comment:
        # Redacted apart, so that a secret's pattern cannot run on from one part into the next.
        entry = history.entry(vault.redact(agent), move, vault.redact(comment))
        content = _with_entry(task, task.content if content is None else content, entry)
    return writer.update(task, fields, content)


def archive_if_completed(
    vault: Vault, writer: Writer, old: Record, task: Record, agent: str
) -> Record | None:
    """The memory that is saved of a task which an update has just completed."""
    if task.status != "completed" or old.status == "completed":
        return None
    files = task.items("related_files")
    fields: dict[str, Value] = {
        "agent": agent,
        "title": f"Completed Task: {task.title}",
        "tags": ["task-archive"],
        "memory_type": "task_archive",
        "importance": min(5, task.priority + 1),
        "owner": task.text("owner"),
        "visibility": "private" if task.private else None,
        "related_files": files,
    }
    fields |= vault.grounds(
        task.namespace, f"{task.title}\n{history.split(task.content)[0]}", files
    )
    content = f"Task [[{task.path[:-3]}]]\n\n{task.content}"
    return writer.create(task.namespace, "note", fields, content)


def _refuse_open_children(vault: Vault, task: Record) -> None:
    children = current(
        task.namespace,
        private=True,
        kinds=["task"],
        statuses=ACTIVE,
        fields={"parent_id": task.id},
    )
    if unfinished := vault.most_urgent(children, MAX_CHILDREN_NAMED):
        codes = ", ".join("a private task" if child.private else child.code for child in unfinished)
        raise ToolError(f"Cannot complete {task.code} before its children: {codes}.")


def _put_archives_away(vault: Vault, writer: Writer, task: Record) -> None:
    """A reopened task must not go on being briefed as completed."""
    for archive in map(writer.load, vault.archives(task)):
        if archive and archive.status != ARCHIVED:
            writer.update(archive, {"status": ARCHIVED})


def _with_entry(task: Record, content: str, entry: str) -> str:
    description, given = history.split(content)
    stored = history.split(task.content)[1]
    # New text that has no history, or an earlier state of it, does not erase the later entries.
    if stored != given and stored.startswith(given):
        content = history.join(description, stored)
    return history.appended(content, entry)
