"""What has happened to the code under a stale memory, for a person to judge."""

import difflib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from time import monotonic
from typing import NamedTuple

from crystal_host.util import git
from crystal_host.util.stamps import short_hash
from crystal_records.model.record import Record
from crystal_records.staleness import listing, source
from crystal_records.staleness.checkout import COMMIT, MAX_FILE_BYTES, SECONDS, Checkout
from crystal_records.staleness.evidence import (
    MAX_RENAMES,
    Evidence,
    parse_all,
    present_path,
    why_stale,
    why_stale_in,
)
from crystal_records.staleness.source import WORD, Source

MAX_LINES = 40
CONTEXT = 3
TRIED_IN_TURN = 20
"""So many of a file's latest commits are tried one by one, since a change may come and go."""

UNCOMMITTED = "not committed yet"


class CodeChange(NamedTuple):
    path: str
    cause: str = ""
    """The commit that made the memory stale, or `UNCOMMITTED`. Empty if git cannot tell."""

    lines: Sequence[str] = ()
    """Part of a unified diff. Empty if git does not have the file as it was."""


def code_state(checkout: Checkout | None, record: Record) -> str:
    """Changes with a checked record's mark, and with the code, less comments, that it cites."""
    seen = [record.stale]
    for evidence in parse_all(record.items("evidence")):
        with suppress(git.NoAnswer):
            path = checkout and present_path(checkout, evidence)
            file = source.read(checkout, path) if checkout and path else None
            seen += file.code.split() if file else ["gone"]
    return short_hash(" ".join(seen))


def change_under(checkout: Checkout, record: Record) -> CodeChange | None:
    """The change to the first file whose evidence has gone."""
    checkout.allow_more_time()
    commit = record.text("git_commit")
    for evidence in parse_all(record.items("evidence")):
        try:
            if not (reason := why_stale(checkout, [evidence])):
                continue
        except git.NoAnswer:
            continue
        with suppress(git.NoAnswer):
            if COMMIT.fullmatch(commit):
                return _FileHistory(checkout, evidence, reason).change_since(commit)
        return CodeChange(evidence.path)
    return None


class _FileHistory:
    """Judges the committed versions of a file by the rule that found the memory stale."""

    def __init__(self, checkout: Checkout, evidence: Evidence, reason: str) -> None:
        self._outer, self._reason = checkout, reason
        self._checkout, path = checkout.owner_of(evidence.path)
        self._evidence = evidence._replace(path=path)
        self._path = present_path(self._checkout, self._evidence)
        self._names = [path]
        while self._names[-1] != self._path and len(self._names) <= MAX_RENAMES:
            if not (newer := listing.renamed(self._checkout, self._names[-1])):
                break
            self._names.append(newer)

    def change_since(self, saved_at: str) -> CodeChange:
        checkout, cause = self._checkout, ""
        if checkout.prefix:
            submodule = f"{saved_at}:{checkout.prefix.rstrip('/')}"
            saved_at = git.run(self._outer.root, checkout.until, "rev-parse", submodule).strip()
        old = self._file_at(saved_at)
        with suppress(git.NoAnswer):
            cause, before = self._cause(saved_at)
            # The memory may have been saved before its code was committed.
            old = self._file_at(before) if self._reason_at(saved_at) else old
        file = source.read(checkout, self._path) if self._path else None
        was, now = (version.text.splitlines() if version else [] for version in (old, file))
        diff = list(difflib.unified_diff(was, now, lineterm=""))[2:]
        lines = _around(diff, _sought(self._evidence, self._reason)) if old else []
        return CodeChange(checkout.prefix + (self._path or self._evidence.path), cause, lines)

    def _cause(self, saved_at: str) -> tuple[str, str]:
        """What made the memory stale, and the last commit before that."""
        head = self._checkout.commit
        if not self._fails(head):
            return UNCOMMITTED, head
        if not (found := self._first_failing(saved_at, head)):
            # The code that it describes was never committed.
            return "", saved_at
        return self._ask("log", "-1", "--format=%h %as %an: %s", found[0]).strip(), found[1]

    def _first_failing(self, start: str, tip: str) -> list[str]:
        """The commit since which the memory fails as it does now, and then its parents."""
        log = ("log", "--first-parent", "--no-follow", "--format=%H %P", f"{start}..{tip}")
        commits = [line.split() for line in self._ask(*log, "--", *self._names).splitlines()]

        def held_before(commit: list[str]) -> bool:
            return not (commit[1:] and self._fails(commit[1]))

        latest = (at for at, commit in enumerate(commits[:TRIED_IN_TURN]) if held_before(commit))
        if (at := next(latest, None)) is None:
            at = bisect_left(commits, True, min(TRIED_IN_TURN, len(commits)), key=held_before)
        if at == len(commits) or not commits[at][1:]:
            return []
        _, parent, *merged = commits[at]
        for branch in filter(self._fails, merged):
            return self._first_failing(parent, branch) or commits[at]
        return commits[at]

    def _fails(self, commit: str) -> bool:
        return self._reason_at(commit) == self._reason

    def _reason_at(self, commit: str) -> str:
        file = self._file_at(commit)
        path = (self._path or self._evidence.path) if file else None
        return why_stale_in(self._checkout, self._evidence, path, file)

    def _file_at(self, commit: str) -> Source | None:
        self._checkout.check_time(grace=SECONDS)
        return _committed(self._checkout.root, commit, *self._names)

    def _ask(self, *arguments: str) -> str:
        return git.run(self._checkout.root, monotonic() + SECONDS, *arguments)


@lru_cache(maxsize=128)
def _committed(root: Path, commit: str, *names: str) -> Source | None:
    """The file in that commit, under whichever of its names it had."""
    until = monotonic() + SECONDS
    for name in git.names(root, until, "ls-tree", "-z", "--name-only", commit, "--", *names):
        text = source.committed_text(root, until, commit, name)[:MAX_FILE_BYTES]
        return Source(PurePosixPath(name).suffix.lower(), text)
    return None


def _sought(evidence: Evidence, reason: str) -> list[str]:
    """The cited names and quotes, those that the reason gives first."""
    defined = [(item.name.rpartition(".")[2], *item.words) for item in evidence.defined]
    cited = [*(word for words in defined for word in words), *evidence.names, *evidence.quotes]
    return sorted(cited, key=lambda text: text not in reason)


def _around(diff: list[str], sought: list[str]) -> list[str]:
    """The stretch that begins just above the first mention, in a removed line if possible."""
    mentions = (
        at
        for text in sought
        for signs in ("-", " ")
        for at, line in enumerate(diff)
        if line.startswith(signs) and _mentions(line, text)
    )
    start = max(next(mentions, 0) - CONTEXT, 0)
    lines = diff[start : start + MAX_LINES]
    # Another hunk is about other code.
    ends = (at for at, line in enumerate(lines) if at > CONTEXT and line.startswith("@@"))
    shown = (line[:200] for line in lines[: next(ends, MAX_LINES)] if not line.startswith("@@"))
    return "\n".join(shown).rstrip().splitlines()


def _mentions(line: str, text: str) -> bool:
    return text in WORD.findall(line) if WORD.fullmatch(text) else text in line
