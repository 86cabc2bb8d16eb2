"""The `recall` tool: search, detail and recap, followed by what captured sessions add."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from crystal_host import Context, Result, ToolError, one_line
from crystal_records import Hit, Record, iso_time, render, replies
from crystal_records.arguments import Id, Ids, Offset, Query, Tags, Text100, Text500
from crystal_records.model.record import (
    CREATED_BY,
    NOTE_TYPE,
    SESSION_TYPE,
    TASK_ARCHIVE_TYPE,
    UPDATED_BY,
)
from crystal_records.model.where import Where
from crystal_records.note_scopes import SAME_AS_MEMORY
from crystal_records.search.scoring import MAX_HITS, Hits
from crystal_session import searching
from crystal_session.searching import PASSAGE_CHARS, CurrentWork
from crystal_session.tool_parts import (
    Found,
    PageSize,
    Repo,
    RepoView,
    labelled_lines,
    paged,
    reply,
    table,
)

if TYPE_CHECKING:
    from crystal_session.from_sessions import FromSessions

MAX_RECAP = 50
MAX_CITING = 100
# An answer with passages of sessions has this size, unless the memories leave them too little.
ANSWER_CHARS, MIN_SESSIONS_CHARS = 6000, 2500
OPENING_CHARS = 280
NO_CLOSE_MATCH = "No close match. These are only loosely related, and may not help."

_CODE = r"(?i)[A-Z]{3}-\w{10}(#\w*)?"
_COLUMNS = ["id", "code", "title", "type", "importance", "date"]


def recall(
    call: Context,
    query: Query | None = None,
    id: Id | None = None,
    code: Id | None = None,
    ids: Ids | None = None,
    codes: Ids | None = None,
    current_tags: Tags | None = None,
    current_file_path: Text500 | None = None,
    include_archived: bool = False,
    limit: PageSize = 5,
    offset: Offset = 0,
    owner: Text100 | None = None,
    repo: Repo | None = None,
    json: bool = False,
    all_repos: bool = False,
) -> Result:
    """Ask memory a question in your own words (English); it covers this repo, user-wide
    memories, notes and sessions. With id or code: the full record. With only current_file_path:
    that file's memories. With none: the latest."""
    # Slow to import, and every hook loads this module.
    from crystal_session import from_sessions

    view = RepoView(call, owner, repo)
    if query and re.fullmatch(_CODE, query.strip()) and from_sessions.named(view, query.strip()):
        code = code or query.strip()
    if code == "lessons":
        evidence = from_sessions.evidence(view)
        return reply(evidence, {"evidence": evidence}, json, [])
    if keys := list(filter(None, [id, code, *(ids or ()), *(codes or ())])):
        found = _detail(view, keys, call.max_output_chars, offset)
        return reply(found.text, found.data, json, found.records)
    where = searching.widened(view, view.current(archived=include_archived), all_repos)
    current_work = CurrentWork(current_tags or (), searching.in_workspace(call, current_file_path))
    if query:
        notes = [note for note in searching.notes(view) if SAME_AS_MEMORY not in note.fields]
        hits, caveat = searching.search(view, where, query, offset + limit, notes)
        hits = Hits(searching.rerank(view, hits, current_work, offset + limit), hits.total)
        found = _results(view, query, hits, caveat, limit, offset)
    elif current_work.file:
        hits = Hits(_citing(view, where, current_work, offset + limit))
        found = _results(view, current_work.file, hits, None, limit, offset)
    else:
        found = _recap(view, where, min(limit, MAX_RECAP), offset)
    notice = "" if all_repos else view.namesake_notice
    if all_repos and not found.data["total"]:
        notice = "\n\nThe other repos were searched too."
        if view.vault.access.reach.repos:
            notice += " This token reaches only its own."
    found = found._replace(text=found.text + notice)
    if query and not offset:
        add = partial(from_sessions.answering, view, query, all_repos)
        found = _with_sessions(found, view, query, add)
    elif current_work.file and not offset:
        add = partial(from_sessions.changing, view, current_work.file)
        found = _with_sessions(found, view, current_work.file, add)
    return reply(found.text, found.data, json, found.records)


