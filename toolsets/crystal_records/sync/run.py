"""One sync: commit, fetch, merge, push.

A merge's files are written in one journalled operation, together with a marker file that names the
merge commit. After an interruption, either nothing was written or the marker says what is left.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from crystal_host import Deadline, HostError, locked, make_dirs, one_line
from crystal_records.backend import Change
from crystal_records.local.disk import STATE, removal
from crystal_records.sync import others
from crystal_records.sync.git import Git, GitFailed
from crystal_records.sync.local_changes import commit_changes
from crystal_records.sync.plan import plan_merge
from crystal_records.sync.remote import NO_REMOTE, GitRemote, checked_url
from crystal_records.sync.repository import Repository, differing, is_in_repository
from crystal_records.vault import Vault

ATTEMPTS = 8

_MERGE_MARKER = f"{STATE}/sync.json"


def sync_vault(vault: Vault, url: str | None, say: Callable[[str], None]) -> None:
    """Each conflict goes to `say` as soon as it is settled, so that a failed push hides none."""
    url = None if url is None else checked_url(url)
    try:
        make_dirs(vault.root)
        if not is_in_repository(vault.root):
            if url is None:
                raise HostError(NO_REMOTE)
            Git(vault.root)("init", "-q", "--initial-branch=main")
        repository = Repository(vault.root)
        with locked(repository.folder / "crystal-sync", Deadline(), "the vault's sync"):
            _Sync(vault, repository, say).run(GitRemote(repository, url))
    except OSError as error:
        raise HostError(f"The sync stopped: {error}. Mend that, then sync again.") from None


class _Sync:
    def __init__(self, vault: Vault, repository: Repository, say: Callable[[str], None]) -> None:
        self._store, self._disk = vault.store, vault.store.disk
        self._repository, self._say = repository, say
        self._committed = self._received = 0
        self._ignored: set[str] = set()

    def run(self, remote: GitRemote) -> None:
        self._commit_and_merge("")
        tip = remote.fetch()
        for attempt in range(1, ATTEMPTS + 1):
            head = self._commit_and_merge(tip) if tip else self._repository.head()
            if head in (tip, ""):
                break
            try:
                remote.push(head)
                break
            except GitFailed as error:
                # If the remote's tip has moved, another machine pushed first: merge and try again.
                if tip == (tip := remote.fetch()) or attempt == ATTEMPTS:
                    raise HostError(
                        f"{remote.shown} rejected the push. Your changes are committed here; "
                        f"check that you may write to that branch, then sync again. {error}"
                    ) from None
        if self._ignored:
            self._say(
                f"Left out {len(self._ignored)} file(s) that git ignores, "
                f"such as {one_line(min(self._ignored))}."
            )
        self._say(
            f"Synced with {remote.shown}: "
            f"{self._committed} file(s) committed, {self._received} changed here."
        )

    def _commit_and_merge(self, tip: str) -> str:
        """Commit the local changes and merge `tip`, if given. Return the commit to push."""
        repository = self._repository
        with self._locked() as touched:
            self._finish_merge()
            count, self._ignored = commit_changes(repository, self._disk)
            self._committed += count
            head = repository.head()
            plan = plan_merge(repository, self._disk, head, tip) if tip else None
            if plan is None:
                return head
            marker = json.dumps([head, plan.commit, plan.others, plan.notices]).encode()
            touched += [change.path for change in plan.changes]
            self._disk.commit([*plan.changes, Change(_MERGE_MARKER, None, marker)], Deadline())
            self._received += sum(not change.path.startswith(".") for change in plan.changes)
            self._received += len(plan.others)
            self._finish_merge()
            return plan.commit

    def _finish_merge(self) -> None:
        """Update git's index and branch for a merge whose files have already been written."""
        repository, marker = self._repository, self._disk.read(_MERGE_MARKER)
        if marker is None:
            return
        try:
            old, new, foreign, notices = json.loads(marker)
        except (ValueError, TypeError):
            raise HostError(
                f"{self._disk.root / _MERGE_MARKER} is damaged. Delete it to sync."
            ) from None
        # If someone has committed since, leave git alone: the files count as local changes.
        if repository.head() == old and repository.resolve(new):
            before, after = repository.tree(old), repository.tree(new)
            others.check_out(repository, before, after, foreign)
            repository.stage({path: after.get(path) for path in differing(before, after)})
            repository.move_head(old, new)
        for notice in notices:
            self._say(notice)
        self._disk.commit([removal(_MERGE_MARKER, marker)], Deadline())

    @contextmanager
    def _locked(self) -> Iterator[list[str]]:
        """Lock the vault. Paths added to the yielded list are reindexed after it is unlocked."""
        touched: list[str] = []
        try:
            with self._disk.lock(Deadline()) as undone:
                touched += undone
                yield touched
        finally:
            self._store.wrote(touched)
