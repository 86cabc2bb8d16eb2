"""Handoffs, tasks and the briefing."""

from dataclasses import replace

from starlette.responses import Response

from crystal_dashboard.site import PAGE_SIZE, Notice, Visit, url
from crystal_records import Record, Where
from crystal_records.model import visibility

STATUSES = ("backlog", "pending", "in_progress", "blocked", "completed", "canceled")
CARDS_IN_A_COLUMN = 8
CLIENTS = ("claude-code", "codex", "gemini")


def handoffs(visit: Visit) -> Response:
    to = visit.query.get("agent", "").strip()
    every = Where(visit.namespace, ["handoff"], reaching=to, private=True)
    groups, more = [], False
    for pending in (True, False):
        where = replace(every, pending=pending)
        found = visit.vault.newest(where, PAGE_SIZE + 1, visit.offset)
        more |= len(found) > PAGE_SIZE
        by_agent: dict[str, list[Record]] = {}
        for handoff in found[:PAGE_SIZE]:
            by_agent.setdefault(handoff.text("to"), []).append(handoff)
        groups.append((pending, visit.vault.count(where), by_agent))
    return visit.render("handoffs.html", groups=groups, more=more)


def mark_handoff(visit: Visit) -> Response:
    handoff, read = visit.record(), visit.form.get("mark") == "read"
    tool, opposite = (
        ("ack_handoff", "reopen_handoff") if read else ("reopen_handoff", "ack_handoff")
    )
    which = {"id": handoff.id, "namespace": handoff.namespace}
    visit.call(tool, **which)
    page = url("/handoffs", namespace=handoff.namespace)
    notice = Notice("Acknowledged." if read else "Reopened.", (opposite, which), page)
    return visit.done(notice, "/handoffs", namespace=handoff.namespace)


def tasks(visit: Visit) -> Response:
    only = visit.query.get("status") if visit.query.get("status") in STATUSES else None
    limit, offset = (PAGE_SIZE, visit.offset) if only else (CARDS_IN_A_COLUMN, 0)
    columns = []
    for status in [only] if only else STATUSES:
        where = visibility.current(visit.namespace, private=True, kinds=["task"], statuses=[status])
        finished = status in ("completed", "canceled")
        cards = (visit.vault.newest if finished else visit.vault.most_urgent)(where, limit, offset)
        columns.append((status, visit.vault.count(where), cards))
    more = columns[0][1] > offset + limit
    return visit.render("tasks.html", columns=columns, only=only, more=more)


def briefing(visit: Visit) -> Response:
    agent = visit.query.get("agent", "").strip() or CLIENTS[0]
    text = visit.call("agent-context", agent=agent).text
    return visit.render("briefing.html", text=text, agent=agent, clients=CLIENTS)
