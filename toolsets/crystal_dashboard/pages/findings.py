"""Making a memory of a session: of a finding in its summary, or of any passage."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from crystal_dashboard.pages.sessions import (
    caught_up,
    conversation_of,
    entry_numbered,
    session_named,
)
from crystal_dashboard.rendering import plain
from crystal_dashboard.visit import Visit
from crystal_history.conversation import COMMANDS
from crystal_host import one_line
from crystal_records.sessions.session import Session
from crystal_records.writing.writer import Origin

MAX_CITED_FILES = 5
MIN_TITLE_CHARS = 20


class Finding(NamedTuple):
    title: str
    text: str
    type: str
    files: list[str]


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
    entries = conversation_of(caught_up(visit)[0], session)
    entry = entry_numbered(entries, name)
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
