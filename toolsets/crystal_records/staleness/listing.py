"""What only git knows about a checkout's files. Answers are kept for a short while.

These raise `NoAnswer` if git cannot say, unless they tell otherwise.
"""

import os
import time
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from crystal_host.util import git
from crystal_records.staleness import source
from crystal_records.staleness.checkout import SECONDS, Checkout, stamp
from crystal_records.staleness.source import KEYWORDS

KEPT_SECONDS = 30
MAX_NEARBY = 100

_DEFINITION = rf"^\s*(([a-z]+ )*({KEYWORDS}|const) [A-Za-z0-9_]+)|^[A-Z][A-Z0-9_]+( =|:)"


def state(checkout: Checkout) -> object:
    """Changes with the index, and with time, since git is not told of every new file."""
    return stamp(checkout.git_dir / "index"), time.monotonic() // KEPT_SECONDS


def with_name(checkout: Checkout, ending: str) -> list[str]:
    """The files, tracked or new, whose path ends with these whole parts."""
    name = ending.rpartition("/")[2]
    listings = [("--cached", "--recurse-submodules")]
    if checkout.revision:
        listings = [("--cached", f"--with-tree={checkout.revision}")]
    elif not checkout.is_large:
        # Finding new files means visiting every folder.
        listings += [("--others", "--exclude-standard")]
    namesakes = (
        path
        for options in listings
        for path in _by_name(checkout.root, state(checkout), *options).get(name, ())
    )
    return [path for path in dict.fromkeys(namesakes) if f"/{path}".endswith(f"/{ending}")]


def is_ignored(checkout: Checkout, path: str) -> bool:
    """False if git cannot say."""
    if checkout.revision:
        return False
    with suppress(git.NoAnswer):
        owner, path = checkout.owner_of(path)
        options = ("-z", "--cached", "--others", "--exclude-standard", "--", path)
        return not _answer(owner.root, state(owner), "ls-files", *options)
    return False


def defining(checkout: Checkout, name: str, near: list[str]) -> set[str]:
    """The files that seem to define the name. A large checkout is searched only `near` these."""
    if not (checkout.is_large and near):
        return _definitions(checkout.root, state(checkout), checkout.revision).get(name, set())
    others = (other for path in near for other in _siblings(checkout, path))
    return {path for path in others if (file := source.read(checkout, path)) and file.defines(name)}


def holding(checkout: Checkout, word: str, near: str) -> list[str]:
    """The files, tracked or new, that hold the word. A large checkout is searched only `near`."""
    if checkout.is_large:
        files = ((path, source.read(checkout, path)) for path in nearby(checkout, near))
        return [path for path, file in files if file and word in file.text]
    options = ("-lzIwF", "--untracked", "--no-color", "--no-textconv", "-e", word)
    return list(_answer(checkout.root, state(checkout), "grep", *options))


def nearby(checkout: Checkout, path: str) -> list[str]:
    """Where a file's code may have gone: what is staged, lately changed with it, or beside it."""
    names = ("--name-only", "-z", "--no-renames")
    found = _answer(checkout.root, state(checkout), "diff", "--cached", *names)[:MAX_NEARBY]
    if checkout.commit:
        log = ("-c", "log.showRoot=false", "log", "-5", "--full-diff", "--no-follow", "--format=")
        found += _answer(checkout.root, checkout.commit, *log, *names, "--", path)[:MAX_NEARBY]
    return list(dict.fromkeys(found + _siblings(checkout, path)))


def _siblings(checkout: Checkout, path: str) -> list[str]:
    """Files of the same type in its folder, which leaves out an editor's backups."""
    folder, slash, name = path.rpartition("/")
    with suppress(OSError):
        others = sorted(os.listdir(checkout.root / folder))
        suffix = os.path.splitext(name)[1]
        return [folder + slash + other for other in others if other.endswith(suffix)][:MAX_NEARBY]
    return []


def renamed(checkout: Checkout, path: str) -> str | None:
    """The name that the file was given by the commit that last removed it."""
    options = ("-1", "--format=%H", "--no-renames", "--no-follow", "--diff-filter=D", "--", path)
    for commit in _answer(checkout.root, checkout.commit, "log", *options):
        return renames_in(checkout, commit.strip()).get(path)
    return None


def renames_in(checkout: Checkout, commit: str) -> dict[str, str]:
    options = ("-r", "-z", "-M", "--diff-filter=R", "--name-status", "--no-commit-id")
    found = _answer(checkout.root, None, "diff-tree", *options, commit)
    return dict(zip(found[1::3], found[2::3], strict=True))


def commits_missing(checkout: Checkout, tip: str) -> str:
    """Each commit up to `tip` that HEAD lacks, after a line break and before its parents."""
    lines = _answer(checkout.root, None, "rev-list", "--parents", f"{checkout.commit}..{tip}")
    return "\n" + "".join(lines)


def author(checkout: Checkout) -> str:
    return _author(checkout.root, (stamp(checkout.common_dir / "config"), time.monotonic() // 600))


@lru_cache(maxsize=512)
def _answer(root: Path, _state: object, *arguments: str) -> list[str]:
    return git.names(root, time.monotonic() + SECONDS / 2, *arguments)


@lru_cache(maxsize=4)
def _author(root: Path, _state: object) -> str:
    with suppress(git.NoAnswer):
        return git.run(root, time.monotonic() + SECONDS, "config", "user.name").strip()[:100]
    return ""


@lru_cache(maxsize=4)
def _by_name(root: Path, _state: object, *options: str) -> dict[str, list[str]]:
    by_name = defaultdict(list)
    for path in git.names(root, time.monotonic() + SECONDS, "ls-files", "-z", *options):
        by_name[path.rpartition("/")[2]].append(path)
    return by_name


@lru_cache(maxsize=2)
def _definitions(root: Path, _state: object, revision: str) -> dict[str, set[str]]:
    by_name = defaultdict(set)
    options = ("-ozIE", "--no-color", "--no-textconv", "--no-line-number", "--no-column")
    search = ("grep", "--recurse-submodules", *options, "-e", _DEFINITION, *revision.split())
    for line in git.run(root, time.monotonic() + SECONDS, *search).split("\n"):
        path, _, opening = line.removeprefix(f"{revision}:").partition("\0")
        by_name[opening.rstrip(" =:").rpartition(" ")[2]].add(path)
    return by_name
