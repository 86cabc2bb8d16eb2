"""Committing our files as they now are, and nothing else."""

from crystal_records.local.disk import Disk
from crystal_records.local.scan import walk
from crystal_records.sync.git import terminated
from crystal_records.sync.ownership import is_our_place, is_ours
from crystal_records.sync.repository import Repository, TreeEntry


def commit_changes(repository: Repository, disk: Disk) -> tuple[int, set[str]]:
    """Return how many files changed, and the paths that git ignores. Hold the vault's lock."""
    head, prefix = repository.head(), repository.prefix
    tree = repository.tree(head)
    tracked = {
        path.removeprefix(prefix): entry
        for path, entry in tree.items()
        if path.startswith(prefix) and entry.is_file and is_our_place(path.removeprefix(prefix))
    }
    present = {
        path
        for path, _ in walk(disk.root)
        if is_our_place(path) and (disk.root / path).is_file()
        if not (disk.root / path).is_symlink()
    }
    changed: dict[str, bytes | None] = {}
    for path in sorted(present | tracked.keys()):
        # An unreadable file raises an error here, so it is never committed as a deletion.
        data = disk.read(path)
        if data is not None and path not in present and _was_respelled(path, present):
            data = None
        if data is None or not repository.matches(tracked.get(path), data):
            changed[path] = data
    old = repository.load(tracked[path] for path in changed if path in tracked)
    changed = {
        path: data
        for path, data in changed.items()
        if (data is not None and is_ours(path, data))
        or (path in tracked and is_ours(path, old[tracked[path].id]))
    }
    ignored = _ignored(repository, [path for path in changed if path not in tracked])
    changed = {path: data for path, data in changed.items() if path not in ignored}
    if changed:
        repository.store(data for data in changed.values() if data is not None)
        entries = {
            prefix + path: None if data is None else TreeEntry("100644", repository.blob_id(data))
            for path, data in changed.items()
        }
        after = {path: entry for path, entry in (tree | entries).items() if entry}
        commit = repository.commit(after, f"Sync {len(changed)} vault file(s)", head)
        # Update git's index before the branch. If we were stopped with the index behind the
        # branch, the user's next commit would undo this one.
        repository.stage(entries)
        repository.move_head(head, commit)
    return len(changed), ignored


def _was_respelled(path: str, present: set[str]) -> bool:
    """Whether only the name's case changed. Some file systems still open it by the old name."""
    return path.casefold() in map(str.casefold, present)


def _ignored(repository: Repository, paths: list[str]) -> set[str]:
    start = f"./{repository.prefix}"
    asked = terminated(start + path for path in paths)
    found = repository.git.ask("check-ignore", "-z", "--stdin", data=asked) if paths else ""
    return {path.removeprefix(start) for path in found.split("\0") if path}
