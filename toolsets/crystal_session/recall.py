"""The `recall` tool: search, detail and recap."""

from dataclasses import replace
from typing import Any

from crystal_host import Context, Result, one_line
from crystal_records import Hit, Record, iso_time, record_lines, replies
from crystal_records.arguments import Id, Ids, Offset, Query, Tags, Text100, Text500
from crystal_records.model.where import Where
from crystal_session.arguments import PageSize, Repo
from crystal_session.repo_view import RepoView
from crystal_session.results import Found, labelled_lines, paged, reply, table

MAX_RECAP = 50
MAX_DEPTH = 500
PASSAGE_CHARS = 500
AT_HAND_BOOST = 1.2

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
) -> Result:
    """Ask memory a question in your own words (English); the best first choice for finding
    anything. With id or code: the full record. With neither: the latest."""
    view = RepoView(call, owner, repo)
    if keys := list(filter(None, [id, code, *(ids or ()), *(codes or ())])):
        found = _detail(view, keys, call.max_output_chars, offset)
        return reply(found.text, found.data, json, found.records)
    where = view.current(archived=include_archived)
    if query:
        hits, caveat = search(view, where, query, offset + limit)
        hits = _at_hand_first(hits, current_tags or [], current_file_path)
        found = _results(view, query, hits, caveat, limit, offset)
    else:
        found = _recap(view, where, min(limit, MAX_RECAP), offset)
    return reply(found.text + view.namesake_notice, found.data, json, found.records)


def search(view: RepoView, where: Where, query: str, depth: int) -> tuple[list[Hit], str | None]:
    """Ranked hits, and a caveat if search by meaning was not fully available."""
    named = (view.with_code(query) or view.vault.get(query)) if " " not in query else None
    if named and view.vault.count(replace(where, id=named.id)):
        return [Hit(named, named.content[:PASSAGE_CHARS], 1, 1, 1)], None
    return view.vault.recall(where, query, min(depth, MAX_DEPTH))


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
    }


def _at_hand_first(hits: list[Hit], tags: list[str], file: str | None) -> list[Hit]:
    """Favour the records that concern what the agent is working on."""

    def standing(hit: Hit) -> tuple[int, float]:
        record = hit.record
        names_file = file and (file in record.references or file in record.content)
        at_hand = names_file or not set(tags).isdisjoint(record.tags)
        return hit.exact, hit.score * (AT_HAND_BOOST if at_hand else 1)

    return sorted(hits, key=standing, reverse=True) if tags or file else hits


def _results(
    view: RepoView, query: str, hits: list[Hit], caveat: str | None, limit: int, offset: int
) -> Found:
    shown, asked = hits[offset : offset + limit], one_line(query, 200)
    passages = [one_line(hit.passage, PASSAGE_CHARS) for hit in shown]
    rows = [[*_row(hit.record), passage] for hit, passage in zip(shown, passages, strict=True)]
    data = table([*_COLUMNS, "passage"], rows) | _paging(len(shown), len(hits), limit, offset)
    if not hits and not view.vault.store.embedder:
        caveat = "Matched by words only, so other wording may find more."
    ending = f"\n\n{caveat}" if caveat else ""
    if not hits:
        return Found(f'No memories found for "{asked}" in repo "{view.repo}".{ending}', data, [])
    head = f'### Results: {len(hits)} memories for "{asked}" (showing {len(shown)})\n'
    lines = (
        f"#{rank} {record_lines.in_recall(hit.record)}\n   {passage}"
        for rank, (hit, passage) in enumerate(zip(shown, passages, strict=True), offset + 1)
    )
    text = head + paged(view, "recall", head + ending, lines, offset, len(hits)) + ending
    return Found(text, data, [hit.record for hit in shown])


def _recap(view: RepoView, where: Where, limit: int, offset: int) -> Found:
    where = replace(where, not_types=["task_archive"])
    counts, records = view.vault.count_by_type(where), view.vault.newest(where, limit, offset)
    total = sum(counts.values())
    data = {"stats": {"byType": counts}, "top": table(_COLUMNS, list(map(_row, records)))}
    data |= _paging(len(records), total, limit, offset)
    if not total:
        return Found(f'No memories found for repo "{view.repo}".', data, [])
    by_type = ", ".join(f"{one_line(name, 40)}: {n}" for name, n in list(counts.items())[:20])
    head = f"Memory Timeline — {total} total\n{by_type}\n"
    lines = (
        f"- {record_lines.in_recall(record)}\n  {one_line(record.content, 160)}"
        for record in records
    )
    return Found(head + paged(view, "recall", head, lines, offset, total), data, records)


def _detail(view: RepoView, keys: list[str], room: int, offset: int) -> Found:
    records = [view.get(key, "Memory") for key in keys]
    pages = []
    for record in records:
        labelled = {
            "Code": record.code,
            "ID": record.id,
            "Title": record_lines.marked_title(record),
            "Type": record.type,
            "Importance": record.importance,
            "Status": record.text("status") or "active",
            "Tags": ", ".join(record.tags),
            "Next action": record.text("next_action"),
            "Files and commits": ", ".join(record.references),
            "Created": iso_time(record.created),
            "Updated": iso_time(record.updated),
            "Repo": view.repo_of(record),
        }
        head = f"{labelled_lines(labelled)}\n\n--- Content ---\n"
        pages.append(replies.page(record, room // len(records) - 2, offset, head, "recall"))
    found = [_described(view, record) for record in records]
    data: dict[str, Any] = {"memories": found} if found[1:] else {"memory": found[0]}
    return Found("\n\n".join(pages), data, records)


def _row(record: Record) -> list[Any]:
    day = str(record.created.date())
    return [record.id, record.code, record.title, record.type, record.importance, day]


def _paging(count: int, total: int, limit: int, offset: int) -> dict[str, Any]:
    return {"count": count, "total": total, "offset": offset, "limit": limit}
