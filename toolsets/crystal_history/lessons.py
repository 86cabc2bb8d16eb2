"""What history proposes for a project, and a person's yes or no to each proposal."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Literal, NamedTuple

from crystal_history import checks
from crystal_history.conversation import Entry
from crystal_history.corrections import MIN_SESSIONS, QUOTES, Group, corrections
from crystal_history.dismissals import dismissals_file, dismissed_ids, id_of
from crystal_history.fixes import Fix
from crystal_history.full_host import known_fixes
from crystal_history.history import History
from crystal_history.index import Index, Place, Scope, key_of
from crystal_history.indexing import TYPED, terms_of
from crystal_host import HostError, atomic_write, locked, one_line
from crystal_records import Record
from crystal_records.markdown.frontmatter import Value
from crystal_records.model.where import current
from crystal_records.publishing import QUOTES_SESSION
from crystal_records.render import fenced, inert_lines
from crystal_records.sessions.session import Session
from crystal_records.sessions.state import State

TAG = "lesson"
"""An accepted lesson is a memory with this tag, and with "lesson-ID" for each that it settles."""

STRONG = 2.0
"""The score from which a proposed rule is said to wait."""

EVIDENCE_CHARS, RULE_CHARS, TITLE_CHARS = 23_900, 2000, 120
MAX_CITED, MAX_ACCEPTED, BRIEFED_SESSIONS, BRIEFED_RULES = 5, 1000, 4, 5
HOW_TO_TERMS = 4
LEADING_RULES, LEADING_FIXES, STEP_CHARS = 30, 3, 160

_STEPS = {"said": "The agent said:", "edit": "It edited"}


class Quote(NamedTuple):
    session: Session
    text: str
    n: int = 0
    """The number of its entry, from which `recall` can read on."""

    refused: str = ""
    place: Place = Place(0, 0)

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
    quotes: list[Quote]
    is_strong: bool = True
    """Whether it is among the few of its kind that lead the list."""

    @property
    def id(self) -> str:
        return self.ids[0]

    @property
    def codes(self) -> list[str]:
        """Of its sessions."""
        return list(dict.fromkeys(quote.session.record.code for quote in self.quotes))

    def is_among(self, ids: set[str]) -> bool:
        return self.id in ids or 2 * len(ids.intersection(self.ids)) >= len(self.ids)

    def lines(self) -> list[str]:
        """A heading and the best different quotes, safe to show inside the fence."""
        heading = f"[{self.id}] {self.kind}, {self.reason}"
        heading += f", in {len(self.codes)} sessions" if self.codes[1:] else ""
        different = {quote.text.lower(): quote for quote in reversed(self.quotes)}
        best = [quote for quote in self.quotes if different[quote.text.lower()] is quote]
        return inert_lines("\n".join([heading, *(quote.line for quote in best[:QUOTES])]))

    def described(self) -> dict[str, object]:
        quotes = [{"code": quote.session.record.code, "text": quote.text} for quote in self.quotes]
        about = {"id": self.id, "kind": self.kind, "text": self.text, "reason": self.reason}
        return about | {"sessions": self.codes, "quotes": quotes}


class Lessons:
    """Those of the workspace's project, or of another namespace."""

    def __init__(self, history: History, namespace: str | None = None) -> None:
        self._history, self._vault = history, history.vault
        own = history.own_namespaces
        self._namespaces = own if namespace in (None, own[0]) else [str(namespace)]

    def proposed(self) -> list[Lesson]:
        """What nobody has decided on. Rules lead, since only they need a yes to take effect."""
        settled = self._settled()
        lessons = [lesson for lesson in self._all if not lesson.is_among(settled)]
        return sorted(lessons, key=lambda lesson: not lesson.is_strong)

    def dismissed(self) -> list[Lesson]:
        ids = dismissed_ids(self._history.folder)
        return [lesson for lesson in self._all if lesson.is_among(ids)]

    def commands(self) -> list[tuple[checks.Check, Lesson]]:
        """The most used first, without those that were dismissed."""
        ids = dismissed_ids(self._history.folder)
        return [(check, lesson) for check, lesson in self._commands if lesson.id not in ids]

    def how_to(self, question: str) -> list[str]:
        """The lines of the commands that a question such as "how do we run the tests" is about."""
        asked = set(terms_of(question.replace("linter", "lint").replace("formatter", "format")))
        asked -= set(terms_of("run command use project repo code suite unit here locally app"))
        if len(asked) > HOW_TO_TERMS:
            return []
        about = {
            check: asked.intersection(terms_of(f"{check.purpose} {check.command}"))
            for check, _ in self.commands()
        }
        # A question that is mostly about something else only happens to say "test".
        if 2 * len(set[str]().union(*about.values())) < len(asked):
            return []
        return checks.lines_of(check for check, shared in about.items() if shared or not asked)

    def evidence(self) -> str:
        """What people said, for their own agent to word."""
        lines, room = [], EVIDENCE_CHARS - len(fenced(""))
        settled = self._settled()
        for lesson in (rule for rule in self._rules if not rule.is_among(settled)):
            block = "\n".join(lesson.lines())
            if len(block) < room:
                lines.append(block)
                room -= len(block) + 1
        return fenced("\n".join(lines)) if lines else "No corrections wait to be worded."

    def accept(self, lesson_id: str, text: str | None = None) -> Record:
        """Make it a pinned memory. Accepting it again keeps that memory, or rewords it."""
        lesson = self._named(lesson_id)
        wording = (lesson.text if text is None else text).strip()
        if not 3 <= len(wording) <= RULE_CHARS:
            raise HostError(f"Word the rule in 3 to {RULE_CHARS:,} characters.")
        # The briefing shows both, so the content repeats only a rule that the title cuts short.
        title = one_line(self._vault.redact(wording), TITLE_CHARS)
        cited = f"Learnt from the sessions {', '.join(lesson.codes[:MAX_CITED])}."
        content = cited if title == wording else f"{wording}\n\n{cited}"
        fields: dict[str, Value] = {"title": title, "pinned": True}
        fields[QUOTES_SESSION] = True if lesson.kind != "command" and text is None else None
        with self._vault.writing(alone=True) as writer:
            same = (record for record in self._accepted() if _ids_of(record) & set(lesson.ids))
            if (found := next(same, None)) and (record := writer.load(found.id)):
                record = record if text is None else writer.update(record, fields, content)
            else:
                fields |= {"agent": "user", "memory_type": "pattern", "importance": 4}
                # With several ids, it stays settled when its first sessions are forgotten.
                fields["tags"] = [TAG, *(f"{TAG}-{one}" for one in lesson.ids[:MAX_CITED])]
                record = writer.create(self._namespaces[0], "note", fields, content)
        self.leave_for_briefing()
        return record

    def dismiss(self, lesson_id: str, undo: bool = False) -> Lesson:
        lesson, context = self._named(lesson_id), self._history.context
        lock = State(context.host.places.home).folder / "lessons-lock"
        with locked(lock, context.deadline, "the dismissed lessons"):
            ids = dismissed_ids(self._history.folder)
            ids = ids.difference(lesson.ids) if undo else ids.union(lesson.ids)
            atomic_write(dismissals_file(self._history.folder), json.dumps(sorted(ids)).encode())
        self.leave_for_briefing()
        return lesson

    def leave_for_briefing(self) -> None:
        """Write the few rows from which a session's start tells of commands and proposals."""
        project, settled = self._namespaces[0], self._settled()
        rows = [
            (check.purpose, check.key, checks.MIN_SESSIONS, lesson)
            for check, lesson in self.commands()
            if check.purpose != "run" and lesson.id not in settled
        ]
        with self._history.index() as index:
            # Grouping is slow in a large history, so it waits until that has grown by 1%.
            among = index.among("place", self._sessions)
            typed = index.value(f"SELECT count(*) FROM traces WHERE key = ? AND {among}", TYPED)
            state = key_of(str(int(100 * math.log1p(typed))), *sorted(settled))
            if is_grouped := index.note(f"grouped {project}") != state:
                waiting = [r for r in self._rules if r.is_strong and not r.is_among(settled)]
                for n, rule in enumerate(waiting[:BRIEFED_RULES]):
                    rows.append(("rule", n, min(len(rule.codes), MIN_SESSIONS), rule))
            with index.transaction():
                sql = "DELETE FROM briefed WHERE project = ? AND (? OR kind != 'rule')"
                index.rows(sql, project, is_grouped)
                for *about, lesson in rows:
                    _leave(index, (project, *about), lesson.quotes)
                index.set_note(f"grouped {project}", state)

    def _named(self, lesson_id: str) -> Lesson:
        if lesson := next((one for one in self._all if lesson_id.lower() in one.ids), None):
            return lesson
        raise HostError(
            f'There is no lesson "{one_line(lesson_id, 40)}" here. '
            "`crystal-host lessons list` shows their ids."
        )

    def _settled(self) -> set[str]:
        return dismissed_ids(self._history.folder).union(*map(_ids_of, self._accepted()))

    def _accepted(self) -> list[Record]:
        first, *others = self._namespaces
        where = current(first, also_in=others, tags=[TAG], private=True)
        return self._vault.newest(where, MAX_ACCEPTED)

    @cached_property
    def _sessions(self) -> dict[int, Session]:
        """Those that may be shown, by their number in the index."""
        if not self._history.exists:
            return {}
        with self._history.index() as index:
            ids = index.sessions_in(Scope(self._namespaces))
        shown = self._history.shown_in(self._namespaces)
        return {number: shown[record_id] for number, record_id in ids.items() if record_id in shown}

    @property
    def _all(self) -> list[Lesson]:
        return [*self._rules, *(lesson for _, lesson in self._commands), *self._fixes]

    @cached_property
    def _fixes(self) -> list[Lesson]:
        if not self._sessions or self._namespaces != self._history.own_namespaces:
            return []
        by_code = {session.record.code: session for session in self._sessions.values()}
        with known_fixes(self._history) as fixes:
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
        quotes = [Quote(session, text, e.n) for text, e in zip(said, entries, strict=True)]
        reason = f"worked in {fix.sessions} session(s)"
        return Lesson([self._id(fix.error.kind)], "fix", "\n".join(said), reason, quotes, is_strong)

    def _id(self, key: int) -> str:
        return id_of(key, self._namespaces[0])

    @cached_property
    def _rules(self) -> list[Lesson]:
        if not self._sessions:
            return []
        with self._history.index() as index:
            groups = corrections(self._history, index, self._sessions)
        return [_rule(group, n < LEADING_RULES) for n, group in enumerate(groups)]

    @cached_property
    def _commands(self) -> list[tuple[checks.Check, Lesson]]:
        return list(self._find_commands()) if self._sessions else []

    def _find_commands(self) -> Iterator[tuple[checks.Check, Lesson]]:
        with self._history.index() as index:
            passing = checks.passing(index, self._sessions)
        most, forms = dict[str, int](), set[str]()
        for key, places in passing.items():
            session = self._sessions[places[0].session]
            if not (check := checks.check_at(self._history, session, places[0], key)):
                continue
            usual = most.setdefault(check.purpose, len(places))
            if len(places) < checks.MIN_SHARE * usual or check.form in forms:
                continue
            forms.add(check.form)
            quotes = [
                Quote(self._sessions[place.session], check.text, place=place) for place in places
            ]
            text = f"To {check.purpose}, run `{check.text}`."
            yield (
                check,
                Lesson([self._id(key)], "command", text, f"passed as {check.purpose}", quotes),
            )


def _rule(group: Group, is_leading: bool) -> Lesson:
    ids = [saying.id for saying in sorted(group.sayings, key=lambda saying: saying.entry.time)]
    quotes = [
        Quote(session, text, entry.n, _refused(entry), place)
        for session, place, entry, text, _ in group.sayings
    ]
    is_strong = is_leading and group.score >= STRONG
    return Lesson(ids, "rule", quotes[0].text, group.reason, quotes, is_strong)


def _refused(entry: Entry) -> str:
    """The command or tool, or of a file only its name."""
    subject = entry.subject if entry.kind == "refusal" else ""
    return subject if " " in subject else PurePath(subject).name


def _ids_of(record: Record) -> set[str]:
    return {tag.removeprefix(f"{TAG}-") for tag in record.tags if tag.startswith(f"{TAG}-")}


def _leave(index: Index, about: Sequence[object], quotes: Sequence[Quote]) -> None:
    """A session that was forgotten meanwhile gets no row."""
    places = list({quote.place.session: quote.place for quote in quotes}.values())
    sql = "INSERT INTO briefed SELECT ?, ?, ?, ?, ?, number FROM sessions WHERE number = ?"
    index.many(sql, [(*about, place.row, place.session) for place in places[:BRIEFED_SESSIONS]])
