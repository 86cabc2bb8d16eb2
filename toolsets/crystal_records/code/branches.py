"""Whether the work of the branch on which a memory was saved has reached this checkout."""

import time
from functools import lru_cache
from pathlib import Path

from crystal_records.code import git, source
from crystal_records.code.checkout import COMMIT, SECONDS, Checkout

MIN_SQUASHED_SHARE = 0.8
_PATCH = (
    "-U0",
    "--no-color",
    "--no-renames",
    "--no-ext-diff",
    "--no-textconv",
    "--submodule=short",
)


def is_merged(checkout: Checkout, branch: str, commit: str) -> bool | None:
    """None if git knows neither the branch nor the commit, or had no time to say."""
    if checkout.is_starting_elsewhere(branch):
        return False
    tip = checkout.tip(branch) or commit
    if not (COMMIT.fullmatch(tip) and checkout.commit) or time.monotonic() > checkout.until:
        return None
    return holds(checkout, tip)


def holds(checkout: Checkout, commit: str) -> bool | None:
    """Whether HEAD has this commit's work, by a merge, a rebase or a squash."""
    if not COMMIT.fullmatch(commit) or time.monotonic() > checkout.until:
        return None
    return checkout.commit.startswith(commit) or _holds(checkout.root, checkout.commit, commit)


def digest_at_fork(checkout: Checkout, commit: str, path: str) -> str | None:
    """A file's digest in the last commit that this checkout shares with that one."""
    if not (COMMIT.fullmatch(commit) and source.place(checkout, path)):
        return None
    try:
        base = git.run(checkout.root, checkout.until, "merge-base", "HEAD", commit).strip()
        text = git.run(checkout.root, checkout.until, "cat-file", "blob", f"{base}:{path}")
    except git.NoAnswer:
        return None
    return source.Source("", text).digest if base else None


@lru_cache(maxsize=1024)
def _holds(root: Path, head: str, commit: str) -> bool | None:
    until = time.monotonic() + SECONDS / 2
    try:
        base = git.run(root, until, "merge-base", head, commit).strip()
        if not base or base.startswith(commit):
            return bool(base)
        paths = git.names(root, until, "diff", "--name-only", "-z", *_PATCH[2:], base, commit)[:50]
        theirs = _changes(git.run(root, until, "diff", *_PATCH, base, commit, "--", *paths))
        since = ("--format=", "-p", *_PATCH, f"{base}..{head}", "--", *paths)
        ours = _changes(git.run(root, until, "log", *since))
    except git.NoAnswer:
        return None
    return len(theirs & ours) >= MIN_SQUASHED_SHARE * len(theirs)


def _changes(patch: str) -> set[str]:
    lines = (line for line in patch.splitlines() if not line.startswith(("+++", "---")))
    return {line for line in lines if line.startswith(("+", "-")) and line[1:].strip()}
