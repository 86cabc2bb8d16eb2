"""Which sessions wrote a file, a line or a commit, with what was asked and the reason given.

The lines that edits added are matched, so it does not matter who committed them, or when.
"""

import json
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from crystal_history.changes import is_same_file
from crystal_history.conversation import Entry
from crystal_history.history import History
from crystal_history.index import Place, Scope, session_of
from crystal_history.indexing import commit_keys, file_key, line_keys, terms_of
from crystal_history.quoting import SUBJECT_CHARS, Quote, marks_of, texts_of
from crystal_host import HostError, one_line, read_text
from crystal_host.util import git
from crystal_records.sessions.session import Session
from crystal_records.staleness.checkout import Checkout

GIT_SECONDS = 10
SAID_CHARS = 400
MAX_KEYS = 20_000
NEARBY_LINES, NEARBY_WEIGHT = 3, 0.05
# Making the commit is a weaker sign than writing all of its lines.
COMMITTED_SHARE = 0.5
# Beside the session that wrote most, one with less than this share only happened on a common line.
MIN_SHARE = 0.1
SHORT_REQUEST_CHARS, MIN_REASON_CHARS, REASON_REACH = 40, 60, 4

_APPROVED = ("plan", "approved")
_PLAIN_PATCH = ("-U0", "-M", "-m", "--first-parent", "--no-color", "--no-ext-diff", "--no-textconv")


class Author(NamedTuple):
    session: Session
    entry: Entry
    """The edit that wrote most of it, or else the command that made the commit."""

    lines: int
    requests: list[Entry]
    """The latest one before that. If it was only a "yes", what it answers comes first."""

    reason: Entry | None
    marks: dict[int, str]

    def quotes(self) -> list[Quote]:
        def quoted(entry: Entry, text: str) -> Quote:
            subject = one_line(entry.subject, SUBJECT_CHARS)
            mark = self.marks.get(entry.n, "")
            return Quote(self.session, entry, one_line(text, SAID_CHARS), subject, mark=mark)

        said = filter(None, [*self.requests, self.reason])
        wrote = f"{self.lines} of its lines" if self.lines and self.entry.kind == "edit" else ""
        return [*(quoted(entry, entry.text) for entry in said), quoted(self.entry, wrote)]

    def described(self) -> dict[str, object]:
        return self.session.described() | {
            "entry": self.entry.n,
            "lines": self.lines,
            "request": "\n\n".join(request.text for request in self.requests),
            "reason": self.reason.text if self.reason else "",
            "mark": self.marks.get(self.entry.n, ""),
        }


class _Wanted(NamedTuple):
    weights: dict[int, float]
    """What each key of the index counts."""

    lines: set[int]
    paths: Sequence[str] = ()
    """If there are any, an edit of another file does not count."""

    needed: frozenset[int] = frozenset()


def authors_of(history: History, scope: Scope, target: str, limit: int) -> list[Author]:
    """`target` is PATH, PATH:LINE or a commit. Raises HostError if it is none of those."""
    checkout, workspace = history.vault.checkout, history.context.workspace
    root = checkout.root if checkout else workspace
    # Of a range or a column, as in `app.py:3-9` or `app.py:3:14`, the first number counts.
    name, line, *_ = [*re.split(r":(\d{1,9})(?:[:-]\d+)?$", target), ""]
    start = Path.cwd() if Path.cwd().is_relative_to(root) else workspace
    file = next(filter(os.path.lexists, (start / name, root / name)), None)
    may_be_commit = not (file or line or ".." in target)
    if checkout and may_be_commit and (wanted := _in_commit(checkout, target)):
        return _authors(history, scope, wanted, limit)
    if line and not file:
        raise HostError(f"There is no file {one_line(name, 200)}. Check its path.")
    if file and file.is_dir():
        raise HostError(f"{name} is a folder. Name a file in it.")
    real = Path(os.path.realpath(file or start / name))
    path = (real.relative_to(root) if real.is_relative_to(root) else real).as_posix()
    paths, lines = _with_former(history, path), read_text(file).splitlines() if file else []
    wanted = _at_line(paths, lines, int(line)) if line else _in_file(paths, lines)
    if not ((found := _authors(history, scope, wanted, limit)) or file):
        raise HostError(f"{one_line(target, 200)} is no file or commit here. Check its spelling.")
    return found


def changers_of(history: History, scope: Scope, path: str, limit: int) -> list[Author]:
    """The sessions that edited a file, the latest first. `path` starts at the workspace's top."""
    if not history.exists:
        return []
    return _authors(history, scope, _in_file(_with_former(history, path), []), limit)


def _with_former(history: History, path: str) -> list[str]:
    checkout = history.vault.checkout
    return [path, *(checkout.former_paths(path) if checkout else ())]


def _in_file(paths: list[str], lines: list[str]) -> _Wanted:
    keys = line_keys(lines)
    return _Wanted(dict.fromkeys(map(file_key, paths), 0.0) | dict.fromkeys(keys, 1), keys, paths)


