"""One sync: commit, fetch, merge, push.

A merge is committed in git first. A marker file then names that commit while its files are written
in short batches, each together with a count of the batches done, so the next sync can carry on.
"""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass

from crystal_host import Deadline, HostError, locked, one_line
from crystal_records.backend import Change
from crystal_records.local.disk import STATE, removal
from crystal_records.sync import others
from crystal_records.sync.files import VaultFiles, batches
from crystal_records.sync.filters import Filters
from crystal_records.sync.git import Git, GitFailed, check_version
from crystal_records.sync.local_changes import commit_changes
from crystal_records.sync.notes import NoteMirror
from crystal_records.sync.outgoing import fit_to_push
from crystal_records.sync.ownership import is_note, is_our_place
from crystal_records.sync.plan import plan_merge
from crystal_records.sync.remote import NO_REMOTE, GitRemote, checked_url
from crystal_records.sync.removals import RemovalGuard
from crystal_records.sync.repository import Repository, Tree, differing, is_in_repository
from crystal_records.sync.sharing import Sharing
from crystal_records.sync.versions import Version
from crystal_records.vault import Vault

ATTEMPTS = 8

_MERGE_MARKER = f"{STATE}/sync.json"
_BATCHES_DONE = f"{STATE}/sync-progress"


@dataclass(frozen=True)
class Choices:
    """What the person asked for. None means as last time."""

    only: Collection[str] | None = None
    """The namespaces that the remote may have. Empty means all."""

    notes: bool | None = None
    confirm: Callable[[str], bool] = lambda warning: False
    """Asked before most records are removed."""


def sync_vault(
    vault: Vault, url: str | None, say: Callable[[str], None], choices: Choices | None = None
) -> None:
    """Each conflict goes to `say` as soon as it is settled, so that a failed push hides none."""
    url = None if url is None else checked_url(url)
    try:
        # Taking the lock makes a new vault, and refuses one that has gone missing.
        with VaultFiles(vault.store).locked():
            pass
        check_version(vault.root)
        if not is_in_repository(vault.root):
            if url is None:
                raise HostError(NO_REMOTE)
            Git(vault.root)("init", "-q", "--initial-branch=main")
        repository = Repository(vault.root)
        with locked(repository.folder / "crystal-sync", Deadline(), "the vault's sync"):
            _Sync(vault, repository, GitRemote(repository, url), say, choices or Choices()).run()
    except OSError as error:
        raise HostError(f"The sync stopped: {error}. Mend that, then sync again.") from None


class _Sync:
    def __init__(
        self,
        vault: Vault,
        repository: Repository,
        remote: GitRemote,
        say: Callable[[str], None],
        choices: Choices,
    ) -> None:
        self._repository, self._remote, self._say = repository, remote, say
        self._files, self._filters = VaultFiles(vault.store), Filters(repository)
        self._sharing = Sharing.chosen(repository.git, remote.name, choices.only, choices.notes)
        self._guard = RemovalGuard(repository, self._filters, self._sharing, choices.confirm)
        notes = vault.context.host.places.data_dir("memory") / "notes"
        self._notes = NoteMirror(notes, self._files, repository.folder)
        self._announces = choices.only is not None or not remote.has_synced()
        self._committed = self._received = 0
        self._ignored: set[str] = set()

    def run(self) -> None:
        remote = self._remote
        self._finish_merge()
        self._commit()
        tip = remote.fetch()
        for attempt in range(1, ATTEMPTS + 1):
            self._merge(tip)
            if self._repository.head() in (tip, ""):
                break
            try:
                self._push(tip)
                break
            except GitFailed as error:
                # If the remote's tip has moved, another machine pushed first: merge and try again.
                if tip == (tip := remote.fetch()) or attempt == ATTEMPTS:
                    raise HostError(
                        f"{remote.shown} rejected the push. Your changes are committed here; "
                        f"check that you may write to that branch, then sync again. {error}"
                    ) from None
        remote.note_synced()
        self._exchange_notes(receive=True)
        if self._ignored:
            self._say(
                f"Left out {len(self._ignored)} file(s) that git ignores, "
                f"such as {one_line(min(self._ignored))}."
            )
        self._say(
            f"Synced with {remote.shown}: "
            f"{self._committed} file(s) committed, {self._received} changed here."
        )

    def _commit(self) -> None:
        self._exchange_notes(receive=False)
        files = self._files.snapshot()
        self._files.align_copies(files)
        count, self._ignored = commit_changes(
            self._repository, self._filters, self._sharing, self._guard, self._files.disk, files
        )
        self._committed += count
        if self._announces:
            self._announces = False
            self._announce(files)

    def _announce(self, files: dict[str, bytes]) -> None:
        paths = [path for path in files.keys() - self._ignored if not is_note(path)]
        held = {Version(path, files[path]).namespace for path in paths} - {""}
        only = self._sharing.only
        if sent := sorted(held & only if only else held):
            hint = "" if only else " To send fewer, pass --only NAMESPACE."
            self._say(f"Sending these namespaces: {', '.join(map(one_line, sent))}.{hint}")
        for name in sorted(only - held):
            self._say(f"The namespace {one_line(name)} has no records here yet.")

    def _exchange_notes(self, receive: bool) -> None:
        for notice in self._notes.exchange(receive) if self._sharing.notes else ():
            self._say(notice)

    def _push(self, tip: str) -> None:
        repository = self._repository
        commit = fit_to_push(repository, self._filters, self._sharing, tip)
        self._guard.check_sent(repository.tree(tip), repository.tree(commit), is_committed=True)
        self._remote.push(commit)

    def _merge(self, tip: str) -> None:
        repository, head = self._repository, self._repository.head()
        plan = plan_merge(repository, self._filters, self._files.disk, head, tip) if tip else None
        if plan is None:
            return
        self._guard.check_received(repository.tree(head), repository.tree(plan.commit))
        marker = json.dumps([head, plan.commit, plan.others, plan.notices]).encode()
        with self._files.locked():
            start = Change(_BATCHES_DONE, self._files.disk.read(_BATCHES_DONE), b"0")
            self._files.commit([start, Change(_MERGE_MARKER, None, marker)])
        self._finish_merge()
        self._commit()

    def _finish_merge(self) -> None:
        """Write the files of the merge that the marker names, then move git's index and branch."""
        repository, disk = self._repository, self._files.disk
        if (marker := disk.read(_MERGE_MARKER)) is None:
            return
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
                self._write(self._ours(before, ours), self._ours(after, ours), done)
            others.check_out(repository, before, after, foreign)
            self._received += len(foreign)
            repository.stage({path: after.get(path) for path in paths})
            repository.move_head(old, new)
        for notice in notices:
            self._say(notice)
        with self._files.locked():
            self._files.commit([removal(_MERGE_MARKER, marker)])

    def _ours(self, tree: Tree, paths: set[str]) -> dict[str, bytes]:
        names = self._repository.in_vault(paths)
        files = self._filters.load(tree, [path for path in names if is_our_place(names[path])])
        return {names[path]: data for path, data in files.items()}

    def _write(self, old: dict[str, bytes], new: dict[str, bytes], done: int) -> None:
        for number, paths in enumerate(batches(old, new)[done:], done):
            before, after = (
                {path: side[path] for path in paths if path in side} for side in (old, new)
            )
            notices: list[str] = []
            with self._files.locked():
                changes = self._files.changes(before, after, notices.append)
                count = Change(_BATCHES_DONE, b"%d" % number, b"%d" % (number + 1))
                self._files.commit([*changes, count])
            self._received += sum(is_our_place(change.path) for change in changes)
            for notice in notices:
                self._say(notice)
