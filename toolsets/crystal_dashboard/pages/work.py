"""The work that agents pass on: handoffs and tasks."""

from dataclasses import replace
from itertools import filterfalse
from typing import cast

from starlette.responses import Response

from crystal_dashboard.visit import PAGE_SIZE, Shown, Visit, url
from crystal_host import HostError
from crystal_records import Record
from crystal_records.model.record import Status, skips_work
from crystal_records.model.where import ARCHIVED, is_deliverable, why_undeliverable

STATUSES = ("backlog", "pending", "in_progress", "blocked", "completed", "canceled")
CARDS_IN_A_COLUMN = 8


def handoffs(visit: Visit) -> Response:
    vault, start, end = visit.vault, visit.offset, visit.page_end
    agent = vault.redact(visit.query.get("agent", "").strip())
    every = replace(visit.where, kinds=["handoff"], reaching=agent)
    unread, read = vault.newest(replace(every, pending=True), -1), replace(every, pending=False)
    pending = list(filter(is_deliverable, unread))
    withdrawn = list(filterfalse(is_deliverable, unread))
    groups = {
        "Pending": (len(pending), _by_recipient(visit, pending[start:end])),
        "Withdrawn": (len(withdrawn), _by_recipient(visit, withdrawn[start:end])),
        "Read": (vault.count(read), _by_recipient(visit, vault.newest(read, PAGE_SIZE, start))),
    }
    more = any(total > end for total, _ in groups.values())
    return visit.render("handoffs.html", groups=groups, more=more)


def _by_recipient(visit: Visit, records: list[Record]) -> dict[str, list[Shown]]:
    found: dict[str, list[Shown]] = {}
    for shown in visit.each_shown(records):
        found.setdefault(shown.record.text("to"), []).append(shown)
    return found


def mark_handoff(visit: Visit) -> Response:
    read, present = visit.form.get("mark") == "read", visit.shown().record
    if "version" in visit.form and present.pending != read:
        raise HostError("Already taken, so it was left as it is." if read else "Already reopened.")
    handoff = visit.as_seen()
    tool = "ack_handoff" if read else "reopen_handoff"
    visit.call(tool, id=handoff.id, namespace=handoff.namespace)
    text = "Acknowledged." if read else f"Reopened. {why_undeliverable(visit.shown().record)}"
    return visit.done(text.strip(), visit.back(url("/handoffs", namespace=handoff.namespace)))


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
    if skips_work(task.status, cast(Status, status)):
        raise HostError(f"“{task.title}” must be in progress before it can be completed.")
    comment = visit.form.get("comment", "").strip() or "Moved in the dashboard."
    visit.call("task-write", id=task.id, status=status, comment=comment)
    text = f"Moved “{task.title}” to {status.replace('_', ' ')}."
    return visit.done(text, visit.back(url("/tasks", namespace=task.namespace)))
