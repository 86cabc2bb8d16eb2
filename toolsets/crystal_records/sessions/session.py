"""A captured session: what its record means, and the lines that show it inside a reply's fence."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from crystal_agents.commands import failing_lines
from crystal_host import one_line, short_hash
from crystal_records.markdown.frontmatter import iso_time, parse_time
from crystal_records.model.reach import SESSIONS_PREFIX
from crystal_records.model.record import UPDATED_BY, Record
from crystal_records.search.terms import meaningful_terms, terms
from crystal_records.sessions import body

ENDINGS = {
    "answered": "ended with an answer",
    "quota": "stopped at its usage limit",
    "error": "stopped on an error",
    "interrupted": "was interrupted",
    "mid-turn": "was last seen in the middle of a turn",
}

TITLE_CHARS = 80
MAX_FILES = 12
OUTPUT_CHARS = 300
SHOWN_FOR = timedelta(days=14)
"""For how long a briefing may tell of a session."""

CLOCK_MARGIN = timedelta(minutes=2)
"""A time that is further ahead than this was noted by a wrong clock."""

_CAPTURED_KEYS = {
    *("id", "kind", "namespace", "agent", "title", "created", "updated", "revision", "visibility"),
    *("validity", "memory_type", "session", "folder", "branch", "commit", "last_active", "ending"),
    *("changed_files", "unfinished_command", "offered", "captured", "agent-written"),
}
_IDS = uuid.UUID("6f1d3c0e-52b7-4a39-9d47-0c8e5b7a21f4")


def record_id(client: str, session_id: str) -> str:
    """The same wherever and however often the session is captured."""
    return str(uuid.uuid5(_IDS, ascii([client, session_id])))


def digest_of(record: Record) -> str:
    """Of all that a person might edit. It is kept in the record's `captured` field."""
    skipped = ("captured", "updated", "revision", "namespace", UPDATED_BY)
    fields = {name: value for name, value in record.fields.items() if name not in skipped}
    return _digest(json.dumps(fields, sort_keys=True) + record.content)


def _digest(text: str) -> str:
    return short_hash(text.strip(), 12)


class FailedCommand(NamedTuple):
    command: str
    output: str
    passed_later: bool
    fix: str = ""
    """What the agent concluded in the turn that made it pass."""

    repairs: Sequence[str] = ()
    has_edits_since: bool = False
    turn: int = 0
    """Zero if it is not known."""


class Exchange(NamedTuple):
    """One turn, as its record has it."""

    number: int
    request: str
    remarks: list[str]
    report: str
    conclusion: str
    is_answered: bool
    proposal: str
    proposal_status: str