def _at_line(paths: list[str], lines: list[str], number: int) -> _Wanted:
    """The lines around it settle ties, and stand in for one that is too short to tell."""
    if not 0 < number <= len(lines):
        raise HostError(f"{paths[0]} has no line {number}. Its last is {len(lines)}.")
    own = line_keys([lines[number - 1]])
    nearby = line_keys(lines[max(number - 1 - NEARBY_LINES, 0) : number + NEARBY_LINES])
    weights = dict.fromkeys(nearby, NEARBY_WEIGHT) | dict.fromkeys(own, 1)
    return _Wanted(weights, set(), paths, frozenset(own))


def _in_commit(checkout: Checkout, revision: str) -> _Wanted | None:
    ask = partial(git.run, checkout.root, time.monotonic() + GIT_SECONDS)
    try:
        commit = ask("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        if not (commit := commit.strip()):
            return None
        subject, *patch = ask("show", "--format=%s", *_PLAIN_PATCH, commit).split("\n")
    except git.NoAnswer as error:
        raise HostError(f"{one_line(revision, 100)} could not be looked up: {error}.") from None
    lines = line_keys(line[1:] for line in patch if line.startswith("+") and line[:4] != "+++ ")
    made = dict.fromkeys(commit_keys(commit, subject), COMMITTED_SHARE * max(len(lines), 1))
    return _Wanted(made | dict.fromkeys(lines, 1), lines)


def _authors(history: History, scope: Scope, wanted: _Wanted, limit: int) -> list[Author]:
    writings = _writings(history, scope, wanted)
    held = {record_id: set().union(*keys.values()) for record_id, keys in writings.items()}
    holders = Counter(key for keys in held.values() for key in keys)

    def worth(keys: Iterable[int]) -> float:
        return sum(wanted.weights[key] / holders[key] for key in keys)

    def standing(record_id: str) -> tuple[float, str]:
        return worth(held[record_id]), max(entry.time for entry in writings[record_id])

    least = 0 if wanted.paths else MIN_SHARE * max(map(worth, held.values()), default=0)
    ids = [key for key, keys in held.items() if wanted.needed <= keys and worth(keys) >= least]
    sessions = filter(None, map(history.session, sorted(ids, key=standing, reverse=True)))
    authors = []
    for session in islice((one for one in sessions if scope.admits(one.namespace)), limit):
        keys_of, around = writings[session.id], history.conversation(session.id)
        entry = max(keys_of, key=lambda one: (one.kind == "edit", worth(keys_of[one]), one.n))
        count = len(held[session.id] & wanted.lines)
        requests, reason = _requests(around, entry), _reason(around, entry)
        marks = marks_of(
            history, session, around, texts_of(filter(None, [*requests, reason, entry]))
        )
        authors.append(Author(session, entry, count, requests, reason, marks))
    return authors


def _writings(history: History, scope: Scope, wanted: _Wanted) -> dict[str, dict[Entry, set[int]]]:
    """For each session, the entries that wrote any of it, with the keys that they hold."""
    with history.index() as index:
        ids = index.sessions_in(scope)
        traces = index.rows(
            "SELECT place, json_group_array(key) FROM traces "
            "WHERE key IN (SELECT value FROM json_each(?)) GROUP BY place",
            json.dumps(list(wanted.weights)[:MAX_KEYS]),
        )
    found: defaultdict[str, dict[Entry, set[int]]] = defaultdict(dict)
    for row, keys in traces:
        record_id = ids.get(session_of(row))
        if record_id and (entry := history.entry_at(record_id, Place.of(row))):
            is_there = (is_same_file(entry.subject, path) for path in wanted.paths)
            if not wanted.paths or any(is_there):
                found[record_id][entry] = set(json.loads(keys))
    return found


def _requests(conversation: Sequence[Entry], edit: Entry) -> list[Entry]:
    asked = [
        entry
        for entry in conversation[: edit.n]
        if entry.text and (entry.speaker == "user" or (entry.kind, entry.subject) == _APPROVED)
    ]
    if not asked or len(asked[-1].text) > SHORT_REQUEST_CHARS:
        return asked[-1:]
    earlier = (one for one in conversation[: asked[-1].n - 1] if one.kind in ("said", "request"))
    return [*list(earlier)[-1:], asked[-1]]


def _reason(conversation: Sequence[Entry], edit: Entry) -> Entry | None:
    """Of what the agent said shortly before it or at the turn's end, what is most about it."""
    before = _said_in_turn(reversed(conversation[: edit.n]))
    nearest = [*before[:REASON_REACH], *_said_in_turn(conversation[edit.n :])[-1:]]
    written = set(terms_of(f"{edit.subject} {edit.text}"))

    def bearing(entry: Entry) -> tuple[bool, int]:
        shared = written.intersection(terms_of(entry.text[:SAID_CHARS]))
        return len(entry.text) >= MIN_REASON_CHARS, len(shared)

    return max(nearest, key=bearing, default=None)


def _said_in_turn(entries: Iterable[Entry]) -> list[Entry]:
    in_turn = takewhile(lambda entry: entry.kind != "request", entries)
    return [entry for entry in in_turn if entry.kind == "said"]