def _citing(view: RepoView, where: Where, current_work: CurrentWork, needed: int) -> list[Hit]:
    path, checkout = current_work.file or "", view.vault.checkout
    citing: dict[str, Hit] = {}
    for name in [path, *(checkout.former_paths(path) if checkout else ())]:
        hits = view.vault.rank(where, f"`{name}`", MAX_CITING)
        for hit in (hit for hit in hits if CurrentWork(file=name).is_cited_by(hit.record)):
            citing.setdefault(hit.record.id, hit.but(weak=False))
    return searching.rerank(view, list(citing.values()), current_work, needed)


def _described(view: RepoView, record: Record) -> dict[str, Any]:
    return {
        "id": record.id,
        "code": record.code,
        "type": record.type,
        "title": record.title,
        "importance": record.importance,
        "status": record.text("status") or "active",
        "tags": record.tags,
        "content": record.content,
        "scope": {"owner": record.text("owner") or None, "repo": view.repo_of(record)},
        "created_at": iso_time(record.created),
        "updated_at": iso_time(record.updated),
        **render.marks_as_data(record),
    }


def _results(
    view: RepoView, query: str, hits: Hits, caveat: str | None, limit: int, offset: int
) -> Found:
    shown, asked = searching.page(view, hits, offset, limit), one_line(query, 200)
    passages = [one_line(hit.passage, PASSAGE_CHARS) for hit in shown]
    rows = [[*_row(hit.record), passage] for hit, passage in zip(shown, passages, strict=True)]
    data = table([*_COLUMNS, "passage"], rows) | _paging(len(shown), hits.total, limit, offset)
    # Some clients show the model only the data, so it must hold the marks too.
    data |= render.marks_by_id(hit.record for hit in shown)
    if not hits and not view.vault.backend.embedder:
        caveat = "Matched by words only, so other wording may find more."
    ending = _ending(render.stale_advice(hit.record for hit in shown), caveat)
    if not hits:
        return Found(f'No memories found for "{asked}" in repo "{view.repo}".{ending}', data, [])
    count = f"{hits.total} or more" if hits.total == MAX_HITS else hits.total
    head = f'### Results: {count} memories for "{asked}" (showing {len(shown)})\n'
    if all(hit.weak for hit in hits):
        head, data["no_close_match"] = f"{NO_CLOSE_MATCH}\n{head}", True
    lines = (
        f"#{rank} {_line(view, hit.record)}\n   {passage}"
        for rank, (hit, passage) in enumerate(zip(shown, passages, strict=True), offset + 1)
    )
    text = head + paged(view, "recall", head + ending, lines, offset, hits.total) + ending
    return Found(text, data, [hit.record for hit in shown])


def _recap(view: RepoView, where: Where, limit: int, offset: int) -> Found:
    where = where.but(not_types=[*where.not_types, TASK_ARCHIVE_TYPE])
    counts = view.vault.count_by_type(where)
    records = view.vault.checked(view.vault.newest(where, limit, offset))
    total = sum(counts.values())
    data = {"stats": {"byType": counts}, "top": table(_COLUMNS, list(map(_row, records)))}
    data |= _paging(len(records), total, limit, offset) | render.marks_by_id(records)
    if not total:
        return Found(f'No memories found for repo "{view.repo}".', data, [])
    by_type = ", ".join(f"{one_line(name, 40)}: {n}" for name, n in list(counts.items())[:20])
    head = f"Memory Timeline — {total} total\n{by_type}\n"
    lines = (f"- {_line(view, record)}\n  {one_line(record.content, 160)}" for record in records)
    ending = _ending(render.stale_advice(records))
    text = head + paged(view, "recall", head + ending, lines, offset, total) + ending
    return Found(text, data, records)


