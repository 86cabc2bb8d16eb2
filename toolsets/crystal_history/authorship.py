"""Which sessions wrote a file, a line or a commit, with what was asked and the reason given.

The lines that edits added are matched, so it does not matter who committed them, or when.
"""

import json
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from crystal_history.changes import is_same_file
from crystal_history.conversation import Entry, entry_at
from crystal_history.history import History
from crystal_history.index import Place, Scope
from crystal_history.indexing import commit_keys, file_key, line_keys
from crystal_history.quoting import Quote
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


class Author(NamedTuple):
    session: Session
    entry: Entry
    """The edit that wrote most of it, or else the command that made the commit."""

    lines: int
    requests: list[Entry]
    """The latest one before that. If it was only a "yes", the one before it comes first."""

    reason: Entry | None

    def quotes(self) -> list[Quote]:
        said = [*self.requests, *filter(None, [self.reason])]
        wrote = f"{self.lines} of its lines" if self.lines and self.entry.kind == "edit" else ""
        return [
            *(
                Quote(self.session, e, one_line(e.text, SAID_CHARS), one_line(e.subject, 100))
                for e in said
            ),
            Quote(self.session, self.entry, wrote, one_line(self.entry.subject, 100)),
        ]

    def described(self) -> dict[str, object]:
        return self.session.described() | {
            "entry": self.entry.n,
            "lines": self.lines,
            "request": "\n\n".join(request.text for request in self.requests),
            "reason": self.reason.text if self.reason else "",
        }


class _Wanted(NamedTuple):
    weights: dict[int, float]
    """What each key of the index counts."""

    paths: Sequence[str]
    """An edit of another file counts only if there are none."""

    lines: set[int]
    needed: int | None = None


def authors_of(history: History, scope: Scope, target: str, limit: int) -> list[Author]:
    """`target` is PATH, PATH:LINE or a commit. Raises HostError if it is none of those."""
    root = history.vault.checkout.root if history.vault.checkout else history.context.workspace
    name, line = re.fullmatch(r"(?s)(.*?)(?::(\d{1,9}))?", target).groups()  # type: ignore[union-attr]
    start = Path.cwd() if Path.cwd().is_relative_to(root) else history.context.workspace
    file = next((f for f in (start / name, root / name) if os.path.lexists(f)), None)
    if not (file or line) and (wanted := _in_commit(history.vault.checkout, target)):
        return _authors(history, scope, wanted, limit)
    path = Path(os.path.relpath(os.path.realpath(file or start / name), root)).as_posix()
    if line and not file:
        raise HostError(f"There is no file {one_line(name, 200)}. Check its path.")
    found = _authors(history, scope, _in_file(history.vault.checkout, root, path, line), limit)
    if not (found or file):
        raise HostError(f"{one_line(target, 200)} is no file or commit here. Check its spelling.")
    return found


def changers_of(history: History, scope: Scope, path: str, limit: int) -> list[Author]:
    """The sessions that edited a file, the latest first. `path` starts at the workspace's top."""
    if not history.exists:
        return []
    checkout = history.vault.checkout
    paths = [path, *(checkout.former_paths(path) if checkout else ())]
    return _authors(
        history, scope, _Wanted(dict.fromkeys(map(file_key, paths), 0), paths, set()), limit
    )


def _in_file(checkout: Checkout | None, root: Path, path: str, line: str | None) -> _Wanted:
    if (root / path).is_dir():
        raise HostError(f"{path} is a folder. Name a file in it.")
    lines = read_text(root / path).split("\n") if (root / path).exists() else []
    paths = [path, *(checkout.former_paths(path) if checkout else ())]
    if line is None:
        keys = line_keys(lines)
        return _Wanted(
            dict.fromkeys(map(file_key, paths), 0.0) | dict.fromkeys(keys, 1), paths, keys
        )
    if not 0 < int(line) <= len(lines):
        raise HostError(f"{path} has no line {line}. Its last is {len(lines)}.")
    at = int(line) - 1
    own, nearby = (
        line_keys([lines[at]]),
        line_keys(lines[max(at - NEARBY_LINES, 0) : at + NEARBY_LINES + 1]),
    )
    weights = dict.fromkeys(nearby, NEARBY_WEIGHT) | dict.fromkeys(own, 1)
    return _Wanted(weights, paths, own or nearby, next(iter(own), None))


