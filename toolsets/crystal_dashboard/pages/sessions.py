"""The sessions that agents had, and what a memory can be made of."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from starlette.responses import Response

from crystal_dashboard.rendering import plain
from crystal_dashboard.visit import EVERY_NAMESPACE, NotFound, Notice, Visit, url
from crystal_history.conversation import COMMANDS, entries_in
from crystal_history.history import History
from crystal_history.keeping import keep_up
from crystal_host import HostError, describe, one_line
from crystal_records import Record
from crystal_records.sessions.session import ENDINGS, Session
from crystal_records.sessions.store import Sessions
from crystal_records.writing.writer import Origin, Outdated, version_of

MAX_CITED_FILES = 5
MIN_TITLE_CHARS = 20


class Finding(NamedTuple):
    title: str
    text: str
    type: str
    files: Sequence[str] = ()


def timeline(visit: Visit) -> Response:
    caveat, kept = capture(visit), Sessions(visit.vault)
    namespaces = sorted({*kept.namespaces(), visit.vault.namespace()})
    chosen = namespaces if visit.namespace == EVERY_NAMESPACE else [visit.namespace]
    found = [session for name in chosen for session in kept.latest(name)]
    branches = sorted({session.branch for session in found} - {""})
    found = [session for session in found if visit.query.get("branch", "") in ("", session.branch)]
    found.sort(key=lambda session: session.last_active, reverse=True)
    on_page = found[visit.offset : visit.page_end]
    return visit.render(
        "sessions.html",
        sessions=[(session, offered_to(visit, session)) for session in on_page],
        total=len(found),
        more=len(found) > visit.page_end,
        namespaces=sorted({*namespaces, visit.namespace} - {EVERY_NAMESPACE}),
        branches=branches,
        endings=ENDINGS,
        caveat=caveat,
    )


def forget_session(visit: Visit) -> Response:
    shown = session_named(visit, visit.form.get("id", ""))
    if visit.form.get("version") != session_version(shown):
        raise Outdated("This session went on while you had it open, so it was not forgotten.")
    reply = visit.call("forget-session", id=shown.id).text
    return visit.tell(Notice(reply), url("/sessions", namespace=shown.namespace))


def capture(visit: Visit) -> str:
    """Read what no hook has, as the `sessions` commands do. Returns what may still be missing."""
    if not (found := visit.host.catalog().named("capture-sessions")):
        return ""
    try:
        # Not a call, since looking at a page does not belong in the activity log.
        return found.tool.run({}, visit.context("vault")).text
    except (HostError, OSError) as error:
        return f"The latest sessions could not be read. {describe(error)}"


def caught_up(visit: Visit) -> tuple[History, str]:
    """The history as `sessions search` sees it, and what may still be missing from it."""
    caveat, history = capture(visit), History(visit.vault.context)
    try:
        return history, keep_up(history) or caveat
    except (HostError, OSError) as error:
        return history, describe(error)


def namespaces_of(visit: Visit, history: History) -> list[str]:
    """Those whose sessions the chosen namespace stands for."""
    if visit.namespace == EVERY_NAMESPACE:
        return [*history.own_namespaces, *history.sessions.namespaces()]
    is_own = visit.namespace == history.own_namespaces[0]
    return history.own_namespaces if is_own else [visit.namespace]


def session_named(visit: Visit, key: str) -> Session:
    if found := Sessions(visit.vault).get(key):
        return found
    raise NotFound("That session is not kept. It may have been forgotten, or have expired.")


def findings_of(session: Session) -> dict[str, Finding]:
    """What might be worth a memory: each failed command with its fix, and each conclusion."""
    found, files = {}, session.changed_files
    for number, failed in enumerate(session.failures, 1):
        text = f"`{failed.command}` failed:\n\n{_indented(failed.output)}\n\n{failed.fix}".strip()
        title = f"{one_line(failed.command, 80)} failed"
        found[f"failure-{number}"] = Finding(title, text, "mistake", _cited(files, text))
    for number, text in enumerate(session.conclusions, 1):
        found[f"conclusion-{number}"] = Finding(
            _title(text), text, "code_fact", _cited(files, text)
        )
    return found


def finding_named(visit: Visit, session: Session, name: str) -> Finding:
    """One of the summary's, or the passage of the conversation that has this number."""
    if finding := findings_of(session).get(name):
        return finding
    entries = entries_in(History(visit.vault.context).file_of(session.id))
    if not (entry := next((entry for entry in entries if str(entry.n) == name), None)):
        raise NotFound("That passage is not kept. Open the session again, and choose one.")
    if entry.kind == "edit":
        text = f"`{entry.subject}` was given these lines:\n\n{_indented(entry.text)}"
        title = f"A change to {PurePath(entry.subject).name}"
        return Finding(title, text, "code_fact", _cited([entry.subject], text))
    if entry.kind in COMMANDS:
        outcome, type = ("failed", "mistake") if entry.kind == "failure" else ("passed", "pattern")
        text = f"`{entry.subject}` {outcome}:\n\n{_indented(entry.text)}".rstrip(":\n")
        return Finding(f"{one_line(entry.subject, 80)} {outcome}", text, type)
    if entry.speaker == "user":
        about = f"About: {entry.subject}" if entry.subject else ""
        return Finding(_title(entry.text), f"{entry.text}\n\n{about}".strip(), "decision")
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


def offered_to(visit: Visit, session: Session) -> list[Record | None]:
    """None stands for a memory that has been forgotten since."""
    return list(map(visit.vault.get, session.record.items("offered")))


def session_version(session: Session) -> str:
    return version_of(ascii([session.record.fields, session.record.content]).encode())