def _detail(view: RepoView, keys: list[str], room: int, offset: int) -> Found:
    from crystal_session import from_sessions

    records = view.vault.checked(_named(view, key) for key in keys)
    ending = _ending(render.stale_advice(records))
    room -= replies.size(ending)
    pages = []
    for record in records:
        if record.type == SESSION_TYPE:
            pages.append(from_sessions.page(record, room // len(records) - 2, offset))
            continue
        labelled = {
            "Code": record.code,
            "ID": record.id,
            "Title": render.marked_title(record),
            "Type": record.type,
            "Importance": record.importance,
            "Status": record.text("status") or "active",
            "Tags": ", ".join(record.tags),
            "Next action": record.text("next_action"),
            "Files and commits": ", ".join(record.references),
            "Created": iso_time(record.created),
            "Updated": iso_time(record.updated),
            "Repo": "" if record.type == NOTE_TYPE else view.repo_of(record),
            "Created by token": record.text(CREATED_BY),
            "Updated by token": record.text(UPDATED_BY),
        }
        head = f"{labelled_lines(labelled)}\n\n--- Content ---\n"
        pages.append(replies.page(record, room // len(records) - 2, offset, head, "recall"))
    found = [_described(view, record) for record in records]
    data: dict[str, Any] = {"memories": found} if found[1:] else {"memory": found[0]}
    return Found("\n\n".join(pages) + ending, data, records)


def _named(view: RepoView, key: str) -> Record:
    from crystal_session import from_sessions

    notes = searching.notes(view) if "/" in key else []
    if note := next((note for note in notes if note.id == key), None):
        return note
    try:
        return view.get(key, "Memory")
    except ToolError:
        if session := from_sessions.named(view, key):
            return session
        raise


def _line(view: RepoView, record: Record) -> str:
    line = render.in_recall(record)
    if view.vault.is_in(record, view.namespace):
        return line
    is_global = view.vault.is_user_wide(record.namespace)
    return f"{line} [{'user-wide' if is_global else f'repo: {one_line(view.repo_of(record))}'}]"


def _ending(*sentences: str | None) -> str:
    return "".join(f"\n\n{sentence}" for sentence in sentences if sentence)


def _row(record: Record) -> list[Any]:
    day = str(record.created.date())
    return [record.id, record.code, record.title, record.type, record.importance, day]


def _paging(count: int, total: int, limit: int, offset: int) -> dict[str, Any]:
    return {"count": count, "total": total, "offset": offset, "limit": limit}


def _with_sessions(
    found: Found, view: RepoView, asked: str, add: Callable[[int], "FromSessions"]
) -> Found:
    """Whichever matches closely comes first, and memories do if both do. `add` takes the room."""
    has_memories = found.data["total"] and not found.data.get("no_close_match")
    limit = min(ANSWER_CHARS, view.vault.context.max_output_chars)
    # A loosely related memory is worth only its title beside a session that answers.
    titles = [f"- {_line(view, record)}" for record in found.records]
    loose = "\n".join(["### Loosely related memories", *titles]) if titles else ""
    if has_memories:
        left = view.vault.context.max_output_chars - replies.size(found.text) - 2
        room = min(max(limit - len(found.text) - 2, MIN_SESSIONS_CHARS), left)
    else:
        room = limit - len(loose + view.namesake_notice) - OPENING_CHARS
    added = add(room)
    if has_memories:
        # The memories may have left no room even to say that sessions did not fit.
        parts = [found.text, added.text, added.caveat if len(added.caveat) < room else ""]
    elif not added.is_close:
        opening = found.text if titles or not added.text else NO_CLOSE_MATCH + view.namesake_notice
        parts = [opening, added.text, added.caveat]
    elif added.text:
        count, asked = len(added.data["sessions"]), one_line(asked, 80)
        opening = (
            f'Found {count} earlier session(s) for "{asked}". No saved memory matches closely.'
        )
        parts = [f"{opening}\n{added.text}", loose + view.namesake_notice, added.caveat]
    else:
        parts = [added.caveat, loose]
    data = found.data | added.data
    if added.is_close:
        data.pop("no_close_match", None)
    text = "\n\n".join(part.strip() for part in parts if part)
    return Found(text, data, found.records)
