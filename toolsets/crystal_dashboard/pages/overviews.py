"""The pages that show what agents get and do: the briefing, calls, sets, handoffs and tasks."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import filterfalse
from typing import NamedTuple, cast

from starlette.responses import Response

from crystal_agents.clients import all_clients
from crystal_dashboard.visit import PAGE_SIZE, Shown, Visit, url
from crystal_history.full_host import Profile, briefing_for
from crystal_host import CallRecord, HostError, doctor_checks, find_attachments
from crystal_records import Record, parse_time
from crystal_records.model.record import Status, skips_work
from crystal_records.model.where import ARCHIVED, is_deliverable, why_undeliverable

CLIENTS = [client.name for client in all_clients() if "session-start" in client.events]
CALLS_READ = 2000
BARS = 60
BAR_MINUTES = (1, 6, 24, 168, 720)

# The clients' checks start programs, so they are left to `doctor` itself.
UNCHECKED_PLUGIN = "clients"

STATUSES = ("backlog", "pending", "in_progress", "blocked", "completed", "canceled")
CARDS_IN_A_COLUMN = 8


def briefing(visit: Visit) -> Response:
    agent = visit.query.get("agent", "").strip()[:100] or CLIENTS[0]
    profile: Profile = "core" if visit.query.get("profile") == "core" else "full"
    text = briefing_for(visit.host, agent, profile, is_preview=True)
    return visit.render("briefing.html", text=text, agent=agent, profile=profile, clients=CLIENTS)


class Bar(NamedTuple):
    start: datetime
    calls: int
    failed: int


def activity(visit: Visit) -> Response:
    calls = visit.host.recent_calls(CALLS_READ)[::-1]
    shown = calls[visit.offset : visit.page_end]
    more = len(calls) > visit.page_end
    return visit.render("activity.html", calls=shown, more=more, bars=_bars(calls))


def sets(visit: Visit) -> Response:
    host, catalog = visit.host, visit.host.catalog()
    plugins = {plugin.plugin_name for plugin in host.plugins.implementations("crystal_doctor")}
    checks = doctor_checks(host, plugins - {UNCHECKED_PLUGIN})
    return visit.render(
        "sets.html",
        sets=[
            (tool_set, [tool for tool in catalog.tools if tool.tool_set is tool_set])
            for tool_set in sorted(catalog.sets, key=lambda found: found.source == "installed")
        ],
        last_calls={call.tool_set: call for call in host.recent_calls(CALLS_READ)},
        mode=catalog.config.approval,
        attachments=find_attachments(host),
        problems=[check for check in checks if check.level in ("broken", "warning")],
    )


def _bars(calls: list[CallRecord]) -> list[Bar]:
    """Calls over the shortest span, from an hour to a month, that holds them all."""
    end = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(minutes=1)
    ages = [(end - time, call.outcome) for call in calls if (time := parse_time(call.time))]
    oldest = max((age for age, _ in ages), default=timedelta())
    widths = [timedelta(minutes=minutes) for minutes in BAR_MINUTES]
    width = next((width for width in widths if oldest < width * BARS), widths[-1])
    every = Counter(age // width for age, _ in ages)
    failed = Counter(age // width for age, outcome in ages if outcome != "ok")
    return [Bar(end - width * (n + 1), every[n], failed[n]) for n in reversed(range(BARS))]


# The work that agents pass on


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