@dataclass(frozen=True)
class Session:
    record: Record
    is_shared: bool
    """Whether it is kept in the vault, and not only on this machine."""

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def namespace(self) -> str:
        """That of the workspace in which it ran."""
        return self.record.namespace.removeprefix(SESSIONS_PREFIX)

    @property
    def agent(self) -> str:
        return one_line(self.record.agent, 50)

    @property
    def branch(self) -> str:
        return self.record.text("branch")

    @property
    def folder(self) -> str:
        return self.record.text("folder")

    @property
    def started(self) -> datetime:
        return self.record.created

    @cached_property
    def last_active(self) -> datetime:
        return parse_time(self.record.text("last_active")) or self.record.updated

    @property
    def ending(self) -> str:
        """One of `ENDINGS`. A person marks a session as done by writing any other word."""
        return self.record.text("ending").strip().lower()

    @cached_property
    def is_edited(self) -> bool:
        """Whether a person has changed it since it was captured."""
        record, captured = self.record, self.record.text("captured")
        if captured == _digest(record.content):
            # Release 0.2 noted only the content.
            title = one_line(next(iter(self.requests), ""), TITLE_CHARS) or record.title
            has_new_key = record.private or not _CAPTURED_KEYS.issuperset(record.fields)
            return self.ending not in ENDINGS or has_new_key or record.title != title
        # A session that a server received has no digest.
        return captured != digest_of(record) if captured else not self.is_shared

    def has_expired(self, cutoff: datetime) -> bool:
        """A session that a person has edited is theirs to delete."""
        return self.last_active < cutoff and not self.is_edited

    @property
    def changed_files(self) -> list[str]:
        """From the top of `folder`, if they are inside it."""
        return self.record.items("changed_files")

    def has_changed(self, path: str, top: Path) -> bool:
        """`path` starts at `top`. The session may have run below that, or in another worktree."""
        names = self.changed_files
        return path in names or any(Path(self.folder, name) == top / path for name in names)

    @property
    def earlier_files(self) -> int:
        """How many of `changed_files`, from the first, belong to requests that were answered."""
        count = str(self.record.fields.get("earlier_files"))[:9]
        return int(count) if count.isdecimal() else 0

    @property
    def requests(self) -> list[str]:
        return list(map(body.unquoted, self._numbered(body.REQUEST)))

    @property
    def conclusions(self) -> list[str]:
        return list(map(body.unquoted, self._numbered(body.CONCLUSION)))

    @cached_property
    def exchanges(self) -> list[Exchange]:
        numbers = sorted(set(map(body.turn_of, self._parts)) - {0})
        return [self._exchange(number, is_last=number == numbers[-1]) for number in numbers]

    @property
    def proposal(self) -> Exchange | None:
        """The turn that holds the latest plan in prose."""
        return next((turn for turn in reversed(self.exchanges) if turn.proposal), None)

    @property
    def last_passed(self) -> str:
        return body.unquoted(self._parts.get(body.LAST_PASSED, ""))

    @property
    def has_spoken_since_request(self) -> bool:
        kinds = (heading.rpartition(" ")[0] for heading in reversed(self._parts))
        latest = next((kind for kind in kinds if kind in (body.REQUEST, body.CONCLUSION)), "")
        return latest == body.CONCLUSION

    @property
    def failures(self) -> list[FailedCommand]:
        found = []
        for text in self._numbered(body.FAILURE):
            lines = text.splitlines()
            command = body.unquoted("\n".join(line for line in lines if line.startswith(">")))
            output = "\n".join(line[4:] for line in lines if line.startswith("    "))
            turn = text.rpartition(f"\n{body.SEE_FIX}")[2].partition(".")[0]
            fix = body.unquoted(self._parts.get(f"{body.CONCLUSION} {turn}", ""))
            ran_in = re.findall(rf"(?m)^{body.RAN_IN_TURN}(\d{{1,9}})", text)
            failed = FailedCommand(
                command,
                output,
                body.PASSED_LATER in lines,
                fix,
                repairs=re.findall(f"(?m)^{body.REPAIR}(.+)", text),
                has_edits_since=body.EDITS_SINCE in lines,
                turn=int(ran_in[-1]) if ran_in else 0,
            )
            found.append(failed)
        return found

    @property
    def has_plan(self) -> bool:
        return body.PLAN in self._parts or bool(self.proposal)

    @property
    def open_steps(self) -> list[str]:
        lines = self._parts.get(body.PLAN, "").splitlines()
        return [line[len(body.OPEN_STEP) :] for line in lines if line.startswith(body.OPEN_STEP)]

    @property
    def has_work(self) -> bool:
        """Whether it holds more than a request."""
        return bool(self.changed_files or self.conclusions or self.failures or self.has_plan)

    def described(self) -> dict[str, Any]:
        """What a list or a timeline shows of it, as JSON."""
        return {
            "id": self.id,
            "code": self.record.code,
            "title": self.record.title,
            "agent": self.agent,
            "session": self.record.text("session"),
            "branch": self.branch,
            "commit": self.record.text("commit"),
            "folder": self.folder,
            "started": iso_time(self.started),
            "last_active": iso_time(self.last_active),
            "ending": self.ending,
            "changed_files": self.changed_files,
            "offered": self.record.items("offered"),
            "shared": self.is_shared,
        }

    @cached_property
    def _parts(self) -> body.Parts:
        return body.split(self.record.content)

    def _exchange(self, number: int, is_last: bool) -> Exchange:
        def part(kind: str) -> str:
            return self._parts.get(f"{kind} {number}", "")

        lines = part(body.PROPOSAL).splitlines()
        statuses = {sentence: status for status, sentence in body.PROPOSAL_STATUSES.items()}
        return Exchange(
            number,
            body.unquoted(part(body.REQUEST)),
            body.unquoted(part(body.REMARKS)).splitlines(),
            body.unquoted(part(body.REPORT)),
            body.unquoted(part(body.CONCLUSION)),
            self.ending == "answered" if is_last else not part(body.CUT_SHORT),
            body.unquoted("\n".join(line for line in lines if line.startswith(">"))),
            next((statuses[line] for line in reversed(lines) if line in statuses), "proposed"),
        )

    def _numbered(self, name: str) -> list[str]:
        return [text for heading, text in self._parts.items() if heading.rpartition(" ")[0] == name]


