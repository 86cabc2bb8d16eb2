"""What a sync receives: planning the merge with the remote's history, and writing its files.

A merge is committed in git first. A marker file then names that commit while its files are written
in short batches, each together with a count of the batches done, so the next sync can carry on.
"""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from crystal_host import HostError, one_line
from crystal_records.backend import TRASH, Change
from crystal_records.model.names import first_free
from crystal_records.storage.folder.disk import STATE, Disk
from crystal_records.storage.folder.scan import walk
from crystal_records.sync.files import VaultFiles
from crystal_records.sync.git import Git, GitFailed
from crystal_records.sync.merge import BytesByPath, merge_files
from crystal_records.sync.personal import unmasked
from crystal_records.sync.repository import Repository, Tree, TreeEntry, differing, with_entries
from crystal_records.sync.versions import (
    Version,
    is_local,
    is_note,
    is_our_place,
    is_ours,
    needs_reading,
    versions_of,
)

# How many records are written for each turn with the vault's lock.
BATCH = 25

_MERGE_MARKER = f"{STATE}/sync.json"
_BATCHES_DONE = f"{STATE}/sync-progress"


@dataclass(frozen=True)
class Plan:
    commit: str
    foreign: list[str]
    """Changed files that are not ours, which git checks out. Relative to the repository's top."""

    notices: list[str]


def plan_merge(repository: Repository, disk: Disk, head: str, tip: str) -> Plan | None:
    """Return None if the remote has nothing new. Planning changes no file, index or branch."""
    base = repository.merge_base(head, tip) if head else ""
    if base == tip:
        return None
    if head and not base and repository.prefix:
        raise HostError(
            f"The remote shares no history with {repository.top}, which holds the vault. "
            "Use that repository's own remote, or run `git init` in the vault to give it its own."
        )
    trees = was, here, there = [repository.tree(commit) for commit in (base, head, tip)]
    paths, prefix, filters = differing(*trees), repository.prefix, repository.filters
    inside = repository.in_vault(paths)
    readable = [path for path, name in inside.items() if needs_reading(name)]
    files = [
        {inside[path]: data for path, data in filters.load(tree, readable).items()}
        for tree in trees
    ]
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

    entries: dict[str, TreeEntry | None] = {}
    foreign = []
    for path in paths:
        name = inside.get(path, "")
        if name in ours:
            entries[path] = None
        elif there.get(path) not in (was.get(path), here.get(path)):
            entries[path] = there.get(path)
            if name and any(is_local(name, side.get(name, b"")) for side in files):
                continue
            if here.get(path) != was.get(path):
                raise HostError(
                    f"Both sides changed {one_line(path)}, which is not a record. Merge it with "
                    f"git in {repository.top}, then sync again. Your records are committed here."
                )
            foreign.append(path)
    # Never write over a conflict copy that an earlier merge made: it may have been edited since.
    wanted = {
        prefix + name: data
        for name, data in merged.files.items()
        if name in ours or prefix + name not in here
    }
    tree = with_entries(here, entries)
    tree |= _stored(repository, tree, wanted, there, files[2])
    # A fast-forward needs no commit, but making one checks that the remote's paths are safe.
    commit = repository.commit(tree, "Merge the vault's remote", head, tip)
    _check_out(repository, here, tree, foreign, rehearse=True)
    _check_free(repository, disk, [path for path in wanted if path not in here])
    return Plan(tip if base == head and tree == there else commit, foreign, merged.notices)


def _stored(
    repository: Repository, tree: Tree, wanted: BytesByPath, there: Tree, their_files: BytesByPath
) -> Tree:
    """The remote's blob serves if it holds the same file, and passed through the same filter."""
    filters = repository.filters
    ruled, theirs = filters.in_tree(tree, wanted), filters.in_tree(there, wanted)
    same = {
        path: there[path]
        for path, data in wanted.items()
        if data == their_files.get(path.removeprefix(repository.prefix))
        and ruled.get(path) == theirs.get(path)
    }
    return same | filters.store(tree, {path: wanted[path] for path in wanted.keys() - same.keys()})


def _check_free(repository: Repository, disk: Disk, arriving: list[str]) -> None:
    """Refuse to merge a new record with a file here that is a person's own, or that git ignores."""
    names = repository.in_vault(arriving)
    taken = {path: data for path in names if (data := disk.read(names[path])) is not None}
    foreign = {path for path, data in taken.items() if not is_ours(names[path], data)}
    if blockers := foreign | repository.ignored(list(taken)):
        raise HostError(
            f"The remote added {one_line(min(blockers))}, but a file of yours is in the way. "
            "Move that file, then sync again."
        )


def start_merge(files: VaultFiles, head: str, plan: Plan) -> None:
    marker = json.dumps([head, plan.commit, plan.foreign, plan.notices]).encode()
    with files.locked():
        start = Change(_BATCHES_DONE, files.disk.read(_BATCHES_DONE), b"0")
        files.commit([start, Change(_MERGE_MARKER, None, marker)])


