"""The tools `task-read` and `task-write`."""

from typing import Annotated, Any, NamedTuple, get_args

from pydantic import Field

from crystal_host import Context, Result, ToolError, one_line, tool
from crystal_records import (
    ACTIVE,
    Record,
    Status,
    Value,
    Writer,
    history,
    iso_time,
    render,
    replies,
    strings,
    update_task,
)
from crystal_records.arguments import CLEAN, Id, Ids, Offset, Paths, Query, Tags, Text100, Text500
from crystal_records.model.record import skips_work
from crystal_records.model.where import Where
from crystal_records.tasks import archive_if_completed
from crystal_session.searching import search
from crystal_session.tool_parts import (
    Found,
    LongText,
    OneToFive,
    PageSize,
    Repo,
    RepoView,
    code_and_title,
    labelled_lines,
    paged,
    refuse_retired,
    reply,
    table,
)

MAX_RELATED = 50

_COLUMNS = ["id", "task_code", "title", "status", "priority", "phase", "updated_at"]

Title = Annotated[str, Field(min_length=3, max_length=100), CLEAN]
Comment = Annotated[str, Field(max_length=10_000), CLEAN]


# Reading: search, detail and list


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
    view = RepoView(call, owner, repo)
    where = view.current(
        kinds=["task"],
        statuses=_statuses(status) if status else None if query else ACTIVE,
        fields={"phase": phase} if phase else {},
        priority=priority,
    )
    if keys := list(filter(None, [id, code, *(ids or ()), *(codes or ())])):
        room = call.max_output_chars // len(keys) - 2
        details = [_detail(view, key, room, offset) for key in keys]
        text = "\n\n".join(detail.text for detail in details)
        data = {"tasks": [detail.data for detail in details]} if keys[1:] else details[0].data
        return reply(text, data, json, [task for detail in details for task in detail.records])
    if query:
        found = _search(view, where, query, limit or 10, offset)
    else:
        found = _list(view, where, limit or 5, offset)
    return reply(found.text + view.namesake_notice, found.data, json, found.records)


def _statuses(given: str) -> list[str] | None:
    names = given.lower().replace(",", " ").split()
    if not set(names) <= {"all", *get_args(Status)}:
        raise ToolError(f"status must be all, or a comma list of: {', '.join(get_args(Status))}.")
    return None if "all" in names else names


def _list(view: RepoView, where: Where, limit: int, offset: int) -> Found:
    tasks, total = view.vault.most_urgent(where, limit, offset), view.vault.count(where)
    head = f'### Results: {total} tasks in repo "{view.repo}"\n'
    lines = []
    for task, before in zip(tasks, [None, *tasks], strict=False):
        group = "" if before and before.status == task.status else f"\n**{task.status}**\n"
        lines.append(group + render.task_in_list(task))
    data = {"schema": "task-read/list", "tasks": table(_COLUMNS, list(map(_row, tasks)))}
    text = head + paged(view, "task-read", head, lines, offset, total)
    return Found(text.rstrip(), data | {"total": total}, tasks)


def _search(view: RepoView, where: Where, query: str, limit: int, offset: int) -> Found:
    hits, caveat = search(view, where, query, offset + limit)
    shown = hits[offset : offset + limit]
    head = f'### Results: {hits.total} tasks for "{one_line(query, 200)}" (showing {len(shown)})\n'
    head += f"{caveat}\n" if caveat else ""
    lines = [
        f"#{rank} {render.task_in_search(hit.record, hit.relevance)}"
        for rank, hit in enumerate(shown, offset + 1)
    ]
    rows = [[*_row(hit.record), round(hit.relevance, 2)] for hit in shown]
    data = {"schema": "task-read/search", "results": table([*_COLUMNS, "score"], rows)}
    text = head + paged(view, "task-read", head, lines, offset, hits.total)
    return Found(text.rstrip(), data | {"total": hits.total}, [hit.record for hit in shown])


