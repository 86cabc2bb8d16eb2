"""The git checkout that holds the workspace. What can be read from its files needs no process."""

import os
import re
import stat
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from crystal_host.home.repository import common_dir, git_dir_of, git_root
from crystal_host.util import git
from crystal_host.util.stamps import Stamp
from crystal_records.light import lazy_pattern

SECONDS = 2.0
"""How long one call may spend on git and on the checkout's files."""

MAX_FILE_BYTES = 2**20
MAX_CHANGED_FILES = 500
LARGE_INDEX_BYTES = 2 * 2**20
"""Git's index is this large at about 20,000 files."""

COMMIT = lazy_pattern(r"[0-9a-f]{7,64}")
_BRANCH = lazy_pattern(r"(?!.*\.\.)[^\x00-\x20~^:?*\[\\/.-][^\x00-\x20~^:?*\[\\]{0,199}")

CallState = dict[object, Any]


def stamp(path: Path) -> Stamp | None:
    """What changes when a file is written. None unless it is a regular file."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := os.stat(path)).st_mode):
            return found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
    return None


def _text(path: Path) -> str:
    with suppress(OSError):
        if (found := stamp(path)) and found[2] <= 32 * MAX_FILE_BYTES:
            return path.read_bytes().decode(errors="replace").strip()
    return ""


class Checkout:
    """One call's view of a checkout. Paths are relative to `root`, with forward slashes."""

    def __init__(self, root: Path, workspace: Path, prefix: str = "") -> None:
        self.root, self.workspace = root, workspace
        self.prefix = prefix
        """For a submodule, its folder within the outermost checkout, with a slash at the end."""
        self.git_dir = git_dir_of(root)
        self.revision = ""
        """A commit whose files give a new memory its evidence, in place of those on the disk."""
        self.places: dict[str, Path | None] = {}
        """Where paths have led in this call. Following a path's links is slow."""

    @classmethod
    def holding(cls, workspace: Path) -> Self | None:
        workspace = workspace.resolve()
        return cls(root, workspace) if (root := git_root(workspace)) else None

    def owner_of(self, path: str) -> tuple["Checkout", str]:
        """The submodule that holds a file, or else this checkout, and the file's path in it."""
        for folder in self.submodules:
            if path.startswith(f"{folder}/"):
                if not os.path.exists(self.root / folder / ".git"):
                    raise git.NoAnswer(f"the submodule {folder} is not checked out")
                inner = Checkout(self.root / folder, self.workspace, f"{self.prefix}{folder}/")
                inner.until = self.until
                return inner.owner_of(path.removeprefix(f"{folder}/"))
        return self, path

    @cached_property
    def common_dir(self) -> Path:
        """Where the branches are. A linked worktree shares the main one's."""
        return common_dir(self.root)

    @cached_property
    def submodules(self) -> list[str]:
        text = _text(self.root / ".gitmodules")
        return re.findall(r'(?m)^\s*path\s*=\s*"?(.+?)/?"?\s*$', text) if text else []

    @cached_property
    def is_large(self) -> bool:
        """Whether a search of every file would keep a call waiting."""
        indexes = [self.git_dir / "index", *self.git_dir.glob("sharedindex.*")]
        return any((found := stamp(index)) and found[2] > LARGE_INDEX_BYTES for index in indexes)

    @cached_property
    def is_shallow(self) -> bool:
        return bool(stamp(self.common_dir / "shallow"))

    @cached_property
    def until(self) -> float:
        """When this call's time is up, counted from its first need."""
        return time.monotonic() + SECONDS

    def allow_more_time(self, seconds: float = SECONDS) -> None:
        self.until = time.monotonic() + seconds

    def check_time(self, grace: float = 0) -> None:
        if time.monotonic() > self.until + grace:
            raise git.NoAnswer(git.TOO_SLOW)

    def run_git(self, *arguments: str) -> str:
        """Git's output, within this call's time. Raises `NoAnswer`."""
        return git.run(self.root, self.until, *arguments)

    @cached_property
    def branch(self) -> str:
        """Empty when HEAD is detached."""
        name = self._head.partition("ref: refs/heads/")[2]
        if name == ".invalid":
            # The refs are in a reftable, which only git can read.
            return self._git_or_nothing("symbolic-ref", "--quiet", "--short", "HEAD")
        return name

    @cached_property
    def commit(self) -> str:
        """Empty before the first commit."""
        return self._head if COMMIT.fullmatch(self._head) else self.tip(self.branch)

    @cached_property
    def default_branch(self) -> str:
        origin = _text(self.common_dir / "refs/remotes/origin/HEAD").partition("/origin/")[2]
        usual = (name for name in ("main", "master", "trunk", "develop") if self.tip(name))
        return origin or next(usual, "")

    def tip(self, branch: str) -> str:
        """The commit of the branch here, or else at the origin. Empty if there is none."""
        if not _BRANCH.fullmatch(branch):
            return ""
        return self._ref(f"refs/heads/{branch}") or self._ref(f"refs/remotes/origin/{branch}")

    def is_starting_elsewhere(self, branch: str) -> bool:
        """Whether another worktree has this branch, and has not committed to it yet."""
        log = self._reflog(branch)
        return bool(log) and "\n" not in log and f"ref: refs/heads/{branch}" in self._heads

    @property
    def has_detached_worktree(self) -> bool:
        return any(map(COMMIT.fullmatch, self._heads))

    def work_at(self, branch: str, commit: str) -> str:
        """That commit if it was made on the branch in this clone, or else the next that was."""
        made = re.findall(r"(?m)^(\w+) (\w+) .*\tcommit", self._reflog(branch))
        return next((new for old, new in made if commit in (old[:12], new[:12])), "")

    def changed_files(self, call_state: CallState | None = None) -> list[str]:
        """Uncommitted files, then those changed since this branch left the default one."""
        until, changed = time.monotonic() + SECONDS / 2, []
        with suppress(git.NoAnswer):
            base = self.tip(self.default_branch)
            if base and self.commit and base != self.commit:
                options = ("--name-only", "-z", "--no-renames", "--no-ext-diff")
                changed = git.names(self.root, until, "diff", *options, f"{base}...{self.commit}")
        uncommitted = self.uncommitted(until, {} if call_state is None else call_state) or []
        return list(dict.fromkeys(uncommitted + changed))[:MAX_CHANGED_FILES]

    def uncommitted(self, until: float, call_state: CallState) -> list[str] | None:
        """The files that differ from HEAD, or None if git cannot say by then.

        That is slow in a large checkout, so the parts of a briefing share one answer.
        """
        if (key := ("uncommitted", self.root)) not in call_state:
            call_state[key] = None
            with suppress(git.NoAnswer):
                call_state[key] = git.uncommitted(self.root, until)
        return None if call_state[key] is None else list(call_state[key])

    def former_paths(self, path: str) -> list[str]:
        """The paths that this file had before it was renamed, in commits."""
        if not (self.commit and stamp(self.root / path)) or ".." in path or os.path.isabs(path):
            return []
        log = ("log", "--follow", "--diff-filter=R", "--name-status", "--format=", "-z", "-n5")
        # Each rename is its status, the old path and the new one.
        return self._git_or_nothing(*log, "--", path).split("\0")[1::3]

    def _ref(self, name: str) -> str:
        commit = _text(self.common_dir / name)
        if not commit and (line_end := f" {name}\n") in self._packed_refs:
            commit = self._packed_refs.partition(line_end)[0].rpartition("\n")[2]
        if not commit and (self.common_dir / "reftable").is_dir():
            commit = self._git_or_nothing("rev-parse", "--quiet", "--verify", name)
        return commit if COMMIT.fullmatch(commit) else ""

    def _reflog(self, branch: str) -> str:
        return _text(self.common_dir / "logs/refs/heads" / branch) if self.tip(branch) else ""

    @cached_property
    def _heads(self) -> list[str]:
        """That of each worktree."""
        files = [self.common_dir / "HEAD", *self.common_dir.glob("worktrees/*/HEAD")]
        return list(map(_text, files))

    @cached_property
    def _head(self) -> str:
        return _text(self.git_dir / "HEAD")

    @cached_property
    def _packed_refs(self) -> str:
        return _text(self.common_dir / "packed-refs") + "\n"

    def _git_or_nothing(self, *arguments: str) -> str:
        with suppress(git.NoAnswer):
            return self.run_git(*arguments).strip()
        return ""