def heading(session: Session, state: str = "") -> str:
    branch = f" on branch {one_line(session.branch, 100)}" if session.branch else ""
    state = state or ENDINGS.get(session.ending, "is over")
    return (
        f"- [{one_line(session.record.code, 100)}] A {session.agent} session{branch} {state} "
        f"(last active {session.last_active:%Y-%m-%d %H:%M} UTC)."
    )


def both_ends(text: str, limit: int) -> str:
    """On one line. A question or a next step usually comes last."""
    text, half = one_line(text), limit // 2 - 4
    return text if len(text) <= limit else f"{text[:half]} [...] {text[-half:]}"


def labelled(label: str, text: str, limit: int) -> list[str]:
    return [f"  {label}: {one_line(text, limit)}"] if text.strip() else []


def files_line(label: str, paths: Sequence[str], most: int = MAX_FILES) -> list[str]:
    more = f", and {len(paths) - most} more" if paths[most:] else ""
    names = ", ".join(one_line(path, 120) for path in paths[:most])
    return [f"  {label}: {names}{more}"] if paths else []


def failure_line(failed: FailedCommand) -> str:
    label = "Failed, then passed" if failed.passed_later else "Failed"
    output, line = one_line(failed.output), f"  {label}: `{one_line(failed.command, 200)}`"
    if failed.has_edits_since and not failed.passed_later:
        line += ", and not run again after later edits"
    end = f"...{output[-OUTPUT_CHARS:]}" if output[OUTPUT_CHARS:] else output
    telling = one_line("".join(failing_lines(failed.output)[:1]))
    if telling not in end:
        return f"{line}, with: {output[output.find(telling) :][:OUTPUT_CHARS]}"
    return f"{line}, ending: {end}" if end else line


def last_said(sessions: Sequence[Session], limit: int = 400) -> list[str]:
    """An earlier turn's "Done" must not pass for the answer to the latest request."""
    speaker = next((session for session in reversed(sessions) if session.conclusions), None)
    if not speaker:
        return []
    is_current = speaker is sessions[-1] and speaker.has_spoken_since_request
    label = "Last said" if is_current else "Said before the latest request"
    return labelled(label, both_ends(speaker.conclusions[-1], limit), limit)


def _failure_asked_about(session: Session, query: str) -> list[str]:
    """The one that shares most words with the question, or else the last, and what fixed it."""
    asked = set(meaningful_terms(query))

    def shared(failed: FailedCommand) -> int:
        return len(asked.intersection(terms(f"{failed.command} {failed.output}")))

    if (best := max(reversed(session.failures), key=shared, default=None)) is None:
        return []
    repairs = "; ".join(best.repairs) if best.passed_later else ""
    is_last_said = [best.fix] == session.conclusions[-1:]
    return [
        failure_line(best),
        *labelled("Run before it passed", repairs, 400),
        *labelled("Said once it passed", "" if is_last_said else best.fix, 400),
    ]


def in_recall(session: Session, query: str, passage: str) -> str:
    requests = session.requests or [""]
    return "\n".join(
        [
            heading(session),
            *labelled("Request", requests[0], 300),
            *labelled("Latest request", requests[-1] if requests[1:] else "", 200),
            *labelled("Matched", passage, 400),
            *files_line("Changed", session.changed_files),
            *_failure_asked_about(session, query),
            *labelled("Next steps", "; ".join(session.open_steps), 300),
            *last_said([session]),
        ]
    )
