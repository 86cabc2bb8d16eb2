"""Fixes: learning them as history is indexed, and the hint for a command that has just failed.

The host and the quick hook both call these functions, and differ only in how they look up sessions.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from crystal_agents.commands import steps_of
from crystal_history.conversation import Entry, conversation_file, entry_at, read_entries
from crystal_history.index import Index, Place, Scope, key_of, lesson_id, rows_of, session_of
from crystal_history.repairs import (
    MAX_STEPS,
    Error,
    errors_in,
    repair_of,
    rule_names,
    telling_steps,
    words_in,
)
from crystal_host.errors import HostError
from crystal_host.util.text import one_line
from crystal_records.model.record import Record
from crystal_records.sessions.state import Offered
from crystal_records.staleness.task_runners import TASK_FILES, defines

HINT_CHARS = 900
ERROR_CHARS, COMMAND_CHARS, SAID_CHARS, LINE_CHARS, EDIT_LINES = 140, 110, 220, 110, 4
# How much of those lengths is used, for how many fixes. The first that fits is taken.
_LAYOUTS = ((1.3, 2), (1, 2), (0.85, 2), (1.3, 1), (1, 1), (0.7, 1), (0.4, 1), (0.1, 1))
MAX_TRIED = 8
MAX_MISSES = 2
"""A fix is dropped once it has let so many more sessions down than it has helped."""

# A program that is named by its path, or a file that is given to an interpreter.
_SCRIPT = r"(?:([\w.-]+/[\w./-]+)|(?!rm|mv|cp|touch|mkdir)\w+ ([\w./-]+\.[a-z]{2}))(?: |$)"
# Without `run`, the word after a package manager may be one of its own commands.
_TASK = r"(?:make|just|task|rake|\w+ run)(?: -s| --silent| -j\d*| -C \S+)* (\w[\w:-]*)(?: |$)"
_PROGRAM = r"(?!(?:source|export|unset|set|alias|eval|exec|exit|command|ulimit|umask)$)[a-z][\w-]*"


class Fix(NamedTuple):
    id: int
    error: Error
    code: str
    """Of the session that found it."""

    failure: Entry
    steps: list[Entry]
    rerun: Entry
    sessions: int
    """In how many an error of this kind was repaired."""

    last_worked: str
    others: Sequence["Fix"] = ()
    """How other sessions repaired it, where they did so in another way."""

    mark: str = ""
    """Such as "stale: app.py has changed since", if the lines that it added are not there."""

    @property
    def hint(self) -> str:
        # Most hooks have nothing to say.
        from crystal_records.render import fenced, inert_lines

        head = (
            f"crystal-host: an error like this was fixed in {self.sessions} session(s), "
            f"last on {self.last_worked[:10]}."
        )
        for share, stories in _LAYOUTS:
            entries = (fix._story(share, fix is self) for fix in (self, *self.others)[:stories])
            text = f"{head}\n" + fenced("\n".join(chain.from_iterable(map(inert_lines, entries))))
            if len(text) <= HINT_CHARS:
                break
        return text

    def _story(self, share: float, is_first: bool) -> str:
        def cut(text: str, chars: int) -> str:
            return one_line(text[: 10 * chars], int(chars * share))

        failed, passed = (cut(run.subject, COMMAND_CHARS) for run in (self.failure, self.rerun))
        opening = f"`{failed}`: {cut(self.error.line, ERROR_CHARS)}" if is_first else "another time"
        mark = f" [{self.mark}]" if self.mark else ""
        lines = [f"- [{cut(self.code, 400)}]{mark} {opening}"]
        for step in self.steps:
            if step.kind == "said" and is_first:
                lines.append(f"agent: {cut(step.text, SAID_CHARS)}")
            elif step.kind == "edit":
                verb = "edited" if step.text else "edited, adding no line,"
                lines.append(f"{verb} {cut(step.subject, LINE_CHARS)}")
                shown = self._best_lines(step)[: EDIT_LINES if is_first else 2]
                lines += (f"+ {cut(line, LINE_CHARS)}" for line in shown)
            elif step.kind == "command":
                lines.append(f"ran `{cut(step.subject, COMMAND_CHARS)}`")
        outcome = "passed" if self.rerun.kind == "command" else "no longer had this error"
        if is_first or len(lines) == 1:
            lines.append(f"then {'it' if passed == failed else f'`{passed}`'} {outcome}")
        return "\n".join(lines)

    @property
    def remedy(self) -> set[str]:
        """The words of what was done."""
        edits = (" ".join(self._best_lines(step)) for step in self.steps if step.kind == "edit")
        commands = [step.subject for step in self.steps if step.kind == "command"]
        return words_in(" ".join([*edits, *commands])) or words_in(self.rerun.subject)

    def _best_lines(self, edit: Entry) -> list[str]:
        added = dict.fromkeys(map(str.strip, edit.text.splitlines()[:200]))
        lines = [line for line in added if len(line) > 2]
        wanted = words_in(self.error.line)
        worth = [len(wanted & words_in(line[:300])) for line in lines]
        start = min(worth.index(max(worth)), max(len(lines) - EDIT_LINES, 0)) if lines else 0
        return lines[start : start + EDIT_LINES]


class _Row(NamedTuple):
    exact: int
    kind: int
    place: int
    id: int
    time: str
    steps: str
    doubt: int
    told: int | None


class Fixes(NamedTuple):
    """Those of one project. `History.fixes` makes one."""

    database: Index
    folder: Path
    namespaces: Sequence[str]
    summary_of: Callable[[str], Record | None]
    """Given a session's id. None if the session may not be shown."""

    workspace: Path | None
    """Where the files and scripts of a fix must still be. None checks nothing."""

    before: str = "9"
    """Only what had happened before this time is known."""

    def all(self) -> list[Fix]:
        """The best for each kind of error, those that worked in most sessions first."""
        kinds = self.database.rows("SELECT DISTINCT kind FROM errors WHERE steps != ''")
        ids = self.database.sessions_in(Scope(self.namespaces))
        found = filter(None, (self._best(ids, kind, kind, 1) for (kind,) in kinds))
        return sorted(found, key=lambda fix: (fix.sessions, fix.last_worked), reverse=True)

    def matching(self, output: str) -> list[Fix]:
        """For the errors in a failed command's output, the most telling error first."""
        ids = self.database.sessions_in(Scope(self.namespaces))
        found = filter(None, (self._best(ids, e.exact, e.kind) for e in errors_in(output)))
        dismissed = dismissed_ids(self.folder)
        return [
            fix for fix in found if lesson_id(fix.error.kind, self.namespaces[0]) not in dismissed
        ]

    def tell(self, output: str, offered: Offered) -> str:
        """The hint for the first of its errors that the session has not been told of."""
        if not (fixes := self.matching(output)):
            return ""
        with offered.locked():
            told = offered.fixes()
            for fix in fixes:
                if fix.error.kind not in told:
                    offered.add_fix(fix.error.kind, fix.id)
                    return fix.hint
        return ""

    def with_id(self, kind: int, fix_id: int) -> Fix | None:
        """One that a session was told, unless the session that found it is gone."""
        ids = self.database.sessions_in(Scope(self.namespaces))
        sql = f"SELECT {', '.join(_Row._fields)} FROM errors WHERE kind = ? AND id = ?"
        for row in map(_Row._make, self.database.rows(sql, kind, fix_id)):
            record_id = ids.get(session_of(row.place))
            if row.steps and record_id:
                return self._read(row, record_id)
        return None

    def _best(
        self, ids: Mapping[int, str], exact: int, kind: int, most: int = MAX_TRIED
    ) -> Fix | None:
        """`most` counts it and the others with which it is compared."""

        def owner(row: _Row) -> str:
            return ids.get(session_of(row.place), "")

        sql = f"""SELECT {", ".join(_Row._fields)} FROM errors WHERE kind = ? AND time < ?
            ORDER BY time DESC"""
        rows = list(map(_Row._make, self.database.rows(sql, kind, self.before)))
        rows = [row for row in rows if owner(row) and self.summary_of(owner(row))]
        worked = [row for row in rows if row.steps]
        helped = {(row.told, owner(row)) for row in worked if row.told}
        let_down = {(row.told, owner(row)) for row in rows if row.told} - helped

        def misses(row: _Row) -> int:
            failed, passed = (sum(row.id == told for told, _ in s) for s in (let_down, helped))
            return max(failed - passed, 0)

        ranked = sorted(worked, key=lambda row: (misses(row), row.doubt + 3 * (row.exact != exact)))
        found: list[Fix] = []
        for row in [row for row in ranked if misses(row) < MAX_MISSES][:MAX_TRIED]:
            fix = self._read(row, owner(row))
            if fix and not (self.workspace and _is_gone(fix, self.workspace)):
                count = len(set(map(owner, worked)))
                found.append(fix._replace(sessions=count, last_worked=worked[0].time))
            if len(found) == most:
                break
        if not found:
            return None
        best = found[0]
        different = (f for f in found if 2 * len(f.remedy & best.remedy) < len(f.remedy))
        # It is shown without its explanation, so it must plainly be about this error.
        named = set(rule_names(best.error.line))
        others = [
            f for f in different if f.remedy & named or len(f.remedy & words_in(f.error.line)) > 1
        ]
        others.sort(key=lambda fix: not fix.remedy & named)
        return best._replace(others=others)

    def _read(self, row: _Row, record_id: str) -> Fix | None:
        file = conversation_file(self.folder, record_id)
        entries = [entry_at(file, offset) for offset in json.loads(row.steps)]
        if None in entries or not (summary := self.summary_of(record_id)):
            return None
        failure, *steps, rerun = filter(None, entries)
        error = next((e for e in errors_in(failure.text) if e.exact == row.exact), None)
        if not error:
            return None
        fix = Fix(row.id, error, summary.code, failure, steps, rerun, 1, row.time)
        return fix._replace(mark=_mark(fix, summary, self.workspace)) if self.workspace else fix


