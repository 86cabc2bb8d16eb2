"""The work that agents pass on: handoffs and tasks."""

from dataclasses import replace

from starlette.responses import Response

from crystal_dashboard.visit import PAGE_SIZE, Shown, Visit, url
from crystal_host import HostError
from crystal_records.model.where import ARCHIVED

STATUSES = ("backlog", "pending", "in_progress", "blocked", "completed", "canceled")
CARDS_IN_A_COLUMN = 8


def handoffs(visit: Visit) -> Response:
    every = replace(visit.where, kinds=["handoff"], reaching=visit.query.get("agent", "").strip())
    groups = []
    for pending in (True, False):
        where = replace(every, pending=pending)
        by_agent: dict[str, list[Shown]] = {}
        for shown in visit.each_shown(visit.vault.newest(where, PAGE_SIZE, visit.offset)):
            if shown.record.pending == pending:
                by_agent.setdefault(shown.record.text("to"), []).append(shown)
        groups.append((pending, visit.vault.count(where), by_agent))
    more = any(total > visit.page_end for _, total, _ in groups)
    return visit.render("handoffs.html", groups=groups, more=more)


def mark_handoff(visit: Visit) -> Response:
    read, present = visit.form.get("mark") == "read", visit.shown().record
    if "version" in visit.form and present.pending != read:
        raise HostError("Already taken, so it was left as it is." if read else "Already reopened.")
    handoff = visit.as_seen()
    tool = "ack_handoff" if read else "reopen_handoff"
    reply = visit.call(tool, id=handoff.id, namespace=handoff.namespace).text
    caveat = reply.partition("\n")[2]
    page = visit.back(url("/handoffs", namespace=handoff.namespace))
    return visit.done(f"{'Acknowledged' if read else 'Reopened'}. {caveat}".strip(), page)


def tasks(visit: Visit) -> Response:
    vault = visit.vault
    asked = visit.query.get("status")
    only = asked if asked in STATUSES else None
    limit, offset = (PAGE_SIZE, visit.offset) if only else (CARDS_IN_A_COLUMN, 0)
    every = replace(visit.where, kinds=["task"], current=True, not_statuses=[ARCHIVED])
    columns = []
    for status in [only] if only else STATUSES:
        where = replace(every, statuses=[status])
        listed = vault.newest if status in ("completed", "canceled") else vault.most_urgent
        columns.append((status, vault.count(where), visit.each_shown(listed(where, limit, offset))))
    more = columns[0][1] > offset + limit
    return visit.render("tasks.html", columns=columns, only=only, more=more, statuses=STATUSES)


def move_task(visit: Visit) -> Response:
    task, status = visit.as_seen(), visit.form.get("status", "")
    comment = visit.form.get("comment", "").strip() or "Moved in the dashboard."
    visit.call("task-write", id=task.id, status=status, comment=comment)
    text = f"Moved “{task.title}” to {status.replace('_', ' ')}."
    return visit.done(text, visit.back(url("/tasks", namespace=task.namespace)))
