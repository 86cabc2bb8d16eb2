"""The marks on a record that is shown: stale, from an unmerged branch, or unchecked.

The prompt hook loads this, so nothing that it imports may be slow to load.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from crystal_host.util import git
from crystal_records.model.record import USER_NAMESPACE, Record
from crystal_records.staleness import source
from crystal_records.staleness.checkout import COMMIT, SECONDS, Checkout
from crystal_records.staleness.evidence import INCOMPLETE, Evidence, parse_all, why_stale

UNKNOWN_BRANCH_LIFE = timedelta(days=30)
"""A branch that git does not know may be unpushed. After this long it counts as merged."""

MIN_SQUASHED_SHARE = 0.8
"""A branch was squashed or rebased if HEAD's history holds this share of its changed lines."""

_PLAIN_DIFF = ("--no-renames", "--no-ext-diff", "--no-textconv", "--submodule=short")
_PATCH = ("-U0", "--no-color", *_PLAIN_DIFF)


def all_checked(
    checkout: Checkout | None, records: list[Record], is_about_it: Callable[[Record], bool]
) -> list[Record]:
    if not (checkout and any("git_repo" in record.fields for record in records)):
        return [record.not_compared() for record in records]
    return [checked(checkout, record, is_about_it(record)) for record in records]


def checked(checkout: Checkout, record: Record, is_about_it: bool) -> Record:
    """The record with its marks. `is_about_it` says whether it is about this checkout's project."""
    if record.namespace == USER_NAMESPACE:
        return record.but(was_compared=True)
    if not is_about_it:
        return record.not_compared()
    try:
        stale, other_branch = _marks(checkout, record)
    except git.NoAnswer:
        return record.but(stale="", other_branch="", was_compared=False)
    is_complete = stale is not None and INCOMPLETE not in record.items("evidence")
    return record.but(stale=stale or "", other_branch=other_branch, was_compared=is_complete)


def _marks(checkout: Checkout, record: Record) -> tuple[str | None, str]:
    """Why it is stale, or None if git could not tell, and the unmerged branch that it is from."""
    branch, commit = record.text("git_branch"), record.text("git_commit")
    is_elsewhere = branch not in ("", checkout.branch)
    is_side_branch = is_elsewhere and branch != checkout.default_branch
    is_merged = _is_merged(checkout, branch, commit) if is_side_branch else True
    evidence = parse_all(record.items("evidence"))
    if is_merged is False:
        # What the branch left untouched is this checkout's code too, and can go stale here.
        try:
            for item in _failing(checkout, evidence):
                if _digest_at_fork(checkout, commit, item.path) == item.digest:
                    return why_stale(checkout, [item]), branch
        except git.NoAnswer:
            return None, branch
        return "", branch
    if not (reason := why_stale(checkout, evidence)):
        return "", ""
    if is_merged is None and datetime.now(UTC) - record.updated < UNKNOWN_BRANCH_LIFE:
        if not checkout.is_shallow:
            return "", branch
        failing = _failing(checkout, evidence)
        if any(_digest_at_start(checkout, item.path) == item.digest for item in failing):
            return reason, ""
        if all(source.read(checkout, item.path) for item in failing):
            raise git.NoAnswer("a shallow clone cannot tell a later change from unmerged work")
        return "", branch
    if is_elsewhere and not is_side_branch and _holds(checkout, commit) is False:
        # This branch is behind the default one, and has not yet got what the memory describes.
        return "", ""
    return reason, ""


def only_on_its_branch(checkout: Checkout, record: Record) -> list[Evidence]:
    """The evidence that fails here only because the work of the record's branch has not come."""
    commit, evidence = record.text("git_commit"), parse_all(record.items("evidence"))
    try:
        failing = _failing(checkout, evidence)
        return [e for e in failing if _digest_at_fork(checkout, commit, e.path) != e.digest]
    except git.NoAnswer:
        return evidence


def _failing(checkout: Checkout, evidence: list[Evidence]) -> list[Evidence]:
    return [item for item in evidence if why_stale(checkout, [item])]


# Whether the work of the branch on which a memory was saved has reached this checkout


def _is_merged(checkout: Checkout, branch: str, commit: str) -> bool | None:
    """None if git has too little history to say. Raises `NoAnswer` if it could not be asked."""
    if checkout.is_starting_elsewhere(branch):
        return False
    return _holds(checkout, checkout.tip(branch) or commit)


def _holds(checkout: Checkout, commit: str) -> bool | None:
    """Whether HEAD has this commit's work, by a merge, a rebase or a squash."""
    if not (COMMIT.fullmatch(commit) and checkout.commit):
        return None
    if checkout.commit.startswith(commit):
        return True
    checkout.check_time()
    return _history_holds(checkout.root, checkout.commit, commit, checkout.is_shallow)


@lru_cache(maxsize=1024)
def _history_holds(root: Path, head: str, commit: str, is_shallow: bool) -> bool | None:
    until = time.monotonic() + SECONDS / 2
    try:
        base = git.run(root, until, "merge-base", head, commit).strip()
    except git.NoAnswer:
        if git.run(root, until, "rev-parse", "--quiet", "--verify", f"{commit}^{{commit}}"):
            raise
        if not is_shallow:
            return None
        base = ""
    if is_shallow and not base:
        # The history is cut, but its oldest commits still name their parents.
        oldest = git.run(root, until, "rev-list", "--max-parents=0", "--pretty=raw", head)
        return f"\nparent {commit}" in oldest or None
    if not base or base.startswith(commit):
        return bool(base)
    paths = git.names(root, until, "diff", "--name-only", "-z", *_PLAIN_DIFF, base, commit)[:50]
    theirs = _changed_lines(git.run(root, until, "diff", *_PATCH, base, commit, "--", *paths))
    since = ("--format=", "-p", *_PATCH, f"{base}..{head}", "--", *paths)
    ours = _changed_lines(git.run(root, until, "log", *since))
    return len(theirs & ours) >= MIN_SQUASHED_SHARE * len(theirs)


def _changed_lines(patch: str) -> set[str]:
    lines = (line for line in patch.splitlines() if not line.startswith(("+++", "---")))
    return {line for line in lines if line.startswith(("+", "-")) and line[1:].strip()}


def _digest_at_fork(checkout: Checkout, commit: str, path: str) -> str | None:
    """A file's digest in the last commit that this checkout shares with that one."""
    if not COMMIT.fullmatch(commit):
        return None
    base = checkout.run_git("merge-base", "HEAD", commit).strip()
    return _digest_at(checkout, base, path) if base else None


def _digest_at_start(checkout: Checkout, path: str) -> str | None:
    """A file's digest in the oldest commit of a shallow clone."""
    starts = checkout.run_git("rev-list", "--max-parents=0", "HEAD").split()
    return _digest_at(checkout, starts[0], path)


def _digest_at(checkout: Checkout, commit: str, path: str) -> str | None:
    if not (source.place(checkout, path) and checkout.run_git("ls-tree", commit, "--", path)):
        return None
    text = source.committed_text(checkout.root, checkout.until, commit, path)
    return source.Source("", text).digest