def _mark(fix: Fix, summary: Record, workspace: Path) -> str:
    # Most failures have no fix.
    from crystal_history.changes import marks_for
    from crystal_records.staleness.checkout import Checkout

    shown = {step.n: "\n".join(fix._best_lines(step)) for step in fix.steps if step.kind == "edit"}
    marks = marks_for(Checkout.holding(workspace), summary, fix.steps, shown)
    return next(iter(marks.values()), "")


def _is_gone(fix: Fix, workspace: Path) -> bool:
    """Whether it rests on a file, a script, a task or a program that is no longer there."""
    error, edited = fix.error, [step.subject for step in fix.steps if step.kind == "edit"]
    if not error.is_in_code:
        # The error may be that this very file is missing.
        files = [file for file in edited if Path(file).name not in error.line]
    else:
        files = edited if error.kind == error.exact else []
    failed = steps_of(fix.failure.subject)
    for run in (step for step in (*fix.steps, fix.rerun) if step.kind == "command"):
        for step in set(steps_of(run.subject)).difference(failed):
            program = step.split()[0]
            if (task := re.match(_TASK, step)) and program in TASK_FILES:
                folders = _likely_folders(workspace, run.subject)
                if not any(has_task(folder, program, task[1]) for folder in folders):
                    return True
            if (script := re.match(_SCRIPT, step)) and "cd " not in run.subject:
                files.append(script[1] or script[2])
            elif re.fullmatch(_PROGRAM, program) and _is_missing(program, failed):
                return True
    return not all(os.path.exists(workspace / file) for file in files)


