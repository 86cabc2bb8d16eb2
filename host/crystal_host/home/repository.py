"""What a folder's git files say about it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from crystal_host.errors import HostError
from crystal_host.util.textfiles import read_text

_ORIGIN = re.compile(
    r'\[remote "origin"\][^\[]*?^[ \t]*url[ \t]*=(.*)', re.MULTILINE | re.IGNORECASE
)


def git_root(start: Path) -> Path | None:
    """The nearest folder at or above `start` that is a git checkout."""
    return next((path for path in (start, *start.parents) if os.path.exists(path / ".git")), None)


def repository_name(folder: Path) -> str | None:
    """The origin's name, else the main worktree's. Read from files: git may be absent or slow."""
    root = git_root(folder)
    if root is None:
        return None
    git = root / ".git"
    with suppress(OSError, HostError):
        if git.is_file():
            git = (root / read_text(git).removeprefix("gitdir:").strip()).resolve()
        if (git / "commondir").exists():
            git = (git / read_text(git / "commondir").strip()).resolve()
            root = git.parent if git.name.startswith(".") else git
        if origin := _ORIGIN.search(read_text(git / "config")):
            url = origin[1].strip().strip('"').partition("?")[0].rstrip("/\\").removesuffix(".git")
            if name := re.split(r"[/\\:@]", url.rstrip("/\\"))[-1]:
                return name
    return root.name.removesuffix(".git") or None
