"""One session, as a conversation."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from crystal_dashboard.marking import marker
from crystal_dashboard.pages.findings import findings_of
from crystal_dashboard.pages.sessions import (
    caught_up,
    conversation_of,
    entry_numbered,
    offered_to,
    session_named,
    session_version,
)
from crystal_dashboard.rendering import plain, rendered
from crystal_dashboard.visit import Visit
from crystal_history.conversation import Entry, taken_back
from crystal_history.fixes import Fix
from crystal_history.full_host import known_fixes
from crystal_history.history import History
from crystal_history.repairs import errors_in
from crystal_records import Record, iso_time
from crystal_records.sessions import body
from crystal_records.sessions.session import ENDINGS, Session
from crystal_records.sessions.state import Offered

STEPS = ("command", "failure", "edit")
# A client may note a prompt or a result only after the hook that it ran for it.
HOOK_SECONDS = 3

_MARKDOWN = re.compile(r"^(#{1,4} \w|```)", re.MULTILINE)


class Hints(NamedTuple):
    """What the session was told unasked, by the number of the entry after which that was."""

    memories: dict[int, list[Record | None]]
    fixes: dict[int, list[Fix | None]]
    """None stands for one that has been forgotten since."""


def page(visit: Visit) -> Response:
    history, caveat = caught_up(visit)
    code, _, number = visit.query.get("id", "").partition("#")
    session = session_named(visit, code)
    entries = conversation_of(history, session)
    hints, rewound = _hints(history, session, entries), taken_back(entries)
    number = visit.query.get("at", number)[:9]
    return visit.render(
        "session.html",
        session=session,
        version=session_version(session),
        blocks=list(_blocks(entries, hints, rewound)),
        requests=[entry for entry in entries if entry.kind == "request"],
        summary=body.split(session.record.content),
        request_heading=body.REQUEST,
        hints=hints,
        rewound=rewound,
        at=int(number) if number.isdecimal() else 0,
        is_missing=bool(entries and number) and all(str(entry.n) != number for entry in entries),
        lost=max((entry.n for entry in entries), default=0) - len({entry.n for entry in entries}),
        is_kept=history.is_kept,
        caveat=caveat,
        findings=findings_of(session),
        offered=offered_to(visit, session),
        endings=ENDINGS,
        steps=STEPS,
        mark=marker(visit.query.get("q", "")[:500]),
        rendered=rendered,
        as_typed=_as_typed,
        headline=_headline,
    )


def passage(visit: Visit) -> Response:
    """A folded plan or result as Markdown. Rendering them all would take most of a page's time."""
    history, _ = caught_up(visit)
    entries = conversation_of(history, session_named(visit, visit.query.get("id", "")))
    text = entry_numbered(entries, visit.query.get("at", "")).text
    html = marker(visit.query.get("q", "")[:500])(rendered(text))
    return HTMLResponse(html.encode(errors="replace"))


def _blocks(entries: Sequence[Entry], hints: Hints, rewound: set[int]) -> Iterator[list[Entry]]:
    """Each message alone, and each run of steps together. A hint ends a run, so that it is seen."""
    block: list[Entry] = []
    for entry in entries:
        if block:
            last = block[-1]
            is_run = (entry.kind in STEPS and last.kind in STEPS) or _is_to_do(entry, last)
            is_alike = entry.speaker == last.speaker and (entry.n in rewound) == (last.n in rewound)
            if not (is_run and is_alike) or last.n in hints.memories or last.n in hints.fixes:
                yield block
                block = []
        block.append(entry)
    if block:
        yield block


def _is_to_do(*entries: Entry) -> bool:
    return all((entry.kind, entry.subject) == ("plan", "steps") for entry in entries)


def _hints(history: History, session: Session, entries: Sequence[Entry]) -> Hints:
    hints = Hints(defaultdict(list), defaultdict(list))
    if not entries:
        return hints
    offered = Offered(history.context.host.places.home, session.record.text("session"))
    for noted, key in offered.memories_with_times():
        # A memory is offered at a prompt, or at a file.
        before = _until(entries, noted)
        soon = _until(entries, noted + HOOK_SECONDS)[max(len(before) - 1, 0) :]
        if place := [entry for entry in soon if entry.kind == "request"] or before[-1:]:
            hints.memories[place[0].n].append(history.vault.get(key))
    for noted, kind, fix_id in offered.fixes_with_times():
        failures = [
            entry
            for entry in entries
            if entry.kind == "failure" and kind in (e.kind for e in errors_in(entry.text))
        ]
        if failure := _until(failures, noted + HOOK_SECONDS)[-1:] or failures[:1]:
            with known_fixes(history) as fixes:
                hints.fixes[failure[0].n].append(fixes.with_id(kind, fix_id))
    return hints


def _until(entries: Sequence[Entry], moment: float) -> list[Entry]:
    time = iso_time(datetime.fromtimestamp(moment, UTC))
    return [entry for entry in entries if entry.time and entry.time <= time]


def _as_typed(text: str) -> Markup:
    """Markdown would mangle a pasted log, so a person's words must plainly be written in it."""
    return (
        rendered(text) if _MARKDOWN.search(text) else Markup('<p class="text">{}</p>').format(text)
    )


def _headline(text: str) -> str:
    """The first heading, if one comes early, or else the opening words."""
    heading = re.search(r"^#{1,3} (.+)", text[:500], re.MULTILINE)
    return plain(heading[1] if heading else text[:500])