def _is_missing(program: str, failed: Sequence[str]) -> bool:
    if _is_on_path(program):
        return False
    # A hook's PATH may not be the agent's. It is trusted if it has the program that failed,
    # and a shell's own tools, which on Windows only Git Bash brings.
    return _is_on_path("rm") and any(_is_on_path(step.split()[0]) for step in failed)


def has_task(folder: Path, runner: str, task: str) -> bool:
    """Whether make, npm or their like finds it there. An empty name stands for any task."""
    for file in (file for pattern in TASK_FILES[runner] for file in folder.glob(pattern)):
        with suppress(OSError):
            if file.is_file() and (
                not task or defines(file.name, file.read_text("utf-8", "replace"), task)
            ):
                return True
    return False


def _likely_folders(workspace: Path, command: str) -> Iterator[Path]:
    """History does not keep where a command ran, so the packages of a monorepo count too."""
    yield workspace
    yield from (workspace / name for name in re.findall(r"(?:cd|-C) +([\w./@-]+)", command))
    for child in workspace.glob("[!.]*/"):
        if child.name != "node_modules":
            yield from (child, *child.glob("[!.]*/"))


def _is_on_path(program: str) -> bool:
    # `shutil.which` would load the compression modules.
    names = {program + end for end in ("", *os.environ.get("PATHEXT", "").split(os.pathsep))}
    paths = (os.path.join(top, name) for top in os.get_exec_path() for name in names)
    return any(map(os.path.isfile, paths))


