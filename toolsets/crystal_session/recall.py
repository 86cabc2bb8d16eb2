"""The `recall` tool: search, detail and recap."""

from dataclasses import replace
from typing import Any

from crystal_host import Context, Result, one_line
from crystal_records import Hit, Record, Where, iso_time, replies
from crystal_records.arguments import Id, Ids, Offset, Query, Tags, Text100, Text500
from crystal_session.scope import PageSize, Repo, Scope, paged, reply, repo_of, table, title_of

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
    scope = Scope(call, owner, repo)
    where = scope.where(not_statuses=() if include_archived else ["archived"])
    if keys := list(filter(None, [id, code, *(ids or ()), *(codes or ())])):
        text, data = _detail(scope, keys, call.max_output_chars, offset)
    elif query:
        hits, caveat = search(scope, where, query, offset + limit)
        hits = _at_hand_first(hits, current_tags or [], current_file_path)
        text, data = _results(scope, query, hits, caveat, limit, offset)
    else:
        text, data = _recap(scope, where, min(limit, MAX_RECAP), offset)
    return reply(text, data, json)


def search(scope: Scope, where: Where, query: str, depth: int) -> tuple[list[Hit], str | None]:
    """Ranked hits, and anything that held the search back."""
    named = (scope.with_code(query) or scope.vault.get(query)) if " " not in query else None
    if named and scope.vault.count(replace(where, id=named.id)):
        return [Hit(named, named.content[:PASSAGE_CHARS], 1, 1, 1)], None
    return scope.vault.recall(where, query, min(depth, MAX_DEPTH))


def described(record: Record) -> dict[str, Any]:
    return {
        "id": record.id,
        "code": record.code,
        "type": record.type,
        "title": record.title,
        "importance": record.importance,
        "status": record.text("status") or "active",
        "tags": record.tags,
        "content": record.content,
        "scope": {"owner": record.text("owner") or None, "repo": repo_of(record.namespace)},
        "created_at": iso_time(record.created),
        "updated_at": iso_time(record.updated),
    }


def hit_line(record: Record) -> str:
    facts = f"{record.type}, {record.created.date()}, id: {record.id}"
    return f"{record.code} [{record.importance}] {title_of(record)} ({facts})"


def _at_hand_first(hits: list[Hit], tags: list[str], file: str | None) -> list[Hit]:
    """Favour the records that concern what the agent is working on."""

    def standing(hit: Hit) -> tuple[int, float]:
        record = hit.record
        names_file = file and (file in record.references or file in record.content)
        at_hand = names_file or not set(tags).isdisjoint(record.tags)
        return hit.exact, hit.score * (AT_HAND_BOOST if at_hand else 1)

    return sorted(hits, key=standing, reverse=True) if tags or file else hits


def _results(
    scope: Scope, query: str, hits: list[Hit], caveat: str | None, limit: int, offset: int
) -> tuple[str, dict[str, Any]]:
    shown, asked = hits[offset : offset + limit], one_line(query, 200)
    passages = [one_line(hit.passage, PASSAGE_CHARS) for hit in shown]
    rows = [[*_row(hit.record), passage] for hit, passage in zip(shown, passages, strict=True)]
    data = table([*_COLUMNS, "passage"], rows) | _paging(len(shown), len(hits), limit, offset)
    if not hits and not scope.vault.store.embedder:
        caveat = "Matched by words only, so other wording may find more."
    ending = f"\n\n{caveat}" if caveat else ""
    if not hits:
        return f'No memories found for "{asked}" in repo "{scope.repo}".{ending}', data
    head = f'### Results: {len(hits)} memories for "{asked}" (showing {len(shown)})\n'
    lines = (
        f"#{rank} {hit_line(hit.record)}\n   {passage}"
        for rank, (hit, passage) in enumerate(zip(shown, passages, strict=True), offset + 1)
    )
    return head + paged(scope, "recall", head + ending, lines, offset, len(hits)) + ending, data


def _recap(scope: Scope, where: Where, limit: int, offset: int) -> tuple[str, dict[str, Any]]:
    where = replace(where, not_types=["task_archive"])
    counts, records = scope.vault.count_by_type(where), scope.vault.newest(where, limit, offset)
    total = sum(counts.values())
    data = {"stats": {"byType": counts}, "top": table(_COLUMNS, list(map(_row, records)))}
    data |= _paging(len(records), total, limit, offset)
    if not total:
        return f'No memories found for repo "{scope.repo}".', data
    by_type = ", ".join(f"{one_line(name, 40)}: {n}" for name, n in list(counts.items())[:20])
    head = f"Memory Timeline — {total} total\n{by_type}\n"
    lines = (f"- {hit_line(record)}\n  {one_line(record.content, 160)}" for record in records)
    return head + paged(scope, "recall", head, lines, offset, total), data


def _detail(scope: Scope, keys: list[str], room: int, offset: int) -> tuple[str, dict[str, Any]]:
    records = [scope.get(key, "Memory") for key in keys]
    pages = []
    for record in records:
        labelled = {
            "Code": record.code,
            "ID": record.id,
            "Title": title_of(record),
            "Type": record.type,
            "Importance": record.importance,
            "Status": record.text("status") or "active",
            "Tags": ", ".join(record.tags),
            "Next action": record.text("next_action"),
            "Files and commits": ", ".join(record.references),
            "Created": iso_time(record.created),
            "Updated": iso_time(record.updated),
            "Repo": repo_of(record.namespace),
        }
        head = f"{labelled_lines(labelled)}\n\n--- Content ---\n"
        pages.append(replies.page(record, room // len(records) - 2, offset, head, "recall"))
    found = [described(record) for record in records]
    return "\n\n".join(pages), {"memories": found} if found[1:] else {"memory": found[0]}


def labelled_lines(values: dict[str, object]) -> str:
    return "\n".join(f"{label}: {one_line(str(v), 500)}" for label, v in values.items() if v)


def _row(record: Record) -> list[Any]:
    day = str(record.created.date())
    return [record.id, record.code, record.title, record.type, record.importance, day]


def _paging(count: int, total: int, limit: int, offset: int) -> dict[str, Any]:
    return {"count": count, "total": total, "offset": offset, "limit": limit}
