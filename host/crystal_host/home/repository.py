"""What a folder's git files say about it. Read without git, which may be absent or slow."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from crystal_host.errors import HostError
from crystal_host.util.stamps import Stamp, file_stamp
from crystal_host.util.text import read_text

_REMOTE = (
    r'(?mi)^[ \t]*\[remote[ \t]+"([^"\n]*)"\][^\[]*?^[ \t]*url[ \t]*=((?:"[^"\n]*"|[^"#;\n])*)(.*)'
)


def git_root(start: Path) -> Path | None:
    """The nearest folder at or above `start` that is a git checkout."""
    if os.path.exists(os.path.join(start, ".git")):
        return start
    root = next((path for path in start.parents if os.path.exists(path / ".git")), None)
    if root and str(root) == os.path.realpath(os.path.expanduser("~")):
        # The user folder is a dotfiles checkout, which is not the project of all that lies in it.
        index, top = root / ".git" / "index", os.fsencode(start.relative_to(root).parts[0])
        # In git's index, a tracked path follows two bytes that hold its length.
        tracked = index.read_bytes() if index.is_file() else b""
        return root if re.search(rb"(?s)\0.%s/" % re.escape(top), tracked) else None
    return root


def repository_name(folder: Path) -> str | None:
    """The name of the origin, or else of the main worktree."""
    if (root := git_root(folder)) is None:
        return None
    return name_of(clone_chain(common_dir(root))[-1])


def name_of(source: Path) -> str | None:
    """The repository's name, by the last git folder of its `clone_chain`."""
    name = name_in(remote_urls(source).get("origin", ""))
    if not name.strip("."):
        name = name_in(str(source.parent if source.name.startswith(".") else source))
    return name or None


def name_in(url: str) -> str:
    path = url.partition("?")[0].rstrip("/\\").removesuffix(".git").rstrip("/\\")
    return re.split(r"[/\\:@]", path)[-1]


def git_dir_of(root: Path) -> Path:
    """A checkout's own git folder. In a linked worktree or a submodule, `.git` only names it."""
    if os.path.isfile(own := root / ".git"):
        with suppress(OSError, HostError):
            return (root / read_text(own).removeprefix("gitdir:").strip()).resolve()
    return own


def common_dir(root: Path) -> Path:
    """The git folder that all worktrees of a checkout share."""
    own = git_dir_of(root)
    if os.path.isfile(os.path.join(own, "commondir")):
        with suppress(OSError, HostError):
            return (own / read_text(own / "commondir").strip()).resolve()
    return own


def clone_chain(git_dir: Path) -> list[Path]:
    """This git folder, the one on this machine that it was cloned from, and so on."""
    chain = [git_dir]
    while url := remote_urls(chain[-1]).get("origin"):
        path = re.sub(r"^file://(?:/(?=\w:))?", "", url)  # Also as in file:///C:/work
        source = Path(os.path.realpath(chain[-1].parent / path))
        source = common_dir(source) if os.path.exists(source / ".git") else source
        if source in chain or not os.path.exists(source / "HEAD"):
            break
        chain.append(source)
    return chain


def remote_urls(git_dir: Path, *, with_comments: bool = False) -> dict[str, str]:
    config = os.path.join(git_dir, "config")
    return {
        name: (url + comment if with_comments else url).replace('"', "").strip()
        for name, url, comment in reversed(_remotes(config, file_stamp(config)))
    }


@lru_cache(maxsize=32)
def _remotes(config: str, stamp: Stamp | None) -> list[tuple[str, str, str]]:
    """Each call asks several times, so the file is read again only when its stamp changes."""
    with suppress(OSError, HostError):
        return re.findall(_REMOTE, read_text(Path(config)).replace("\0", ""))
    return []


def is_below_any(path: Path | str, folders: list[str]) -> bool:
    # Windows and macOS ignore case. Elsewhere, leaving out too much is the safer mistake.
    def compared(one: Path | str) -> Path:
        return Path(os.path.realpath(one).casefold())

    return any(compared(path).is_relative_to(compared(top)) for top in folders)
