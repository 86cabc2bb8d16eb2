"""What history adds to a briefing, from the few rows that `Lessons.leave_for_briefing` wrote."""

from collections import defaultdict

from crystal_history import checks
from crystal_history.history import History
from crystal_history.index import Place
from crystal_host import Section
from crystal_records.sessions.session import Session

COMMANDS_TITLE = "Commands that passed in several sessions"
WAITING = (
    "- Rules drawn from the user's corrections wait for their yes: "
    "`crystal-host lessons list`, or the `learn` prompt."
)
PER_PURPOSE = 2


def sections(history: History) -> list[Section]:
    """Those of the workspace's project."""
    rows: defaultdict[tuple[str, int, int], list[tuple[str, Place]]] = defaultdict(list)
    sql = """SELECT kind, key, needs, id, place FROM briefed JOIN sessions ON number = session
        WHERE project = ? ORDER BY briefed.rowid"""
    with history.index() as index:
        for kind, key, needs, record_id, row in index.rows(sql, history.own_namespaces[0]):
            rows[kind, key, needs].append((record_id, Place.of(row)))
    shown: list[checks.Check] = []
    is_waiting = False
    for (kind, key, needs), places in rows.items():
        has_enough = sum(check.purpose == kind for check in shown) == PER_PURPOSE
        if has_enough or (kind == "rule" and is_waiting):
            continue
        if not (found := _first_of_enough(history, places, needs)):
            continue
        if kind == "rule":
            is_waiting = True
        elif check := checks.check_at(history, *found, key):
            shown.append(check)
    return [
        Section(COMMANDS_TITLE, checks.lines_of(shown), order=25),
        Section("Proposals", [WAITING] if is_waiting else [], order=60),
    ]


def _first_of_enough(
    history: History, places: list[tuple[str, Place]], needs: int
) -> tuple[Session, Place] | None:
    """A session may have been hidden or moved since the rows were written."""
    found = []
    for record_id, place in places:
        if (session := history.session(record_id)) and session.namespace in history.own_namespaces:
            found.append((session, place))
        if len(found) == needs:
            return found[0]
    return None