def _detail(view: RepoView, key: str, room: int, offset: int) -> Found:
    task = view.get(key, "Task")
    if task.kind != "task":
        raise view.not_found(key, "Task")
    tasks = view.current(kinds=["task"]).but(namespace=task.namespace)
    children, dependants = (
        view.vault.most_urgent(tasks.but(fields={link: task.id}), MAX_RELATED)
        for link in ("parent_id", "depends_on")
    )
    labelled = {
        "Code": task.code,
        "ID": task.id,
        "Title": render.marked_title(task),
        "Status": render.task_status(task),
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
    text = replies.page(task, room, offset, f"{labelled_lines(labelled)}\n\n", "task-read")
    return Found(text, data, [task])


def _row(task: Record) -> list[Any]:
    updated = iso_time(task.updated)
    return [task.id, task.code, task.title, task.status, task.priority, task.text("phase"), updated]


# Writing: creating tasks, and moving them between statuses


class _Edit(NamedTuple):
    fields: dict[str, Value]
    description: str | None
    status: Status | None
    comment: str
    agent: str
    force: bool


@tool(name="task-write")
def task_write(
    call: Context,
    title: Title | None = None,
    description: LongText | None = None,
    phase: Annotated[str, Field(max_length=58), CLEAN] | None = None,
    status: Status | None = None,
    priority: OneToFive | None = None,
    comment: Comment | None = None,
    id: Id | None = None,
    code: Id | None = None,
    parent_id: Id | None = None,
    depends_on: Id | None = None,
    tags: Tags | None = None,
    commit_id: Text500 | None = None,
    changed_files: Paths | None = None,
    force: bool = False,
    agent: Text100 | None = None,
    owner: Text100 | None = None,
    repo: Repo | None = None,
    json: bool = False,
) -> Result:
    """Create a task (English), or update one by id or code. Priority 5 is highest. A status
    change needs a comment, and completed must follow in_progress."""
    view = RepoView(call, owner, repo)
    given: dict[str, Value] = {
        "title": title,
        "phase": phase,
        "priority": priority,
        "tags": tags,
        "commit": commit_id,
        "related_files": changed_files,
    }
    fields: dict[str, Value] = {key: value for key, value in given.items() if value is not None}
    redact = view.vault.redact
    description, comment = description and redact(description), redact(comment or "")
    edit = _Edit(fields, description, status, comment, redact(agent or call.client[:100]), force)
    with view.vault.writing() as writer:
        if code and title:
            writer.lock(f"code {code.lower()} in {view.namespace}")
        if parent_id or depends_on:
            # Two links that are each harmless can make a loop together.
            writer.lock(f"task links of {view.namespace}")
        for name, other in (("parent_id", parent_id), ("depends_on", depends_on)):
            if other:
                fields[name] = _load(view, writer, other).id
        # A code with a title and a description asks for a new task under that code.
        is_new = code and title and description and (phase or _is_free(view, code))
        if (key := id or code) and (id or not is_new):
            text, data = _update(view, writer, _load(view, writer, key), edit)
        else:
            text, data = _create(view, writer, code, edit)
    return reply(view.vault.saved(text), {"success": True, **data}, json)


def _is_free(view: RepoView, code: str) -> bool:
    # A generated code is taken in every repo. A code that a caller chose is taken only in its own.
    other = view.vault.get(code)
    return not view.with_code(code) and (other is None or bool(other.text("code")))


def _load(view: RepoView, writer: Writer, key: str) -> Record:
    task = writer.load(view.id_of(key, "Task"))
    if task is None or task.kind != "task" or not view.holds(task):
        raise view.not_found(key, "Task")
    return task


def _create(
    view: RepoView, writer: Writer, code: str | None, edit: _Edit
) -> tuple[str, dict[str, Any]]:
    if "title" not in edit.fields:
        raise ToolError("A new task needs a title. To update one, give its id or code.")
    if edit.status not in (None, "backlog", "pending"):
        raise ToolError("A new task's status must be backlog or pending. Create it, then move it.")
    if code and (view.vault.redact(code) != code or len(code.split()) > 1):
        raise ToolError("A code must be one word, and not a secret. Choose another, or give none.")
    if code and not _is_free(view, code):
        raise ToolError(f"The code {code} is taken. Give an id to update a task.")
    fields = {"priority": 3, **_with_phase_tag(edit.fields, [], "")}
    fields |= {"agent": edit.agent, "status": edit.status or "backlog"}
    fields |= {"code": code, "owner": view.owner}
    entry = edit.comment and history.entry(edit.agent, "", edit.comment)
    content = history.join(edit.description or "", entry)
    task = writer.create(view.namespace, "task", fields, content)
    facts = {"phase": task.text("phase"), "priority": task.priority, "status": task.status}
    listed = ", ".join(f"{name}: {value}" for name, value in facts.items() if value)
    named = f'[{task.code}] "{render.title(task)}"'
    text = f'Created {named} in "{view.repo}" ({listed}). ID: {task.id}'
    names = {"id": task.id, "task_code": task.code, "code": task.code, "title": task.title}
    return text, names | facts | {"repo": view.repo, "depends_on": task.text("depends_on") or None}


def _update(
    view: RepoView, writer: Writer, task: Record, edit: _Edit
) -> tuple[str, dict[str, Any]]:
    refuse_retired(task)
    new = edit.status if edit.status != task.status else None
    others = {"description": edit.description is not None, "status": new, "comment": edit.comment}
    changed = [*edit.fields, *(name for name, given in others.items() if given)]
    if not changed:
        already = f" It is already {task.status}." if edit.status else ""
        raise ToolError(f"nothing to update: pass at least one field to change.{already}")
    for link in ("parent_id", "depends_on"):
        _refuse_loop(view, task, link, str(edit.fields.get(link, "")))
    fields = _with_phase_tag(edit.fields, task.tags, task.text("phase"))
    move = f"{task.status} → {new}" if new else ""
    if new:
        if not edit.force:
            _check_move(task, new, edit.comment)
        fields["status"] = new
    content = None
    if edit.description is not None:
        content = history.join(edit.description, history.split(task.content)[1])
    old = task
    task = update_task(
        view.vault,
        writer,
        task,
        fields,
        content,
        agent=edit.agent,
        comment=edit.comment,
        force=edit.force,
    )
    repo = view.repo_of(task)
    named = f"{code_and_title(task)} {move}".rstrip()
    data = {"id": task.id, "repo": repo, "status": task.status, "updatedFields": changed}
    text = f'Updated {named} in "{repo}" — {", ".join(changed)}.'
    if archive := archive_if_completed(view.vault, writer, old, task, edit.agent):
        data["archive"] = archive.code
        # By this line, a remote caller's hook finds the record that it must give evidence to.
        text += f"\nArchive: {archive.code}" if view.vault.context.caller.remote else ""
    return text, data | {"updatedCount": 1}


def _check_move(task: Record, new: Status, comment: str) -> None:
    """What this tool asks beyond `update_task`. `update_memory` has no comment and no `force`."""
    if not comment:
        raise ToolError("comment is required when changing task status.")
    if skips_work(task.status, new):
        raise ToolError(
            f"Cannot transition from '{task.status}' directly to 'completed'. "
            "Must go through 'in_progress' first."
        )


def _refuse_loop(view: RepoView, task: Record, link: str, target: str) -> None:
    seen = set()
    while target and target not in seen:
        if target == task.id:
            raise ToolError(f"{link} would lead back to {task.code} itself. Choose another task.")
        seen.add(target)
        following = view.vault.get(target)
        target = following.text(link) if following else ""


def _with_phase_tag(fields: dict[str, Value], tags: list[str], old_phase: str) -> dict[str, Value]:
    if "phase" not in fields and "tags" not in fields:
        return dict(fields)
    phase = fields.get("phase", old_phase)
    kept = [tag for tag in strings(fields.get("tags", tags)) if tag != f"phase:{old_phase}"]
    return fields | {"tags": list(dict.fromkeys(kept + ([f"phase:{phase}"] if phase else [])))}
