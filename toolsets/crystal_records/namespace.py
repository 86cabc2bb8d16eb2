"""The namespace that a call means when it names none."""

import re
from contextlib import suppress
from pathlib import Path

from crystal_host import Context, HostError, git_root, parse_settings, read_json, read_text
from crystal_records.settings import Keys, NamespaceName

_ORIGIN = re.compile(
    r'\[remote "origin"\][^\[]*?^[ \t]*url[ \t]*=(.*)', re.MULTILINE | re.IGNORECASE
)


class _WorkspaceKeys(Keys):
    default_namespace: NamespaceName | None = None


def default_namespace(context: Context) -> str:
    if context.trusted and context.project_data_dir:
        file = context.project_data_dir / "vault.json"
        if own := parse_settings(_WorkspaceKeys, read_json(file), file).default_namespace:
            return own
    if configured := context.settings.default_namespace:
        return str(configured)
    name = repository_name(context.workspace)
    return f"project/{name}"[:100] if name else "default"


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
