"""What tells a repository from others of its name, in every clone and after any rename.

A fingerprint is one of these:

    root:HASH       its first commit, which clones and forks share
    begun:HASH      that commit's date and subject, which most rewrites of a history keep
    url:HOST/PATH   where it was cloned from, which a shallow clone still knows
    checkout:HASH   its git folder on this machine, which needs no commit and no remote
    name:NAME       a name that it has had. This alone identifies nothing

The home remembers those that a checkout has had, so that changing one loses none.
"""

import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from crystal_host.errors import HostError
from crystal_host.home import repository
from crystal_host.home.places import Places
from crystal_host.util import git
from crystal_host.util.files import atomic_write, read_json
from crystal_host.util.stamps import short_hash

ROOT_SECONDS = 3
RETRY_SECONDS = 24 * 3600
"""How long to leave a history alone that was too long to walk in time."""

# Protocol, login and port are left out, since two clones may differ in those.
_ADDRESS = re.compile(r"(?!file:)(?=.*:)(?:[\w+]+://)?(?:[^/]*@)?([^/\\:]{2,})(?::\d+/|[:/])(.+)")


def fingerprints(places: Places, folder: Path) -> list[str]:
    """Sorted, and empty outside git."""
    if (root := repository.git_root(folder)) is None:
        return []
    chain = repository.clone_chain(repository.common_dir(root))
    name = f"name:{repository.name_of(chain[-1])}"
    return sorted({item for git_dir in chain for item in _remembered(places, git_dir, name)})


def folder_name(places: Places, folder: Path) -> str:
    """Such as `notes@3f2a9c`, for a folder outside git. It stays when the folder is renamed."""
    here, marker = _digest(str(folder)), _marker(folder / ".crystal" / "data")
    noted = _read(places, marker) if marker else {}
    if not noted:
        earlier = _read(places, here).get("moved_away", "")
        name = f"{folder.name[:80]}@{_digest(here + earlier)[:6]}"
        noted = {"name": name.encode(errors="replace").decode(), "place": here}
        if marker:
            _write(places, marker, noted)
    elif noted["place"] != here:
        # A new folder in its old place must not get the same name.
        _write(places, noted["place"], {"moved_away": marker})
        _write(places, str(marker), noted | {"place": here})
    return str(noted["name"])


def _remembered(places: Places, git_dir: Path, name: str) -> set[str]:
    # Git writes `description` once. Without it, a reused inode could pass for this one.
    marker = _marker(git_dir / "description") or _digest(git_dir)
    before = _read(places, marker)
    found = {*before.get("fingerprints", ()), name, f"checkout:{marker}"}
    remotes = _of_remotes(git_dir)
    retry_at = before.get("retry_at", 0)
    has_root = any(fingerprint.startswith("root:") for fingerprint in found)
    found |= {item for item in remotes if item.startswith("name:")}
    is_shallow = not has_root and (git_dir / "shallow").exists()
    if not (has_root or (is_shallow and before) or time.time() < retry_at):
        until = time.monotonic() + ROOT_SECONDS
        with suppress(git.NoAnswer):
            first = set() if is_shallow else _first_commits(git_dir, until)
            found |= first
            for commit in (item[5:] for item in first if item.startswith("root:")):
                found.update(_read(places, commit).get("fingerprints", ()))
                if before:
                    # It was known without this commit, which is all that a new clone will have.
                    _write(places, commit, {"fingerprints": sorted(found)})
            if first or is_shallow:
                found |= _from_namesakes(places, git_dir, found, until)
        if time.monotonic() >= until and not is_shallow:
            retry_at = time.time() + RETRY_SECONDS
    if not any(fingerprint.startswith("root:") for fingerprint in found):
        # Otherwise a former URL is not kept, since it may have been a mistake.
        found |= remotes
    after = {"fingerprints": sorted(found), "retry_at": retry_at, "git_dir": str(git_dir)}
    if after != before:
        _write(places, marker, after)
    return found | remotes


def _first_commits(git_dir: Path, until: float, *tips: str) -> set[str]:
    """Of the default branch if there is one, since HEAD may be on a stranger's history."""
    options = ("rev-list", "--ignore-missing", "--first-parent", "--max-parents=0")
    default = ["refs/remotes/origin/HEAD", "refs/heads/main", "refs/heads/master"]
    for branches in [tips] if tips else [default, ["HEAD"]]:
        listed = git.run(git_dir, until, *options, "--format=%at %s", *branches, "--")
        if commits := re.findall(r"(?m)^commit (\w+)\n(.*)", listed):
            roots = {f"root:{commit}" for commit, _ in commits}
            return roots | {f"begun:{_digest(begun)}" for _, begun in commits}
    return set()


def _from_namesakes(places: Places, git_dir: Path, found: set[str], until: float) -> set[str]:
    """The first commits that a new clone lacks and another checkout here knows.

    That one has the rest of a shallow history, or remembers the history before a rewrite.
    """
    cut_at = []
    with suppress(OSError):
        cut_at = (git_dir / "shallow").read_text("ascii", "replace").split()[:1]
    roots = {item for item in found if item.startswith("root:")}
    for file in (places.state / "checkouts").glob("*.json"):
        noted = _read(places, file.stem)
        theirs, other = set(noted.get("fingerprints", ())), Path(noted.get("git_dir", ""))
        if found.isdisjoint(theirs) or roots & theirs or (other / "shallow").exists():
            continue
        if _marker(other / "description") == file.stem:
            with suppress(git.NoAnswer):
                first = _first_commits(other, until, *filter(str.isalnum, cut_at))
                if cut_at and first:
                    return first
                if roots & first:
                    return {item for item in theirs if item.startswith(("root:", "begun:"))}
    return set()


def _of_remotes(git_dir: Path) -> set[str]:
    """Other remotes may be unrelated projects, as for a subtree or a template."""
    found, urls = set(), repository.remote_urls(git_dir)
    # A shallow fork has nothing else to show where it came from.
    has_source = "upstream" in urls and (git_dir / "shallow").exists()
    for url in filter(None, [urls.get("origin"), urls["upstream"] if has_source else None]):
        if address := _ADDRESS.fullmatch(url.partition("?")[0]):
            path = address[2].strip("/").removesuffix(".git")
            found.add(f"url:{address[1]}/{path}".lower())
    # Release 0.2 named a namespace after the URL as it is written, such as "." or "a.git # b".
    if written := repository.remote_urls(git_dir, with_comments=True).get("origin"):
        found.add(f"name:{repository.name_in(written)}")
    return found


def _marker(path: Path) -> str | None:
    """The same after a folder above `path` is renamed, and another once `path` is made anew."""
    with suppress(OSError):
        status = os.stat(path)
        return _digest((status.st_ino, status.st_mtime_ns))
    return None


def _digest(value: object) -> str:
    return short_hash(ascii(value), 16)


def _read(places: Places, name: str) -> dict[str, Any]:
    with suppress(OSError, HostError):
        return read_json(places.state / "checkouts" / f"{name}.json")
    return {}


def _write(places: Places, name: str, content: dict[str, Any]) -> None:
    with suppress(OSError):
        atomic_write(places.state / "checkouts" / f"{name}.json", json.dumps(content).encode())
