"""Working out the commit that joins the remote's history to ours, and the writes it needs."""

import os
from dataclasses import dataclass

from crystal_host import HostError, one_line
from crystal_records.backend import TRASH, Change
from crystal_records.local.disk import Disk, removal
from crystal_records.sync import others
from crystal_records.sync.merge import Merged, merge_files
from crystal_records.sync.ownership import is_local, is_ours, needs_reading
from crystal_records.sync.repository import Repository, Tree, TreeEntry, differing


@dataclass(frozen=True)
class Plan:
    commit: str
    changes: list[Change]
    others: list[str]
    """Changed files that are not ours, which git checks out. Relative to the repository's top."""

    notices: list[str]


def plan_merge(repository: Repository, disk: Disk, head: str, tip: str) -> Plan | None:
    """Return None if the remote has nothing new. Planning changes no file, index or branch."""
    base = repository.git.ask("merge-base", head, tip) if head else ""
    if base == tip:
        return None
    if head and not base and repository.prefix:
        raise HostError(
            f"The remote shares no history with {repository.top}, which holds the vault. "
            "Use that repository's own remote, or run `git init` in the vault to give it its own."
        )
    trees = was, here, there = [repository.tree(commit) for commit in (base, head, tip)]
    paths, prefix = differing(*trees), repository.prefix
    inside = {path: path.removeprefix(prefix) for path in paths if path.startswith(prefix)}
    files = _read(repository, trees, inside)
    ours = {name for side in files for name, data in side.items() if is_ours(name, data)}
    # A symbolic link or a submodule is never one of our files, whatever its name.
    ours -= {
        name
        for path, name in inside.items()
        for tree in trees
        if path in tree and not tree[path].is_file
    }
    merged = merge_files(
        *({name: data for name, data in side.items() if name in ours} for side in files)
    )

    result: dict[str, TreeEntry | None] = dict(here)
    foreign = []
    for path in paths:
        name = inside.get(path, "")
        if name in ours:
            result[path] = None
        elif there.get(path) not in (was.get(path), here.get(path)):
            result[path] = there.get(path)
            if name and any(is_local(name, side.get(name, b"")) for side in files):
                continue
            if here.get(path) != was.get(path):
                raise HostError(
                    f"Both sides changed {one_line(path)}, which is not a record. Merge it with "
                    f"git in {repository.top}, then sync again. Your records are committed here."
                )
            foreign.append(path)
    # Never write over a conflict copy that an earlier merge made: it may have been edited since.
    new = {
        name: data
        for name, data in merged.files.items()
        if name in ours or prefix + name not in here
    }
    repository.store(data for name, data in new.items() if data != files[2].get(name))
    for name, data in new.items():
        entry, theirs = TreeEntry("100644", repository.blob_id(data)), there.get(prefix + name)
        result[prefix + name] = theirs if theirs and theirs.id == entry.id else entry
    tree = {path: entry for path, entry in result.items() if entry}
    # A fast-forward needs no commit, but making one checks that the remote's paths are safe.
    commit = repository.commit(tree, "Merge the vault's remote", head, tip)
    others.check_out(repository, here, tree, foreign, rehearse=True)
    changes = _changes(repository, disk, here, ours | new.keys(), new, merged)
    return Plan(tip if base == head and tree == there else commit, changes, foreign, merged.notices)


def _read(
    repository: Repository, trees: list[Tree], inside: dict[str, str]
) -> list[dict[str, bytes]]:
    wanted = {path: name for path, name in inside.items() if needs_reading(name)}
    sides = [
        {name: tree[path] for path, name in wanted.items() if path in tree and tree[path].is_file}
        for tree in trees
    ]
    blobs = repository.load(entry for side in sides for entry in side.values())
    return [{name: blobs[entry.id] for name, entry in side.items()} for side in sides]


def _changes(
    repository: Repository,
    disk: Disk,
    here: Tree,
    names: set[str],
    new: dict[str, bytes],
    merged: Merged,
) -> list[Change]:
    trashed: list[Change] = []
    removed: list[Change] = []
    written: list[Change] = []
    for name in sorted(names, key=lambda name: (name in new, name)):
        entry, after = here.get(repository.prefix + name), new.get(name)
        if (entry and entry.id) == (None if after is None else repository.blob_id(after)):
            continue
        before = disk.read(name)
        if entry is None and before is not None and name.casefold() in _folded(removed):
            # On a file system that ignores case, we have just read the file being renamed.
            before = None
        if before == after:
            continue
        if before is not None and not repository.matches(entry, before):
            raise HostError(
                f"The remote changed {one_line(name)}, which is being edited here or is ignored "
                "by git. Sync again, or move the file."
            )
        if name in merged.forgotten and before is not None:
            trashed.append(Change(_trash_path(disk, name), None, before))
        if after is None:
            removed.append(removal(name, before))
        else:
            written.append(Change(name, before, after))
    return [*trashed, *removed, *written]


def _folded(changes: list[Change]) -> set[str]:
    return {change.path.casefold() for change in changes}


def _trash_path(disk: Disk, name: str) -> str:
    path, number = TRASH + name, 1
    while os.path.lexists(disk.root / path):
        number += 1
        path = f"{TRASH}{name[:-3]}-{number}.md"
    return path
