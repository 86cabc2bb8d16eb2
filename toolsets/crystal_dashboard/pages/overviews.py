"""The pages that show what agents get and do: the briefing, their calls, and the tool sets."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from starlette.responses import Response

from crystal_agents.clients import all_clients
from crystal_dashboard.visit import Visit
from crystal_history.full_host import Profile, briefing_for
from crystal_host import CallRecord, doctor_checks, find_attachments
from crystal_records import parse_time

CLIENTS = [client.name for client in all_clients() if "session-start" in client.events]
CALLS_READ = 2000
BARS = 60
BAR_MINUTES = (1, 6, 24, 168, 720)

# The clients' checks start programs, so they are left to `doctor` itself.
UNCHECKED_PLUGIN = "clients"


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
