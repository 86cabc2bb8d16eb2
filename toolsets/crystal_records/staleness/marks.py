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
from crystal_records.staleness import listing, source
from crystal_records.staleness.checkout import COMMIT, SECONDS, Checkout
from crystal_records.staleness.evidence import (
    INCOMPLETE,
    Evidence,
    parse_all,
    present_path,
    why_stale,
    why_stale_in,
)

UNKNOWN_BRANCH_LIFE = timedelta(days=30)
"""A branch that git does not know may be unpushed. After this long it counts as merged."""

MIN_SQUASHED_SHARE = 0.8
"""A branch was squashed or rebased if HEAD's history holds this share of its changed lines."""

MAX_VERSIONS = 10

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
    evidence = parse_all(record.items("evidence"))
    is_elsewhere = branch not in ("", checkout.branch)
    is_side_branch = is_elsewhere and branch != checkout.default_branch
    is_merged = _is_merged(checkout, branch, commit, evidence) if is_side_branch else True
    if not branch and COMMIT.fullmatch(commit):
        branch = f"HEAD at {commit[:7]}"
        is_merged = _is_detached_work_merged(checkout, commit, evidence)
    if is_merged is False:
        try:
            return _why_stale_since_fork(checkout, commit, evidence), branch
        except git.NoAnswer:
            return None, branch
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
        # This branch is behind the default one, and may not yet have what the memory describes.
        return _why_stale_since_fork(checkout, commit, evidence), ""
    return reason, ""


def only_on_its_branch(checkout: Checkout, record: Record) -> list[Evidence]:
    """The evidence that fails here only because the work of the record's branch has not come."""
    commit, evidence = record.text("git_commit"), parse_all(record.items("evidence"))
    try:
        failing = _failing(checkout, evidence)
        return [e for e in failing if not _was_here(checkout, commit, e)]
    except git.NoAnswer:
        return evidence


def _why_stale_since_fork(checkout: Checkout, commit: str, evidence: list[Evidence]) -> str:
    """What both branches had when they parted is this checkout's code too, and can go stale."""
    shared = (item for item in _failing(checkout, evidence) if _was_here(checkout, commit, item))
    return next((why_stale(checkout, [item]) for item in shared), "")


def _failing(checkout: Checkout, evidence: list[Evidence]) -> list[Evidence]:
    return [item for item in evidence if why_stale(checkout, [item])]


# Whether the work of the branch on which a memory was saved has reached this checkout


def _is_merged(
    checkout: Checkout, branch: str, commit: str, evidence: list[Evidence]
) -> bool | None:
    """None if git has too little history to say. Raises `NoAnswer` if it could not be asked."""
    if checkout.is_starting_elsewhere(branch):
        return False
    tip = checkout.tip(branch)
    is_merged = _holds(checkout, tip or commit)
    if is_merged is not False or not (tip and COMMIT.fullmatch(commit)):
        return is_merged
    # The branch may have been merged after the save, and then have gone on.
    unmerged = listing.commits_missing(checkout, tip)
    if work := checkout.work_at(branch, commit):
        may_be_held = f"\n{work}" not in unmerged or _share_held(checkout, tip)
    else:
        # Made in another clone, where work may have been uncommitted. Only evidence can tell.
        work, may_be_held = commit, bool(evidence) and commit not in unmerged
    return bool(may_be_held and _holds(checkout, work)) and _has_come(checkout, commit, evidence)


def _is_detached_work_merged(
    checkout: Checkout, commit: str, evidence: list[Evidence]
) -> bool | None:
    is_merged = _holds(checkout, commit)
    if is_merged and checkout.branch and checkout.has_detached_worktree:
        # What was uncommitted at the save may still be only there.
        return _has_come(checkout, commit, evidence)
    return is_merged


def _has_come(checkout: Checkout, commit: str, evidence: list[Evidence]) -> bool:
    """Whether this checkout has all that code, or has had it since that commit."""
    failing = _failing(checkout, evidence)
    return all(_was_here(checkout, commit, item, or_later=True) for item in failing)


def _holds(checkout: Checkout, commit: str) -> bool | None:
    """Whether HEAD has this commit's work, by a merge, a rebase or a squash."""
    share = _share_held(checkout, commit)
    return None if share is None else share >= MIN_SQUASHED_SHARE


def _share_held(checkout: Checkout, commit: str) -> float | None:
    if not (COMMIT.fullmatch(commit) and checkout.commit):
        return None
    if checkout.commit.startswith(commit):
        return 1
    checkout.check_time()
    return _share_in_history(checkout.root, checkout.commit, commit, checkout.is_shallow)


@lru_cache(maxsize=1024)
def _share_in_history(root: Path, head: str, commit: str, is_shallow: bool) -> float | None:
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
        return 1 if f"\nparent {commit}" in oldest else None
    if not base or base.startswith(commit):
        return 1 if base else 0
    paths = git.names(root, until, "diff", "--name-only", "-z", *_PLAIN_DIFF, base, commit)[:50]
    theirs = _changed_lines(git.run(root, until, "diff", *_PATCH, base, commit, "--", *paths))
    since = ("--format=", "-p", *_PATCH, f"{base}..{head}", "--", *paths)
    ours = _changed_lines(git.run(root, until, "log", *since))
    return len(theirs & ours) / len(theirs) if theirs else 1


def _changed_lines(patch: str) -> set[str]:
    lines = (line for line in patch.splitlines() if not line.startswith(("+++", "---")))
    return {line for line in lines if line.startswith(("+", "-")) and line[1:].strip()}


def _was_here(checkout: Checkout, commit: str, item: Evidence, or_later: bool = False) -> bool:
    """Whether the evidence held in the last commit that this checkout shares with that one."""
    base = (
        checkout.run_git("merge-base", "HEAD", commit).strip() if COMMIT.fullmatch(commit) else ""
    )
    versions = base.split()
    if base and or_later and source.place(checkout, item.path):
        later = checkout.run_git("rev-list", "--reverse", f"{base}..HEAD", "--", item.path)
        versions += later.split()[:MAX_VERSIONS]
    files = filter(None, (_file_at(checkout, version, item.path) for version in versions))
    # Whatever the memory says of a file, its deletion happened here.
    return any(
        not (why_stale_in(checkout, item, item.path, file) and present_path(checkout, item))
        for file in files
    )


def _digest_at_start(checkout: Checkout, path: str) -> str | None:
    """A file's digest in the oldest commit of a shallow clone."""
    starts = checkout.run_git("rev-list", "--max-parents=0", "HEAD").split()
    return file.digest if (file := _file_at(checkout, starts[0], path)) else None


def _file_at(checkout: Checkout, commit: str, path: str) -> source.Source | None:
    if not (source.place(checkout, path) and checkout.run_git("ls-tree", commit, "--", path)):
        return None
    text = source.committed_text(checkout.root, checkout.until, commit, path)
    return source.Source(Path(path).suffix.lower(), text)