def _in_commit(checkout: Checkout | None, revision: str) -> _Wanted | None:
    if not checkout or revision.startswith("-"):
        return None
    root, until = checkout.root, time.monotonic() + GIT_SECONDS
    try:
        commit = git.run(
            root, until, "rev-parse", "-q", "--verify", f"{revision}^{{commit}}"
        ).strip()
        if not commit:
            return None
        plain = (
            "-U0",
            "-M",
            "--no-color",
            "--no-ext-diff",
            "--no-textconv",
            "-m",
            "--first-parent",
        )
        subject, *patch = git.run(root, until, "show", "--format=%s", *plain, commit).split("\n")
    except git.NoAnswer as error:
        raise HostError(f"{one_line(revision, 100)} could not be looked up: {error}.") from None
    lines = line_keys(line[1:] for line in patch if line.startswith("+") and line[:4] != "+++ ")
    made = dict.fromkeys(commit_keys(commit, subject), COMMITTED_SHARE * max(len(lines), 1))
    return _Wanted(made | dict.fromkeys(lines, 1), (), lines)


def _authors(history: History, scope: Scope, wanted: _Wanted, limit: int) -> list[Author]:
    with history.index() as index:
        ids = index.sessions_in(scope)
        sql = "SELECT key, place FROM traces WHERE key IN (SELECT value FROM json_each(?))"
        traces = index.rows(sql, json.dumps(list(wanted.weights)[:MAX_KEYS]))
    keys_at: defaultdict[Place, set[int]] = defaultdict(set)
    for key, row in traces:
        if (place := Place.of(row)).session in ids:
            keys_at[place].add(key)
    entries = {
        place: entry_at(history.file_of(ids[place.session]), place.offset) for place in keys_at
    }
    by_session: defaultdict[int, list[tuple[Entry, set[int]]]] = defaultdict(list)
    for place, entry in entries.items():
        if entry and (
            not wanted.paths or any(is_same_file(entry.subject, p) for p in wanted.paths)
        ):
            by_session[place.session].append((entry, keys_at[place]))
    held = {n: set().union(*(keys for _, keys in found)) for n, found in by_session.items()}
    holders = Counter(key for keys in held.values() for key in keys)

    def worth(keys: Iterable[int]) -> float:
        return sum(wanted.weights[key] / holders[key] for key in keys)

    candidates = [n for n in held if wanted.needed is None or wanted.needed in held[n]]
    candidates.sort(key=lambda n: (worth(held[n]), by_session[n][-1][0].time), reverse=True)
    authors: list[Author] = []
    for number in candidates:
        is_minor = not wanted.paths and worth(held[number]) < MIN_SHARE * worth(held[candidates[0]])
        if len(authors) == limit or is_minor:
            break
        if (session := history.session(ids[number])) and scope.admits(session.namespace):
            entry, _ = max(
                by_session[number],
                key=lambda found: (found[0].kind == "edit", worth(found[1]), found[0].n),
            )
            around = history.conversation(session.id)
            lines = len(held[number] & wanted.lines)
            authors.append(
                Author(session, entry, lines, _requests(around, entry), _reason(around, entry))
            )
    return authors


def _requests(conversation: Sequence[Entry], edit: Entry) -> list[Entry]:
    asked = [
        entry
        for entry in conversation[: edit.n]
        if entry.text and (entry.speaker == "user" or entry[2::2] == ("plan", "approved"))
    ]
    telling = [entry for entry in asked if len(entry.text) > SHORT_REQUEST_CHARS]
    return list(dict.fromkeys([*telling[-1:], *asked[-1:]]))


def _reason(conversation: Sequence[Entry], edit: Entry) -> Entry | None:
    """What the agent said just before it, or else at the end of that turn."""
    before = _said_in_turn(reversed(conversation[: edit.n]))
    nearest = [*before[:REASON_REACH], *_said_in_turn(conversation[edit.n :])[-1:]]
    telling = [entry for entry in nearest if len(entry.text) >= MIN_REASON_CHARS]
    return next(iter(telling or nearest), None)


def _said_in_turn(entries: Iterable[Entry]) -> list[Entry]:
    in_turn = takewhile(lambda entry: entry.kind != "request", entries)
    return [entry for entry in in_turn if entry.kind == "said"]
