"""The list of records, with its search and filters."""

from dataclasses import replace
from functools import partial
from typing import Any

from starlette.responses import Response

from crystal_dashboard.pages.review import stale_memories
from crystal_dashboard.pages.work import STATUSES
from crystal_dashboard.rendering import plain
from crystal_dashboard.visit import PAGE_SIZE, Visit
from crystal_records import KINDS, Record, Vault, Where, history, replies
from crystal_records.search.terms import query_terms, terms

MAX_COUNTED = 200
"""A search says "200+" beyond this, since counting its matches means loading them."""

STATES: dict[str, tuple[str, dict[str, Any]]] = {
    "current": ("current", {"current": True, "not_statuses": ["archived"]}),
    "stale": ("stale", {}),
    "pinned": ("pinned", {"pinned": True}),
    "private": ("private", {"only": "private"}),
    "pending": ("pending", {"kinds": ["handoff"], "pending": True}),
    "archived": ("archived", {"statuses": ["archived"]}),
    "retired": ("superseded or rejected", {"only": "retired"}),
}
"""Each state's label, and its conditions."""


def listing(visit: Visit) -> Response:
    vault, end = visit.vault, visit.page_end
    text, where = visit.query.get("q", "").strip()[:500], _filtered(visit)
    review, is_closest, is_cut = None, False, False
    if "stale" in (visit.query.get("state"), text.lower()):
        found, review = stale_memories(visit, partial(_passes_filters, where, text))
    elif text:
        limit = max(MAX_COUNTED, end)
        found = _searched(vault, where, text, limit + 1)
        is_closest = not found
        if is_closest:
            found = [hit.record for hit in vault.rank(where, text, PAGE_SIZE)]
        found, is_cut = found[:limit], len(found) > limit
    if review or text:
        records, total = found[visit.offset : end], len(found)
    else:
        total = vault.count(where)
        records = vault.newest(where, PAGE_SIZE, visit.offset) if total else []
    return visit.render(
        "memories.html",
        rows=[(record, _excerpt(record, text)) for record in records],
        total=total,
        is_cut=is_cut,
        more=is_cut or total > end,
        is_closest=is_closest,
        review=review,
        filtered=bool(text or review) or where != visit.where,
        kinds=KINDS,
        types=vault.count_by_type(visit.where),
        states=STATES,
        tags=sorted({tag for record in records for tag in record.tags}),
        agents=sorted({record.agent for record in records}),
    )


def _excerpt(record: Record, text: str) -> str:
    """A task's history, and an archive's link to its task, would crowd out what it is about."""
    content = record.content[:20_000]
    if record.is_task_archive:
        content = content.partition("\n")[2]
    return replies.excerpt(plain(content if text else history.split(content)[0]), text, 200)


def _filtered(visit: Visit) -> Where:
    kind, type, tag, agent, state = (
        visit.query.get(name, "").strip()[:200]
        for name in ("kind", "type", "tag", "agent", "state")
    )
    where = replace(
        visit.where,
        kinds=[kind] if kind else None,
        types=[type] if type else None,
        agent=agent or None,
        tags=[_as_written(visit.vault, visit.where, tag)] if tag else (),
    )
    return replace(where, **STATES.get(state, ("", {}))[1])


def _as_written(vault: Vault, where: Where, tag: str) -> str:
    """The tag in the letter case that the records use."""
    tag = tag.lstrip("#")
    near = [own.lstrip("#") for record in vault.matching(where, tag, 50) for own in record.tags]
    alike = [own for own in near if own.casefold() == tag.casefold()]
    return alike[0] if alike and tag not in alike else tag


def _searched(vault: Vault, where: Where, text: str, limit: int) -> list[Record]:
    """Whatever a row shows finds it: its code, type, state or agent, as well as its words."""
    word = text.lower()
    as_stored = word.replace(" ", "_")
    paths = vault.backend.ask(lambda index: index.locate(text.strip("[]")))
    found = [
        record
        for record in filter(None, map(vault.at, paths))
        if vault.count(replace(where, id=record.id))
    ]
    # Counting is quick, where listing a type that nothing has reads every record.
    if as_stored in vault.count_by_type(where):
        found += vault.newest(replace(where, types=[as_stored]), limit)
    for label, conditions in STATES.values():
        if word in label.split(" or ") and word != "current":
            found += vault.newest(replace(where, **conditions), limit)
    if as_stored in STATUSES:
        found += vault.newest(replace(where, statuses=[as_stored]), limit)
    found += vault.matching(where, text, limit, still_typing=True)
    if not (found or where.agent):
        found = vault.newest(replace(where, agent=text), limit)
    return list({record.id: record for record in found}.values())


def _passes_filters(where: Where, text: str, record: Record) -> bool:
    """The filters, for the stale memories. No index knows which those are."""
    shown = [record.title, record.content, record.code, *record.tags, "stale"]
    return (
        record.kind in (where.kinds or KINDS)
        and record.type in (where.types or [record.type])
        and where.agent in (None, record.agent)
        and {*where.tags} <= {tag.lstrip("#") for tag in record.tags}
        and (not text or {*query_terms(text)} <= {*terms(" ".join(shown))})
    )