def finish_merge(repository: Repository, files: VaultFiles, say: Callable[[str], None]) -> int:
    """Write the files of the merge that the marker names, then move git's index and branch.

    Returns how many files changed.
    """
    disk, changed = files.disk, 0
    if (marker := disk.read(_MERGE_MARKER)) is None:
        return 0
    try:
        old, new, foreign, notices = json.loads(marker)
        progress = disk.read(_BATCHES_DONE)
        done = None if progress is None else int(progress)
    except (ValueError, TypeError):
        raise HostError(f"{disk.root / _MERGE_MARKER} is damaged. Delete it to sync.") from None
    # If someone has committed since, leave git alone: the files count as local changes.
    if repository.head() == old and repository.resolve(new):
        before, after = repository.tree(old), repository.tree(new)
        paths = differing(before, after)
        # Release 0.1 kept no count: it wrote its marker together with all of the files.
        if done is not None:
            ours = set(paths).difference(foreign)
            old_files, new_files = repository.ours(before, ours), repository.ours(after, ours)
            changed = _write_batches(files, old_files, new_files, done, say)
        _check_out(repository, before, after, foreign)
        changed += len(foreign)
        repository.move_head(old, new, {path: after.get(path) for path in paths})
    for notice in notices:
        say(notice)
    files.write([Change(_MERGE_MARKER, marker, None)])
    return changed


def _write_batches(
    files: VaultFiles, old: BytesByPath, new: BytesByPath, done: int, say: Callable[[str], None]
) -> int:
    changed = 0
    for number, paths in enumerate(_batches(old, new)[done:], done):
        before = {path: old[path] for path in paths if path in old}
        after = {path: new[path] for path in paths if path in new}
        notices: list[str] = []
        with files.locked():
            changes = _file_changes(files, before, after, notices.append)
            count = Change(_BATCHES_DONE, b"%d" % number, b"%d" % (number + 1))
            files.commit([*changes, count])
        changed += sum(is_our_place(change.path) for change in changes)
        for notice in notices:
            say(notice)
    return changed


def _batches(old: BytesByPath, new: BytesByPath) -> list[list[str]]:
    """The paths that differ, always in the same order. Both names of a record share a batch."""
    groups = {path: {path} for path in {*old, *new} if old.get(path) != new.get(path)}
    left = {Version(path, old[path]).identity: path for path in sorted(groups.keys() & old.keys())}
    left.pop(None, None)
    # Parsing a file is slow, and needless if no record can have been renamed.
    for path in groups.keys() & new.keys() if left else ():
        if former := left.get(Version(path, new[path]).identity):
            joined = groups[path] | groups[former]
            groups.update(dict.fromkeys(joined, joined))
    ordered = [sorted(groups[path]) for path in sorted(groups) if path == min(groups[path])]
    return [
        [path for group in ordered[start : start + BATCH] for path in group]
        for start in range(0, len(ordered), BATCH)
    ]


def _file_changes(
    files: VaultFiles, old: BytesByPath, new: BytesByPath, say: Callable[[str], None]
) -> list[Change]:
    """What takes these files from `old` to `new`, keeping edits made since. Hold the lock."""
    now = {path: data for path in {*old, *new} if (data := files.disk.read(path)) is not None}
    folded = {path.casefold(): path for path in old.keys() - new.keys()}
    for path in new.keys() - old.keys():
        # On a file system that ignores case, we have just read the file being renamed.
        if path in now and now[path] == now.get(folded.get(path.casefold(), "")):
            del now[path]
    own = versions_of(now)
    old, new = unmasked(old, own), unmasked(new, own)
    # A checkout with `autocrlf` changes line ends, which is no edit.
    here = {
        path: old[path] if data.replace(b"\r\n", b"\n") == old.get(path) else data
        for path, data in now.items()
    }
    if here != old:
        merged = merge_files(old, here, new)
        for notice in merged.notices:
            say(notice)
        # Never write over a conflicting copy that an earlier merge made.
        new = {
            path: data
            for path, data in merged.files.items()
            if path in now or path in new or files.disk.read(path) is None
        }
    arriving = {path: new[path] for path in new.keys() - now.keys()}
    new = {**new, **_marked_again(files, arriving)}
    gone = sorted(now.keys() - new.keys())
    kept = {file.identity for file in versions_of(new)} - {None} if gone else set()
    trashed = [
        Change(_trash_path(files.disk, path), None, now[path])
        for path in gone
        if not is_note(path) and Version(path, now[path]).identity not in kept
    ]
    written = [
        Change(path, now.get(path), new[path]) for path in new if new[path] != here.get(path)
    ]
    return [*trashed, *(Change(path, now[path], None) for path in gone), *written]


def _marked_again(files: VaultFiles, arriving: BytesByPath) -> dict[str, bytes]:
    """Keep a record private or read if it was so when it went to this machine's trash.

    The machine that brings it back may never have heard of that.
    """
    marked: dict[str, bytes] = {}
    for trashed, _ in walk(files.disk.root, TRASH) if arriving else ():
        name = trashed.removeprefix(TRASH)
        for path in arriving.keys() & {name, f"{name.rpartition('-')[0]}.md"}:
            was = Version(path, files.read_plain(trashed) or b"")
            now = Version(path, marked.get(path, arriving[path]))
            marked[path] = now.marked_like(was, keeps_private=not was.is_hidden)
    return marked


def _trash_path(disk: Disk, name: str) -> str:
    return first_free(TRASH + name, lambda path: not os.path.lexists(disk.root / path))


# Changes to files that are not ours are applied as `git pull` would apply them


def _check_out(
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
