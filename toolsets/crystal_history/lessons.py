"""What history proposes for a project, and a person's yes or no to each proposal."""

import json
import math
from collections.abc import Sequence

from crystal_history import checks
from crystal_history.corrections import MIN_SESSIONS
from crystal_history.findings import Citation, Findings, Lesson
from crystal_history.fixes import dismissals_file, dismissed_ids
from crystal_history.history import History
from crystal_history.index import Index, key_of
from crystal_history.indexing import TYPED, terms_of
from crystal_host import HostError, atomic_write, locked, one_line
from crystal_records import Record
from crystal_records.markdown.frontmatter import Value
from crystal_records.model.where import current
from crystal_records.publishing import QUOTES_SESSION, without_citation
from crystal_records.render import fenced
from crystal_records.sessions.state import State

TAG = "lesson"
"""An accepted lesson is a memory with this tag, and with "lesson-ID" for each that it settles."""

EVIDENCE_CHARS, RULE_CHARS, TITLE_CHARS = 23_900, 2000, 120
MAX_CITED, MAX_ACCEPTED, BRIEFED_SESSIONS, BRIEFED_RULES = 5, 1000, 4, 5
HOW_TO_TERMS = 4


class Lessons:
    """Those of the workspace's project, or of another namespace."""

    def __init__(self, history: History, namespace: str | None = None) -> None:
        self._history, self._vault = history, history.vault
        self.found = Findings(history, namespace)
        """Slow to find, so a long-lived caller may put earlier ones here that still hold."""

        self._namespaces = self.found.namespaces

    def proposed(self) -> list[Lesson]:
        """What nobody has decided on. Rules lead, since only they need a yes to take effect."""
        settled = self._settled()
        lessons = [lesson for lesson in self.found.all if not lesson.is_among(settled)]
        return sorted(lessons, key=lambda lesson: not lesson.is_strong)

    def dismissed(self) -> list[Lesson]:
        ids = dismissed_ids(self._history.folder)
        return [lesson for lesson in self.found.all if lesson.is_among(ids)]

    def accepted(self) -> list[tuple[Lesson, Record]]:
        """Each as its memory words it, the newest first. It outlasts its sessions."""
        by_id = {one: lesson for lesson in self.found.all for one in lesson.ids}
        pairs = []
        for record in self._accepted():
            if ids := sorted(_ids_of(record)):
                unquoted = Lesson(ids, "rule", "", "its sessions are not kept", [])
                lesson = next((by_id[one] for one in ids if one in by_id), unquoted)
                pairs.append((lesson._replace(ids=ids, text=_wording_of(record)), record))
        return pairs

    def commands(self) -> list[tuple[checks.Check, Lesson]]:
        """The most used first, without those that were dismissed."""
        ids = dismissed_ids(self._history.folder)
        return [(check, lesson) for check, lesson in self.found.commands if lesson.id not in ids]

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
        for lesson in (rule for rule in self.found.rules if not rule.is_among(settled)):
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
        content = content if lesson.codes else wording
        fields: dict[str, Value] = {"title": title, "pinned": True}
        fields[QUOTES_SESSION] = True if lesson.kind != "command" and text is None else None
        grounds = self._vault.grounds(self._namespaces[0], wording, [])
        with self._vault.writing(alone=True) as writer:
            same = [record for record in self._accepted() if _ids_of(record) & set(lesson.ids)]
            same.sort(key=lambda record: lesson_id.lower() not in _ids_of(record))
            if same and (record := writer.load(same[0].id)):
                # Older sessions that were adopted since give a rule another first id.
                if not lesson.is_among(_ids_of(record)):
                    record = writer.update(record, {"tags": [*record.tags, f"{TAG}-{lesson.id}"]})
                if text is not None:
                    # The same words again do not confirm it, so a stale mark stays.
                    is_reworded = self._vault.redact(wording) != _wording_of(record)
                    record = writer.update(
                        record, fields | (grounds if is_reworded else {}), content
                    )
            else:
                fields |= grounds | {"agent": "user", "memory_type": "pattern", "importance": 4}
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
            among = index.among("place", self.found.sessions)
            typed = index.value(f"SELECT count(*) FROM traces WHERE key = ? AND {among}", TYPED)
            state = key_of(str(int(100 * math.log1p(typed))), *sorted(settled))
            if is_grouped := index.note(f"grouped {project}") != state:
                waiting = [r for r in self.found.rules if r.is_strong and not r.is_among(settled)]
                for n, rule in enumerate(waiting[:BRIEFED_RULES]):
                    rows.append(("rule", n, min(len(rule.codes), MIN_SESSIONS), rule))
            with index.transaction():
                sql = """DELETE FROM briefed WHERE project = ?
                    AND CASE kind WHEN 'rule' THEN ? ELSE ? END"""
                index.rows(sql, project, is_grouped, self.found.is_own)
                for *about, lesson in rows:
                    _leave(index, (project, *about), lesson.quotes)
                index.set_note(f"grouped {project}", state)

    def _named(self, lesson_id: str) -> Lesson:
        for lesson in (*self.found.all, *(lesson for lesson, _ in self.accepted())):
            if lesson_id.lower() in lesson.ids:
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


def _ids_of(record: Record) -> set[str]:
    return {tag.removeprefix(f"{TAG}-") for tag in record.tags if tag.startswith(f"{TAG}-")}


def _wording_of(record: Record) -> str:
    """The title, unless that cuts the rule short."""
    text = without_citation(record.content).strip()
    return text if one_line(text, TITLE_CHARS) == record.title else record.title


def _leave(index: Index, about: Sequence[object], quotes: Sequence[Citation]) -> None:
    """A session that was forgotten meanwhile gets no row."""
    places = list({quote.place.session: quote.place for quote in quotes}.values())
    sql = "INSERT INTO briefed SELECT ?, ?, ?, ?, ?, number FROM sessions WHERE number = ?"
    index.many(sql, [(*about, place.row, place.session) for place in places[:BRIEFED_SESSIONS]])
