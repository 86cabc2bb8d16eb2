"""One session, as a conversation, and what in it might be worth a memory."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from crystal_dashboard.pages.sessions import (
    caught_up,
    offered_to,
    session_named,
    session_version,
)
from crystal_dashboard.rendering import marker, plain, rendered
from crystal_dashboard.visit import NotFound, Visit
from crystal_history.conversation import COMMANDS, Entry, entries_in, taken_back
from crystal_history.fixes import Fix
from crystal_history.history import History
from crystal_history.quoting import marks_of, texts_of
from crystal_history.repairs import errors_in
from crystal_host import one_line
from crystal_records import Record, iso_time
from crystal_records.sessions import body
from crystal_records.sessions.session import ENDINGS, Session
from crystal_records.sessions.state import Offered
from crystal_records.writing.writer import Origin

STEPS = ("command", "failure", "edit")
# A client may note a prompt or a result only after the hook that it ran for it.
HOOK_SECONDS = 3

_MARKDOWN = re.compile(r"^(#{1,4} \w|```)", re.MULTILINE)

MAX_CITED_FILES = 5
MIN_TITLE_CHARS = 20


class Hints(NamedTuple):
    """What the session was told unasked, by the number of the entry after which that was."""

    memories: dict[int, list[Record | None]]
    fixes: dict[int, list[Fix | None]]
    """None stands for one that has been forgotten since."""


def page(visit: Visit) -> Response:
    history, caveat = caught_up(visit)
    code, _, number = visit.query.get("id", "").partition("#")
    session = session_named(visit, code)
    entries = _conversation_of(history, session)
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
        marks=marks_of(
            history, session, entries, texts_of(e for e in entries if e.n not in rewound)
        ),
        at=int(number) if number.isdecimal() else 0,
        is_missing=bool(entries and number) and all(str(entry.n) != number for entry in entries),
        lost=max((entry.n for entry in entries), default=0) - len({entry.n for entry in entries}),
        is_kept=history.is_kept,
        caveat=caveat,
        findings=_findings_of(session),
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
    entries = _conversation_of(history, session_named(visit, visit.query.get("id", "")))
    text = _entry_numbered(entries, visit.query.get("at", "")).text
    html = marker(visit.query.get("q", "")[:500])(rendered(text))
    return HTMLResponse(html.encode(errors="replace"))


def _conversation_of(history: History, session: Session) -> list[Entry]:
    """A private one too, which is the person's own. An edited summary outlasts its conversation."""
    return entries_in(history.file_of(session.id)) if history.sessions.is_shown(session) else []


def _entry_numbered(entries: list[Entry], number: str) -> Entry:
    for entry in entries:
        if str(entry.n) == number:
            return entry
    raise NotFound("That passage is not kept. Open the session again, and choose one.")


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
            with history.fixes() as fixes:
                hints.fixes[failure[0].n].append(fixes.with_id(kind, fix_id))
    return hints


def _until(entries: Sequence[Entry], moment: float) -> list[Entry]:
    time = iso_time(datetime.fromtimestamp(moment, UTC))
    return [entry for entry in entries if entry.time and entry.time <= time]


def _as_typed(text: str) -> Markup:
    """Markdown would mangle a pasted log, so a person's words must plainly be written in it."""
    if _MARKDOWN.search(text):
        return rendered(text)
    return Markup('<p class="text">{}</p>').format(text)


def _headline(text: str) -> str:
    """The first heading, if one comes early, or else the opening words."""
    heading = re.search(r"^#{1,3} (.+)", text[:500], re.MULTILINE)
    return plain(heading[1] if heading else text[:500])


# Making a memory of a finding in its summary, or of any passage


class Finding(NamedTuple):
    title: str
    text: str
    type: str
    files: list[str]


def _findings_of(session: Session) -> dict[str, Finding]:
    """What might be worth a memory: each failed command with its fix, and each conclusion."""
    found, files = {}, session.changed_files
    for number, failed in enumerate(session.failures, 1):
        text = f"`{failed.command}` failed:\n\n{_indented(failed.output)}\n\n{failed.fix}".strip()
        title = f"{one_line(failed.command, 80)} failed"
        found[f"failure-{number}"] = Finding(title, text, "mistake", _cited(files, text))
    for number, text in enumerate(session.conclusions, 1):
        cited = _cited(files, text)
        found[f"conclusion-{number}"] = Finding(_title(text), text, "code_fact", cited)
    return found


def finding_named(visit: Visit, session: Session, name: str) -> Finding:
    """One of the summary's, or the passage of the conversation that has this number."""
    if finding := _findings_of(session).get(name):
        return finding
    entries = _conversation_of(caught_up(visit)[0], session)
    entry = _entry_numbered(entries, name)
    if entry.kind == "edit":
        text = f"`{entry.subject}` was given these lines:\n\n{_indented(entry.text)}"
        title = f"A change to {PurePath(entry.subject).name}"
        return Finding(title, text, "code_fact", _cited([entry.subject], text))
    if entry.kind in COMMANDS:
        outcome, type = ("failed", "mistake") if entry.kind == "failure" else ("passed", "pattern")
        text = f"`{entry.subject}` {outcome}:\n\n{_indented(entry.text)}".rstrip(":\n")
        return Finding(f"{one_line(entry.subject, 80)} {outcome}", text, type, [])
    if entry.speaker == "user":
        about = f"About: {entry.subject}" if entry.subject else ""
        return Finding(_title(entry.text), f"{entry.text}\n\n{about}".strip(), "decision", [])
    in_turn = takewhile(lambda e: e.kind != "request", (e for e in entries[::-1] if e.n < entry.n))
    edited = [earlier.subject for earlier in in_turn if earlier.kind == "edit"]
    type = "decision" if entry.kind == "plan" else "code_fact"
    return Finding(_title(entry.text), entry.text, type, _cited(edited, entry.text))


def take_from_session(visit: Visit) -> None:
    """What this visit saves keeps the branch, the commit and the code of the form's session."""
    session, name = session_named(visit, visit.form["session"]), visit.form.get("finding", "")
    citation = session.record.code + (f"#{name}" if name.isdecimal() else "")
    visit.editor = replace(visit.editor, origin=Origin(session.record, citation))


def _cited(changed: Sequence[str], text: str) -> list[str]:
    """Of the repository's files that were changed, those that the text names, or else the first."""
    ours = [path for path in dict.fromkeys(changed) if not PurePath(path).anchor]
    return ([path for path in ours if PurePath(path).name in text] or ours)[:MAX_CITED_FILES]


def _title(text: str) -> str:
    """The first sentence, or more if that is only a "Done"."""
    words = plain(text[:1000], with_headings=True)
    end = re.search(r"[.:]?\n|\. ", words[MIN_TITLE_CHARS:])
    return one_line(words[: MIN_TITLE_CHARS + end.start()] if end else words, 100)


def _indented(output: str) -> str:
    return textwrap.indent(output, "    ")
