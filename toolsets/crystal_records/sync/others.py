"""Applying the remote's changes to files other than records and cards, as `git pull` would."""

import os
import shutil
from contextlib import suppress

from crystal_host import HostError, one_line
from crystal_records.sync.git import Git, GitFailed
from crystal_records.sync.repository import Repository, Tree


def check_out(
    repository: Repository, old: Tree, new: Tree, paths: list[str], *, rehearse: bool = False
) -> None:
    """Update these paths from the tree `old` to `new`, unless that overwrites uncommitted work."""
    if not paths:
        return
    old, new = ({path: tree[path] for path in paths if path in tree} for tree in (old, new))
    if not rehearse:
        _read_tree(repository, repository.git, old, new)
        return
    with repository.scratch_index() as (git, file):
        with suppress(FileNotFoundError):
            shutil.copy2(repository.folder / "index", file)
        _read_tree(repository, git, old, new, "--dry-run")


def _read_tree(repository: Repository, git: Git, old: Tree, new: Tree, *flags: str) -> None:
    index, arrived = repository.index(), {}
    for path, entry in new.items():
        file = repository.top / path
        if index.get(path) != old.get(path):
            continue
        if (
            file.is_file()
            and not file.is_symlink()
            and repository.matches(entry, file.read_bytes())
        ):
            arrived[path] = entry
        elif path not in old and (blocker := _in_the_way(repository, path, old)):
            # Git itself refuses to overwrite an untracked file, but not an ignored one.
            raise _refusal(repository, f"{one_line(blocker)} is in the way.")
    repository.stage(arrived, git)
    git.ask("update-index", "-q", "--refresh")
    trees = repository.write_tree(old), repository.write_tree(new)
    try:
        git("read-tree", "-m", "-u", "--no-recurse-submodules", *flags, *trees)
    except GitFailed as error:
        raise _refusal(repository, str(error)) from None


def _in_the_way(repository: Repository, path: str, old: Tree) -> str | None:
    place = path
    while place and place not in old:
        file = repository.top / place
        if os.path.lexists(file) and (place == path or file.is_symlink() or not file.is_dir()):
            return place
        place = place.rpartition("/")[0]
    return None


def _refusal(repository: Repository, cause: str) -> HostError:
    return HostError(
        f"The remote changed files in {repository.top} that hold uncommitted work of yours. "
        f"Commit, stash or move that work, then sync again. {cause}"
    )
