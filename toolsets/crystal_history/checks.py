"""The commands that build, test and lint a project, as they passed in several of its sessions.

A briefing names them, and says whether any rules wait for a yes.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from crystal_agents.commands import only_looks, purpose_of, steps_of
from crystal_agents.shell import native_path
from crystal_history.conversation import COMMANDS, Entry
from crystal_history.fixes import has_task
from crystal_history.history import History
from crystal_history.index import Index, Place, key_of
from crystal_host import Section, git_root
from crystal_records.sessions.session import Session
from crystal_records.staleness.task_runners import TASK_FILES

MIN_SESSIONS, MAX_CHARS, MAX_CANDIDATES = 2, 120, 40
FAILING_SESSIONS, FAILING_RUNS = 2, 3
# Beside the usual command of its purpose, one that is this much rarer served a passing need.
MIN_SHARE = 0.15

# Patterns are compiled on first use, since a session's start imports this module.
_UNSAFE = (
    r"(?i)(?<![a-z])(?:rm|rmdir|mv|cp|dd|mkdir|touch|ch(?:mod|own)|p?kill\w*|sudo|git|ssh|scp|rsync"
    r"|wget|open|source|\w*clean|clear|delete|remove|drop\w*|destroy|reset|purge|prune|wipe|nuke|down"
    r"|rmi|unlink|shred|erase|flush\w*|\w*restore|rollback|create\w*|(?<!-)stop|restart|teardown"
    r"|truncate|force|deploy\w*|publish|release(?<!--release)|push|upload|prod|production|staging"
    r"|live|apply|migrat\w+|seed|\w*install|add|update\w*|upgrade|login|send|submit|kubectl)(?![a-z])"
    r"|://|[$`<]|\[REDACTED|(?:^|[ =])[\"']?[/~]|\.\./| -(?-i:[ceu])(?: |$)| --(?:version|help)"
)

COMMANDS_TITLE = "Commands that passed in several sessions"
WAITING = (
    "- Rules drawn from the user's corrections wait for their yes: "
    "`crystal-host lessons list`, or the `learn` prompt."
)
PER_PURPOSE = 2


class Check(NamedTuple):
    folder: str
    """From the top of the checkout."""

    command: str
    purpose: str

    @property
    def text(self) -> str:
        return self.command if self.folder == "." else f"cd {self.folder} && {self.command}"

    @property
    def form(self) -> str:
        """What it shares with the same command on other files."""
        return " ".join(word for word in self.text.split() if "/" not in word) or self.text

    @property
    def key(self) -> int:
        return key_of("check", self.text)


def checks_in(entry: Entry, session_folder: str) -> list[Check]:
    """Those of a command's steps that would be safe to run again."""
    if entry.kind not in COMMANDS or "||" in entry.subject or not session_folder:
        return []
    found = [(step, purpose) for step in steps_of(entry.subject) if (purpose := _purpose(step))]
    moves = list(re.finditer(r"\b(?:cd|pushd) +[\"']?([^\s;&\"']+)", entry.subject))
    if not found or any(move.start() > 1 for move in moves):
        return []
    folder = os.path.normpath(Path(session_folder, native_path(moves[0][1]) if moves else ""))
    with suppress(ValueError):
        within = Path(folder).relative_to(_top(session_folder)).as_posix()
        return [Check(within, *step) for step in found if re.fullmatch(r"[\w./@-]+", within)]
    return []


def passing(index: Index, numbers: Iterable[int]) -> dict[int, list[Place]]:
    """For each check that still passes, its last pass in each session, the latest first."""
    passes: defaultdict[int, dict[int, Place]] = defaultdict(dict)
    failures: defaultdict[int, list[int]] = defaultdict(list)
    sql = f"""SELECT key, place, passed FROM checks WHERE {index.among("place", numbers)}
        ORDER BY time DESC, place DESC"""
    for key, row, has_passed in index.rows(sql):
        place = Place.of(row)
        if has_passed:
            passes[key].setdefault(place.session, place)
        elif key not in passes:
            failures[key].append(place.session)
    sound = [
        key
        for key in sorted(passes, key=lambda key: -len(passes[key]))
        if len(passes[key]) >= MIN_SESSIONS
        and len(failures[key]) < FAILING_RUNS
        and len(set(failures[key])) < FAILING_SESSIONS
    ]
    return {key: list(passes[key].values()) for key in sound[:MAX_CANDIDATES]}