def learn(
    index: Index, file: Path, new: Sequence[tuple[Place, Entry]], told: Mapping[int, int]
) -> None:
    """`told` has the fix that was offered for each kind of error."""
    if not new:
        return
    first_new, _ = new[0]
    number, start = first_new.session, first_new.offset
    offsets = {entry: place.offset for place, entry in new}
    first, last = rows_of(number)
    # The latest failures are judged again, since their repair may end among the new entries.
    sql = """SELECT min(place) FROM errors WHERE place BETWEEN ? AND ?
        AND n + ? > (SELECT entries FROM sessions WHERE number = ?)"""
    if open_row := index.value(sql, first, last, MAX_STEPS, number):
        start = Place.of(open_row).offset
        offsets = {entry: offset for offset, entry in read_entries(file, start)}
    index.rows("DELETE FROM errors WHERE place BETWEEN ? AND ?", Place(number, start).row, last)
    entries = list(offsets)
    for after, failure in enumerate(entries, 1):
        errors = errors_in(failure.text) if failure.kind == "failure" else []
        for error in errors:
            repair = repair_of(entries[after : after + MAX_STEPS], failure, error)
            steps, doubt = "", 0
            if repair.rerun:
                shown = [failure, *telling_steps(repair, error), repair.rerun]
                steps = json.dumps([offsets[entry] for entry in shown])
                # Among many errors and steps, the one that is shown may be for another error.
                doubt = len(errors) + len(repair.steps) // 4 + 2 * (repair.rerun.kind != "command")
                told_of = words_in(" ".join(step.text[:2000] for step in shown[1:-1]))
                doubt += 2 * all(step.kind != "said" for step in shown)
                doubt += 2 * (len(told_of & words_in(error.line)) < 2)
            was_tried = repair.rerun or repair.has_recurred
            row = _Row(
                error.exact,
                error.kind,
                Place(number, offsets[failure]).row,
                key_of(file.stem, str(failure.n)),
                (repair.rerun or failure).time,
                steps,
                doubt,
                told.get(error.kind) if was_tried else None,
            )
            index.rows("INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row, failure.n)


# The lessons that a person turned down, of which fixes are one kind


def dismissals_file(history_folder: Path) -> Path:
    return history_folder.with_name("dismissed-lessons.json")


def dismissed_ids(history_folder: Path) -> set[str]:
    file = dismissals_file(history_folder)
    try:
        return set(map(str, json.loads(file.read_bytes())))
    except FileNotFoundError:
        return set()
    except (ValueError, TypeError) as error:
        raise HostError(f"{file} is damaged. Mend or delete it.") from error
