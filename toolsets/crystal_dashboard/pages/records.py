"""The list of records, with the one search over them and the sessions, and the page of each."""

import math
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from crystal_dashboard.pages.review import beside_code, stale_memories
from crystal_dashboard.pages.sessions import QUOTING, search_sessions
from crystal_dashboard.pages.work import STATUSES
from crystal_dashboard.rendering import plain, record_body
from crystal_dashboard.visit import PAGE_SIZE, Shown, Visit, url
from crystal_host import HostError
from crystal_records import KINDS, Record, Vault, Where, history, parse_time, replies
from crystal_records.model.names import folder_of
from crystal_records.model.record import SESSION_TYPE
from crystal_records.review import checked_in_full
from crystal_records.search.terms import query_terms, terms
from crystal_records.writing.succession import Family

MAX_COUNTED = 200
"""A search says "200+" beyond this, since counting its matches means loading them."""

MAX_CLOSEST = 10
FIRST_DAY, LAST_DAY = date(1970, 1, 1), date(9000, 1, 1)

_CURRENT = {"current": True, "not_statuses": ["archived"]}
STATES: dict[str, tuple[str, dict[str, Any]]] = {
    "current": ("current", _CURRENT),
    "stale": ("stale", {}),
    "pinned": ("pinned", {"pinned": True}),
    "private": ("private", {"only": "private"}),
    "pending": ("pending", {"kinds": ["handoff"], "pending": True, **_CURRENT}),
    "archived": ("archived", {"statuses": ["archived"]}),
    "retired": ("superseded or rejected", {"only": "retired"}),
}
"""Each state's label, and its conditions."""

MAX_CHAIN = 20
MAX_LINKS = 50
MAX_DRAWN = 8


def listing(visit: Visit) -> Response:
    vault, end = visit.vault, visit.page_end
    text, where = visit.query.get("q", "").strip()[:500], _filtered(visit)
    review, is_closest, is_cut = None, False, False
    is_of_memories = any(visit.query.get(name) for name in ("kind", "type", "tag", "state"))
    searches_sessions = text and not (is_of_memories or visit.offset)
    in_sessions = search_sessions(visit, text, where) if searches_sessions else None
    if visit.query.get("state") == "stale":
        found, review = stale_memories(visit, partial(_is_among, visit, where, text))
    elif text:
        limit = max(MAX_COUNTED, end)
        found = _searched(vault, where, text, limit + 1)
        if text.lower() == "stale":
            stale, review = stale_memories(visit, partial(_is_among, visit, where, ""))
            found = list({record.id: record for record in found + stale}.values())
        is_closest = not found
        if is_closest:
            found = [hit.record for hit in vault.rank(where, text, MAX_CLOSEST)]
        found, is_cut = found[:limit], len(found) > limit
    if review or text:
        records, total = found[visit.offset : end], len(found)
    else:
        total = vault.count(where)
        records = vault.newest(where, PAGE_SIZE, visit.offset) if total else []
    sessions = [quotes[0].session for quotes in in_sessions.quoted] if in_sessions else []
    shown = [*records, *(session.record for session in sessions)]
    branches = {record.text("branch") or record.text("git_branch") for record in shown}
    return visit.render(
        "memories.html",
        rows=[(record, _excerpt(record, text)) for record in records],
        total=total,
        is_cut=is_cut,
        more=is_cut or total > end,
        is_closest=is_closest,
        review=review,
        text=text,
        in_sessions=in_sessions,
        is_of_memories=is_of_memories,
        filtered=bool(text or review) or where != visit.where,
        kinds=KINDS,
        types=vault.count_by_type(visit.where),
        states=STATES,
        tags=sorted({tag for record in records for tag in record.tags}),
        agents=sorted({record.agent for record in shown}),
        branches=sorted(branches - {""}),
        **QUOTING,
    )


def _excerpt(record: Record, text: str) -> str:
    """A task's history, and an archive's link to its task, would crowd out what it is about."""
    content = record.content[:20_000]
    if record.is_task_archive:
        content = content.partition("\n")[2]
    return replies.excerpt(plain(content if text else history.split(content)[0]), text, 200)