def check_at(history: History, session: Session, place: Place, key: int) -> Check | None:
    """None if its script, task or files are gone."""
    if not (entry := history.entry_at(session.id, place)):
        return None
    found = [check for check in checks_in(entry, session.folder) if check.key == key]
    with suppress(OSError, ValueError):
        top = _top(str(history.context.workspace))
        return next((check for check in found if _can_run(check, top / check.folder)), None)
    return None


def lines_of(checks: Iterable[Check]) -> list[str]:
    by_purpose: defaultdict[str, list[str]] = defaultdict(list)
    for check in checks:
        by_purpose[check.purpose].append(f"`{check.text}`")
    return [f"- {purpose}: {', '.join(texts)}" for purpose, texts in by_purpose.items()]


def _purpose(step: str) -> str:
    is_left_out = len(step) > MAX_CHARS or only_looks(step) or re.search(_UNSAFE, step)
    return "" if is_left_out else purpose_of(step)


@lru_cache(100)
def _top(folder: str) -> Path:
    return git_root(Path(folder)) or Path(folder)


def _can_run(check: Check, folder: Path) -> bool:
    words = [word.strip("\"'") for word in check.command.split() if "=" not in word]
    paths = [word for word in words if re.search(r"^(?![-@]).*(?:/|\w\.[a-z]{1,4}(?:$|::))", word)]
    before_wildcards = (re.split(r"\.\.\.|::|[^/]*\*", path)[0] for path in paths)
    if not (folder.exists() and all((folder / path).exists() for path in before_wildcards)):
        return False
    if words[:2] == ["make", "-C"] and words[2:]:
        folder, words = folder / words[2], ["make", *words[3:]]
    program, task = [*(word for word in words if word != "run"), "", ""][:2]
    if program not in TASK_FILES:
        return True
    is_task = not task.startswith("-") and task not in ("exec", "x", "workspace")
    return has_task(folder, program, task if is_task else "")


# What history adds to a briefing


def briefing_sections(history: History) -> list[Section]:
    """For the workspace's project, from the few rows that `Lessons.leave_for_briefing` wrote."""
    rows: defaultdict[tuple[str, int, int], list[tuple[str, Place]]] = defaultdict(list)
    sql = """SELECT kind, key, needs, id, place FROM briefed JOIN sessions ON number = session
        WHERE project = ? ORDER BY briefed.rowid"""
    with history.index() as index:
        for kind, key, needs, record_id, row in index.rows(sql, history.own_namespaces[0]):
            rows[kind, key, needs].append((record_id, Place.of(row)))
    shown: list[Check] = []
    is_waiting = False
    for (kind, key, needs), places in rows.items():
        has_enough = sum(check.purpose == kind for check in shown) == PER_PURPOSE
        if has_enough or (kind == "rule" and is_waiting):
            continue
        if not (found := _first_of_enough(history, places, needs)):
            continue
        if kind == "rule":
            is_waiting = True
        elif check := check_at(history, *found, key):
            shown.append(check)
    return [
        Section(COMMANDS_TITLE, lines_of(shown), order=25),
        Section("Proposals", [WAITING] if is_waiting else [], order=60),
    ]


def _first_of_enough(
    history: History, places: list[tuple[str, Place]], needs: int
) -> tuple[Session, Place] | None:
    """The first session that may still be shown, if there are `needs` of them."""
    found = []
    for record_id, place in places:
        if session := history.session_here(record_id):
            found.append((session, place))
        if len(found) == needs:
            return found[0]
    return None
