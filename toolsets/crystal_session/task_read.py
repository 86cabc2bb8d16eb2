"""The `task-read` tool: search, detail and list."""

from dataclasses import replace
from typing import Any, get_args

from crystal_host import Context, Result, ToolError, one_line, tool
from crystal_records import ACTIVE, Record, Status, Where, history, iso_time, replies
from crystal_records.arguments import Id, Ids, Offset, Query, Text100
from crystal_session.recall import labelled_lines, search
from crystal_session.scope import OneToFive, PageSize, Repo, Scope, paged, reply, table, title_of

MAX_RELATED = 50

_COLUMNS = ["id", "task_code", "title", "status", "priority", "phase", "updated_at"]


@tool(name="task-read")
def task_read(
    call: Context,
    query: Query | None = None,
    id: Id | None = None,
    code: Id | None = None,
    ids: Ids | None = None,
    codes: Ids | None = None,
    status: Text100 | None = None,
    phase: Text100 | None = None,
    priority: OneToFive | None = None,
    limit: PageSize | None = None,
    offset: Offset = 0,
    owner: Text100 | None = None,
    repo: Repo | None = None,
    json: bool = False,
) -> Result:
    """List active tasks, search all by query, or read one with its history by id or code.
    `status`: all, or a comma list."""
    scope = Scope(call, owner, repo)
    where = scope.where(
        kinds=["task"],
        statuses=_statuses(status) if status else None if query else ACTIVE,
        fields={"phase": phase} if phase else {},
        priority=priority,
    )
    if keys := list(filter(None, [id, code, *(ids or ()), *(codes or ())])):
        room = call.max_output_chars // len(keys) - 2
        details = [_detail(scope, key, room, offset) for key in keys]
        text = "\n\n".join(page for page, _ in details)
        data = {"tasks": [fields for _, fields in details]} if keys[1:] else details[0][1]
    elif query:
        text, data = _search(scope, where, query, limit or 10, offset)
    else:
        text, data = _list(scope, where, limit or 5, offset)
    return reply(text, data, json)


def shown_status(task: Record) -> str:
    """A status in someone's own words is shown in them."""
    return one_line(task.text("status"), 100) or task.status


def _statuses(given: str) -> list[str] | None:
    names = given.lower().replace(",", " ").split()
    if not set(names) <= {"all", *get_args(Status)}:
        raise ToolError(f"status must be all, or a comma list of: {', '.join(get_args(Status))}.")
    return None if "all" in names else names


def _list(scope: Scope, where: Where, limit: int, offset: int) -> tuple[str, dict[str, Any]]:
    tasks, total = scope.vault.most_urgent(where, limit, offset), scope.vault.count(where)
    head = f'### Results: {total} tasks in repo "{scope.repo}"'
    lines = []
    for task, before in zip(tasks, [None, *tasks], strict=False):
        group = "" if before and before.status == task.status else f"\n**{task.status}**\n"
        phase = f" [{one_line(task.text('phase'), 100)}]" if task.text("phase") else ""
        lines.append(
            f"{group}- {task.code} [P{task.priority}]{phase} {title_of(task)} (id: {task.id})"
        )
    data = {"schema": "task-read/list", "tasks": table(_COLUMNS, list(map(_row, tasks)))}
    return _fitted(scope, head, lines, offset, total), data | {"total": total}


def _search(
    scope: Scope, where: Where, query: str, limit: int, offset: int
) -> tuple[str, dict[str, Any]]:
    hits, caveat = search(scope, where, query, offset + limit)
    shown = hits[offset : offset + limit]
    head = f'### Results: {len(hits)} tasks for "{one_line(query, 200)}" (showing {len(shown)})'
    head += f"\n{caveat}" if caveat else ""
    lines = [
        f"#{rank} {hit.record.code} [{hit.relevance:.2f}] {title_of(hit.record)} "
        f"({shown_status(hit.record)}, id: {hit.record.id})"
        for rank, hit in enumerate(shown, offset + 1)
    ]
    rows = [[*_row(hit.record), round(hit.relevance, 2)] for hit in shown]
    data = {"schema": "task-read/search", "results": table([*_COLUMNS, "score"], rows)}
    return _fitted(scope, head, lines, offset, len(hits)), data | {"total": len(hits)}


def _detail(scope: Scope, key: str, room: int, offset: int) -> tuple[str, dict[str, Any]]:
    task = scope.get(key, "Task")
    if task.kind != "task":
        raise scope.not_found(key, "Task")
    tasks = replace(scope.where(kinds=["task"]), namespace=task.namespace)
    children, dependants = (
        scope.vault.most_urgent(replace(tasks, fields={link: task.id}), MAX_RELATED)
        for link in ("parent_id", "depends_on")
    )
    labelled = {
        "Code": task.code,
        "ID": task.id,
        "Title": title_of(task),
        "Status": shown_status(task),
        "Priority": task.priority,
        "Phase": task.text("phase"),
        "Tags": ", ".join(task.tags),
        "Next action": task.text("next_action"),
        "Files and commits": ", ".join(task.references),
        "Parent": task.text("parent_id"),
        "Depends on": task.text("depends_on"),
        "Children": ", ".join(f"{child.code} ({child.status})" for child in children),
        "Depended By": ", ".join(f"{other.code} ({other.status})" for other in dependants),
    }
    data = dict(zip(_COLUMNS, _row(task), strict=True)) | {
        "description": history.split(task.content)[0],
        "comments": history.comments(task.content),
        "children": [child.code for child in children],
        "depended_by": [other.code for other in dependants],
    }
    return replies.page(task, room, offset, f"{labelled_lines(labelled)}\n\n", "task-read"), data


def _fitted(scope: Scope, head: str, lines: list[str], offset: int, total: int) -> str:
    head += "\n"
    return (head + paged(scope, "task-read", head, lines, offset, total)).rstrip()


def _row(task: Record) -> list[Any]:
    updated = iso_time(task.updated)
    return [task.id, task.code, task.title, task.status, task.priority, task.text("phase"), updated]