def _filtered(visit: Visit) -> Where:
    kind, type, tag, agent, branch, state = (
        visit.query.get(name, "").strip()[:200]
        for name in ("kind", "type", "tag", "agent", "branch", "state")
    )
    where = replace(
        visit.where,
        kinds=[kind] if kind else None,
        types=[type] if type else None,
        agent=agent or None,
        tags=[tag] if tag else (),
        in_any_case=bool(agent or tag),
        branch=branch or None,
        created_within=_period(visit),
    )
    return replace(where, **STATES.get(state, ("", {}))[1])


def _period(visit: Visit) -> tuple[date, date] | None:
    since, until = visit.query.get("since"), visit.query.get("until")
    try:
        first = date.fromisoformat(since) if since else FIRST_DAY
        last = date.fromisoformat(until) if until else LAST_DAY
    except ValueError:
        raise HostError("Write a date as year, month and day, such as 2027-03-02.") from None
    return (first, min(last, LAST_DAY)) if since or until else None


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
        if word in label.split(" or ") and word not in ("current", "stale"):
            found += vault.newest(replace(where, **conditions), limit)
    if as_stored in STATUSES:
        found += vault.newest(replace(where, statuses=[as_stored]), limit)
    found += vault.matching(where, text, limit, still_typing=True)
    if not (found or where.agent):
        found = vault.newest(replace(where, agent=text, in_any_case=True), limit)
    return list({record.id: record for record in found}.values())


def _is_among(visit: Visit, where: Where, text: str, record: Record) -> bool:
    """The filters and the words, for the stale memories. No index knows which those are."""
    shown = " ".join([record.title, record.content, record.code, *record.tags])
    if text and not {*query_terms(text)} <= {*terms(shown)}:
        return False
    return where == visit.where or bool(visit.vault.count(replace(where, id=record.id)))


# The page of one record


class Neighbour(NamedTuple):
    """A linked record, and where it is drawn."""

    record: Record
    links_here: bool
    x: float
    y: float


def page(visit: Visit) -> Response:
    vault = visit.vault
    shown, version = visit.shown()
    if shown.type == SESSION_TYPE:
        return visit.redirect(url("/session", id=shown.id))
    shown = checked_in_full(vault, shown)
    item, change = beside_code(visit, Shown(shown, version))
    links = vault.links(shown)
    # The generated index note links to every record.
    index_note = "{0}/{0}.md".format(folder_of(shown.namespace))
    links = links._replace(backlinks=[path for path in links.backlinks if path != index_note])
    backlinks = [(path, vault.at(path)) for path in links.backlinks[:MAX_LINKS]]
    outgoing = [(path, vault.at(path)) for path in links.outgoing[:MAX_LINKS]]
    near = {linked.id: (linked, False) for _, linked in outgoing if linked}
    for _, linked in backlinks:
        if linked:
            near.setdefault(linked.id, (linked, True))
    is_linked = links.backlinks or shown.superseded or "supersedes" in shown.fields
    return visit.render(
        "record.html",
        record=shown,
        version=version,
        item=item,
        statuses=STATUSES,
        taken=parse_time(shown.text("read_at")),
        change=change,
        body=record_body(vault, shown),
        links=links,
        backlinks=backlinks,
        outgoing=outgoing,
        chain=Family(shown, False, vault.backend, vault.at).line(MAX_CHAIN) if is_linked else [],
        neighbours=_in_a_ring(list(near.values())[:MAX_DRAWN]),
    )


def _in_a_ring(near: list[tuple[Record, bool]]) -> list[Neighbour]:
    ring = []
    for number, (linked, links_here) in enumerate(near):
        angle = math.tau * number / len(near) - math.pi / 2
        x, y = round(92 * math.cos(angle), 1), round(66 * math.sin(angle), 1)
        ring.append(Neighbour(linked, links_here, x, y))
    return ring
