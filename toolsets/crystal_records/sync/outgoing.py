"""Checking the commits that a push would publish, which may be older than today's rules."""

from crystal_host import HostError, one_line
from crystal_records.sync.filters import Filters
from crystal_records.sync.ownership import is_our_place
from crystal_records.sync.repository import Repository, TreeEntry, differing
from crystal_records.sync.sharing import Sharing

UNSENT = "refs/crystal-sync/unsent"


def fit_to_push(repository: Repository, filters: Filters, sharing: Sharing, tip: str) -> str:
    """Return the commit to push.

    If the unsent commits hold another namespace, or plain text that a filter should have cleaned,
    one commit on top of `tip` replaces them.
    """
    head = repository.head()
    leak = _first_leak(repository, filters, sharing, head, tip)
    if leak is None:
        return head
    if repository.prefix:
        raise HostError(
            f"Unpushed commits in {repository.top} hold {one_line(leak)}, which this remote should "
            "not have, or not unfiltered. Take it out of them, or push them yourself, then sync."
        )
    here, there = repository.tree(head), repository.tree(tip)
    files = filters.load(here, differing(here, there)) if sharing.only else {}
    withheld = {
        path: there.get(path)
        for path in differing(here, there)
        if not sharing.allows(path, files.get(path, b""))
    }
    tree = {path: entry for path, entry in (here | withheld).items() if entry}
    commit = repository.commit(tree, "Sync the vault", tip)
    repository.git("update-ref", f"{UNSENT}/{head[:12]}", head)
    # The branch goes first: it is what gets pushed.
    repository.move_head(head, commit)
    repository.stage(withheld)
    return commit


def _first_leak(
    repository: Repository, filters: Filters, sharing: Sharing, head: str, tip: str
) -> str | None:
    # With -c, a merge lists only the files that differ from both of its parents.
    flags = ("--format=", "--raw", "-z", "-c", "--root", "--no-abbrev", "--no-renames")
    span = f"{tip}..{head}" if tip else head
    words = repository.git("log", "--no-show-signature", *flags, span, "--").split("\0")
    rows = iter(word for word in words if word.strip())
    added = [(path, facts.split()[-2]) for facts, path in zip(rows, rows, strict=True)]
    names = repository.in_vault(path for path, blob in added if blob.strip("0"))
    tree = repository.tree(head)
    filtered = filters.in_tree(tree, [path for path in names if is_our_place(names[path])])
    if not (sharing.only or filtered) and all(map(sharing.allows_place, names.values())):
        return None
    added = [(path, blob) for path, blob in added if path in names and blob.strip("0")]
    blobs = repository.load(TreeEntry("100644", blob) for _, blob in added)
    for path, blob in added:
        data = blobs[blob]
        if path in filtered:
            if not filters.was_cleaned(blob, data, filtered[path]):
                return path
            if sharing.only:
                data = filters.load(tree | {path: TreeEntry("100644", blob)}, [path])[path]
        if not sharing.allows(names[path], data):
            return path
    return None
