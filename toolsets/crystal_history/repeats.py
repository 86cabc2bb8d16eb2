"""How often a project's sessions met an error again, and how often they were given a hint."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from crystal_history.conversation import entry_at
from crystal_history.history import History
from crystal_history.index import Place
from crystal_records.markdown.times import parse_time
from crystal_records.sessions.session import Session
from crystal_records.sessions.state import Offered

WEEKS = 12


class Week(NamedTuple):
    monday: date
    repeated: int
    """Failed commands with an error that another session had met before."""

    hinted: int


class _Failure(NamedTuple):
    time: datetime
    command: str


def repeats_by_week(history: History, sessions: Mapping[int, Session]) -> list[Week]:
    """The latest weeks, the oldest first. A session is told of an error once, so it counts once."""
    met = _failures(history, sessions)
    first_met: dict[int, datetime] = {}
    for by_kind in met.values():
        for kind, failures in by_kind.items():
            first_met[kind] = min(failures[0].time, first_met.get(kind, failures[0].time))
    # Sets, since one failure may have several errors, and a fork begins with copies of them.
    repeated, hinted = set[_Failure](), set[_Failure]()
    for number, by_kind in met.items():
        again = [kind for kind, failures in by_kind.items() if failures[0].time > first_met[kind]]
        offered = Offered(history.context.host.places.home, sessions[number].record.text("session"))
        hints = {kind: noted for noted, kind, _ in offered.fixes_with_times()} if again else {}
        for kind in again:
            failure = by_kind[kind][0]
            if kind in hints:
                # It may have been resumed weeks later, when there were hooks or a fix.
                failure = min(by_kind[kind], key=lambda f: abs(f.time.timestamp() - hints[kind]))
                hinted.add(failure)
            repeated.add(failure)
    all_of, hinted_of = (Counter(_monday(f.time) for f in some) for some in (repeated, hinted))
    mondays = [_monday(datetime.now(UTC)) - timedelta(weeks=n) for n in reversed(range(WEEKS))]
    return [Week(monday, all_of[monday], hinted_of[monday]) for monday in mondays]


def _failures(
    history: History, sessions: Mapping[int, Session]
) -> dict[int, dict[int, list[_Failure]]]:
    """By session and by kind of error, in order."""
    if not sessions:
        return {}
    with history.index() as index:
        among = index.among("place", sessions)
        rows = index.rows(f"SELECT kind, place FROM errors WHERE {among} ORDER BY place")
    met: dict[int, dict[int, list[_Failure]]] = defaultdict(lambda: defaultdict(list))
    for kind, row in rows:
        place = Place.of(row)
        session = sessions.get(place.session)
        entry = entry_at(history.file_of(session.id), place.offset) if session else None
        if entry and (time := parse_time(entry.time)):
            met[place.session][kind].append(_Failure(time, entry.subject))
    return met


def _monday(time: datetime) -> date:
    day = time.astimezone(UTC).date()
    return day - timedelta(days=day.weekday())
