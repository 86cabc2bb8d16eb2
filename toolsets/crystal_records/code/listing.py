"""What only git knows about a checkout's files. Answers are kept for a short while."""

import time
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from crystal_records.code import git
from crystal_records.code.checkout import SECONDS, Checkout, stamp
from crystal_records.code.definitions import KEYWORDS

KEPT_SECONDS = 30

_DEFINITION = rf"^\s*(([a-z]+ )*({KEYWORDS}|const) [A-Za-z0-9_]+)|^[A-Z][A-Z0-9_]+( =|:)"


def state(checkout: Checkout) -> object:
    """Changes with the index, and with time, since git is not told of every new file."""
    return stamp(checkout.git_dir / "index"), time.monotonic() // KEPT_SECONDS


def with_name(checkout: Checkout, ending: str) -> list[str]:
    """The files, tracked or new, whose path ends with these whole parts."""
    namesakes = _files(checkout.root, state(checkout)).get(ending.rpartition("/")[2], [])
    return [path for path in namesakes if f"/{path}".endswith(f"/{ending}")]


def is_ignored(checkout: Checkout, path: str) -> bool:
    if path in with_name(checkout, path):
        return False
    with suppress(git.NoAnswer):
        options = ("-z", "--cached", "--others", "--exclude-standard", "--", path)
        return not git.names(checkout.root, checkout.until, "ls-files", *options)
    return False


def defining(checkout: Checkout, name: str) -> set[str]:
    """The tracked files that seem to define the name."""
    return _definitions(checkout.root, state(checkout)).get(name, set())


def holding(checkout: Checkout, word: str) -> list[str]:
    """The files, tracked or new, that hold the word."""
    options = ("-lzIwF", "--untracked", "--no-color", "--no-textconv", "-e", word)
    return list(_answer(checkout.root, state(checkout), "grep", *options))


def renamed(checkout: Checkout, path: str) -> str | None:
    """The name that the file was given by the commit that last removed it."""
    options = ("-1", "--format=%H", "--no-renames", "--no-follow", "--diff-filter=D", "--", path)
    for commit in _answer(checkout.root, checkout.commit, "log", *options):
        renames = ("-r", "-z", "-M", "--diff-filter=R", "--name-status", "--no-commit-id")
        found = _answer(checkout.root, None, "diff-tree", *renames, commit.strip())
        return dict(zip(found[1::3], found[2::3], strict=True)).get(path)
    return None


def author(checkout: Checkout) -> str:
    return _author(checkout.root, (stamp(checkout.common_dir / "config"), time.monotonic() // 600))


@lru_cache(maxsize=512)
def _answer(root: Path, _state: object, *arguments: str) -> list[str]:
    return git.names(root, time.monotonic() + SECONDS / 2, *arguments)


@lru_cache(maxsize=4)
def _author(root: Path, _state: object) -> str:
    return _within_a_save(root, "config", "user.name").strip()[:100]


@lru_cache(maxsize=2)
def _files(root: Path, _state: object) -> dict[str, list[str]]:
    by_name = defaultdict(list)
    listed = _within_a_save(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for path in dict.fromkeys(listed.split("\0")):
        by_name[path.rpartition("/")[2]].append(path)
    return by_name


@lru_cache(maxsize=2)
def _definitions(root: Path, _state: object) -> dict[str, set[str]]:
    by_name = defaultdict(set)
    options = ("-ozIE", "--no-color", "--no-textconv", "--no-line-number", "--no-column")
    for line in _within_a_save(root, "grep", *options, "-e", _DEFINITION).split("\n"):
        path, _, opening = line.partition("\0")
        by_name[opening.rstrip(" =:").rpartition(" ")[2]].add(path)
    return by_name


def _within_a_save(root: Path, *arguments: str) -> str:
    """Without an answer, the memory is saved with less evidence."""
    with suppress(git.NoAnswer):
        return git.run(root, time.monotonic() + SECONDS, *arguments)
    return ""
