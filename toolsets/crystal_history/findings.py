"""What a project's sessions suggest, before anyone has decided on it: rules, commands and fixes."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from pathlib import PurePath
from typing import Literal, NamedTuple

from crystal_history import checks
from crystal_history.conversation import Entry
from crystal_history.corrections import QUOTES, Group, corrections
from crystal_history.fixes import Fix
from crystal_history.history import History
from crystal_history.index import Place, Scope, lesson_id
from crystal_host import one_line
from crystal_records.markdown.frontmatter import parse_time
from crystal_records.render import inert_lines
from crystal_records.sessions.session import Session
from crystal_records.sessions.state import Offered

STRONG = 2.0
"""The score from which a proposed rule is said to wait."""

LEADING_RULES, LEADING_FIXES, STEP_CHARS = 30, 3, 160
WEEKS = 12

_STEPS = {"said": "The agent said:", "edit": "It edited"}


class Citation(NamedTuple):
    """The words of a session on which a lesson rests."""

    session: Session
    text: str
    n: int = 0
    """The number of its entry, from which `recall` can read on."""

    refused: str = ""
    place: Place = Place(0, 0)
    time: str = ""

    @property
    def when(self) -> datetime:
        return parse_time(self.time) or self.session.last_active

    @property
    def line(self) -> str:
        source = self.session.record.code + (f"#{self.n}" if self.n else "")
        refused = f" (refusing {one_line(self.refused, 40)})" if self.refused else ""
        return f"  {source}: {self.text}{refused}"


class Lesson(NamedTuple):
    ids: list[str]
    """A rule has one for each sentence, the oldest first, so that it keeps its id as it grows."""

    kind: Literal["rule", "command", "fix"]
    text: str
    reason: str
    quotes: list[Citation]
    is_strong: bool = True
    """Whether it is among the few of its kind that lead the list."""

    error: str = ""
    """The line of output that a fix is for."""

    mark: str = ""

    @property
    def id(self) -> str:
        return self.ids[0]

    @property
    def codes(self) -> list[str]:
        """Of its sessions."""
        return list(dict.fromkeys(quote.session.record.code for quote in self.quotes))

    @property
    def different_quotes(self) -> list[Citation]:
        first = {quote.text.lower(): quote for quote in reversed(self.quotes)}
        return [quote for quote in self.quotes if first[quote.text.lower()] is quote]

    def is_among(self, ids: set[str]) -> bool:
        return self.id in ids or 2 * len(ids.intersection(self.ids)) >= len(self.ids)

    def lines(self) -> list[str]:
        """A heading and the best different quotes, safe to show inside the fence."""
        heading = f"[{self.id}] {self.kind}, {self.reason}"
        heading += f", in {len(self.codes)} sessions" if self.codes[1:] else ""
        heading += f" [{self.mark}]" if self.mark else ""
        best = self.different_quotes
        return inert_lines("\n".join([heading, *(quote.line for quote in best[:QUOTES])]))

    def described(self) -> dict[str, object]:
        quotes = [{"code": quote.session.record.code, "text": quote.text} for quote in self.quotes]
        about = {"id": self.id, "kind": self.kind, "text": self.text, "reason": self.reason}
        return about | {"sessions": self.codes, "quotes": quotes, "mark": self.mark}


class Week(NamedTuple):
    monday: date
    repeated: int
    """Failed commands with an error that another session had met before."""

    hinted: int


class Findings:
    """Of the workspace's project, or of another namespace. Each kind is found on first use."""

    def __init__(self, history: History, namespace: str | None = None) -> None:
        self._history, own = history, history.own_namespaces
        self.is_own = namespace in (None, own[0])
        """Commands and fixes are checked against the code, so another project has only rules."""

        self.namespaces = own if self.is_own else [str(namespace)]
        self.begun = time.monotonic()
        self.is_behind = False
        """Set by whoever keeps them, once more has been indexed."""

    def still_hold(self, later: "Findings") -> bool:
        """Whether no session has been forgotten, hidden or edited since. It may have grown."""
        before, now = ({(n, s.id) for n, s in f.sessions.items()} for f in (self, later))
        return self.namespaces == later.namespaces and before <= now

    @cached_property
    def sessions(self) -> dict[int, Session]:
        """Those that may be shown, by their number in the index."""
        if not self._history.exists:
            return {}
        with self._history.index() as index:
            ids = index.sessions_in(Scope(self.namespaces))
        shown = self._history.shown_in(self.namespaces)
        return {number: shown[record_id] for number, record_id in ids.items() if record_id in shown}

    @cached_property
    def weeks(self) -> list[Week]:
        return repeats_by_week(self._history, self.sessions)

    @cached_property
    def indexed(self) -> object:
        """Differs once more has been indexed."""
        if not self.sessions:
            return None
        with self._history.index() as index:
            rows = index.rows("SELECT number, size FROM sessions")
        return {number: size for number, size in rows if number in self.sessions}

    @property
    def all(self) -> list[Lesson]:
        return [*self.rules, *(lesson for _, lesson in self.commands), *self.fixes]

    @cached_property
    def fixes(self) -> list[Lesson]:
        if not self.sessions or not self.is_own:
            return []
        by_code = {session.record.code: session for session in self.sessions.values()}
        with self._history.fixes() as fixes:
            found = [fix for fix in fixes.all() if fix.code in by_code]
        return [self._fix(fix, by_code[fix.code], n < LEADING_FIXES) for n, fix in enumerate(found)]

    def _fix(self, fix: Fix, session: Session, is_strong: bool) -> Lesson:
        said = [f"After `{one_line(fix.error.line, STEP_CHARS)}`:"]
        for step in fix.steps:
            label = _STEPS.get(step.kind, "It ran")
            said.append(f"{label} {one_line(step.subject or step.text, STEP_CHARS)}")
        entries = [fix.failure, *fix.steps]
        if fix.rerun.kind == "command" and fix.rerun.subject != fix.failure.subject:
            said.append(f"Then `{one_line(fix.rerun.subject, STEP_CHARS)}` passed")
            entries.append(fix.rerun)
        quotes = [
            Citation(session, text, e.n, time=e.time) for text, e in zip(said, entries, strict=True)
        ]
        reason = f"worked in {fix.sessions} sessions" if fix.sessions > 1 else "worked once"
        ids, text = [self._id(fix.error.kind)], "\n".join(said)
        return Lesson(ids, "fix", text, reason, quotes, is_strong, fix.error.line, fix.mark)

    def _id(self, key: int) -> str:
        return lesson_id(key, self.namespaces[0])

    @cached_property
    def rules(self) -> list[Lesson]:
        if not self.sessions:
            return []
        with self._history.index() as index:
            groups = corrections(self._history, index, self.sessions)
        return [_rule(group, n < LEADING_RULES) for n, group in enumerate(groups)]

    @cached_property
    def commands(self) -> list[tuple[checks.Check, Lesson]]:
        if not self.sessions or not self.is_own:
            return []
        with self._history.index() as index:
            passing = checks.passing(index, self.sessions)
        found, most, forms = [], dict[str, int](), set[str]()
        for key, places in passing.items():
            session = self.sessions[places[0].session]
            if not (check := checks.check_at(self._history, session, places[0], key)):
                continue
            usual = most.setdefault(check.purpose, len(places))
            if len(places) < checks.MIN_SHARE * usual or check.form in forms:
                continue
            forms.add(check.form)
            quotes = [
                Citation(self.sessions[place.session], check.text, place=place) for place in places
            ]
            if latest := self._history.entry_at(session.id, places[0]):
                quotes[0] = quotes[0]._replace(n=latest.n, time=latest.time)
            text, reason = f"To {check.purpose}, run `{check.text}`.", f"passed as {check.purpose}"
            found.append((check, Lesson([self._id(key)], "command", text, reason, quotes)))
        return found


def _rule(group: Group, is_leading: bool) -> Lesson:
    ids = [saying.id for saying in sorted(group.sayings, key=lambda saying: saying.entry.time)]
    quotes = [
        Citation(session, text, entry.n, _refused(entry), place, entry.time)
        for session, place, entry, text, _ in group.sayings
    ]
    is_strong = is_leading and group.score >= STRONG
    return Lesson(ids, "rule", quotes[0].text, group.reason, quotes, is_strong)


def _refused(entry: Entry) -> str:
    """The command or tool, or of a file only its name."""
    subject = entry.subject if entry.kind == "refusal" else ""
    return subject if " " in subject else PurePath(subject).name


# How often sessions met an error again, and how often they were given a hint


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
        entry = history.entry_at(session.id, place) if session else None
        if entry and (time := parse_time(entry.time)):
            met[place.session][kind].append(_Failure(time, entry.subject))
    return met


def _monday(time: datetime) -> date:
    day = time.astimezone(UTC).date()
    return day - timedelta(days=day.weekday())
