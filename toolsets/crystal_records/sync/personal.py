"""What stays on this machine: private and personal records, their copies, and links to them.

A record that becomes private after it was sent is withdrawn from the remote.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from urllib.parse import unquote

from crystal_agents.cleaning import split_private
from crystal_host import one_line, short_hash
from crystal_records.backend import TRASH, Change
from crystal_records.markdown.links import WIKILINK, Wikilink
from crystal_records.model.adopted import is_personal
from crystal_records.model.names import base_name, link_key
from crystal_records.model.reach import HOLDER_PREFIX
from crystal_records.model.record import USER_NAMESPACE
from crystal_records.sync.files import VaultFiles
from crystal_records.sync.remote import Sharing
from crystal_records.sync.repository import Repository, Tree, differing, with_entries
from crystal_records.sync.versions import Version, is_note, versions_of
from crystal_records.writing.succession import original_path

WITHDRAWN = ".withdrawn/"
_WITHDRAWAL_SUBJECT = "Sync the withdrawn records"

_DESTINATION = r"<?(?P<url>(?<=<)[^<>\n]++|[^()\s]++)>?(?: ++[\"'][^()\n]*+)?"
_LINK = re.compile(rf"{WIKILINK.pattern}|\[[^\[\]\n]*+\]\({_DESTINATION}\)")
_PLACEHOLDER = re.compile(r"\[\[private-[0-9a-f]{12}\]\]")
_PERSONAL_KEY = re.compile(rb"visibility\W*private|adopted_from|namespace\W*user\b", re.IGNORECASE)


class Withheld:
    """Of the vault's files at one moment, those that a remote does not get."""

    def __init__(
        self,
        sharing: Sharing,
        files: list[Version],
        trash: list[Version],
        personal_files: Mapping[str, set[str]],
    ) -> None:
        self._sharing, self._personal_files = sharing, personal_files
        live = {file.path for file in files} | {file.key for file in files}
        forgotten = [file for file in trash if not live & {file.path, file.key}]
        personal = self._personal([*files, *forgotten])
        self._keys = {file.key for file in personal} & live
        self.paths = {file.path for file in personal} & live
        self._shared_names = _names(file for file in files if file.path not in self.paths)
        self._private_names = _names(personal) - self._shared_names
        self.to_withdraw: list[Version] = []
        self.left_on_remote: list[Version] = []

    def compare_with(self, remote_files: list[Version]) -> None:
        """Withdraw what was shared when it was sent. What was sent as personal was meant to be."""
        sent_as_personal = {file.path for file in self._personal(remote_files)}
        for file in remote_files:
            if not self.holds(file):
                continue
            if file.path in sent_as_personal and not self._sharing.takes_back:
                self.left_on_remote.append(file)
            else:
                self.to_withdraw.append(file)
        self._private_names -= _names(self.left_on_remote)

    def holds(self, file: Version) -> bool:
        return file.path in self.paths or file.key in self._keys

    def masked(self, file: Version, committed: bytes = b"") -> bytes:
        """The file with a placeholder for each link that would name a withheld record.

        A link that is a placeholder in `committed` stays one until its record is shared.
        """

        def mask(link: re.Match[str]) -> str:
            target = Wikilink.of(link).target if link["inside"] else unquote(link["url"])
            name, placeholder = base_name(target.partition("#")[0]), _placeholder(link[0])
            was_masked = placeholder.encode() in committed and name not in self._shared_names
            return placeholder if was_masked or name in self._private_names else link[0]

        return _replaced(file, _LINK, mask)

    def _personal(self, files: list[Version]) -> list[Version]:
        """Those that are personal themselves, their copies, and the copies of those."""
        found = [file for file in files if self._is_personal(file)]
        while True:
            known = {file.path for file in found} | {file.key for file in found}
            rest = (file for file in files if file.path not in known)
            if not (copies := [file for file in rest if known & {file.key, _original(file)}]):
                return found
            found += copies

    def _is_personal(self, file: Version) -> bool:
        if self._sharing.personal or is_note(file.path):
            return file.is_hidden
        if not (namespace := file.namespace):
            return bool(_PERSONAL_KEY.search(file.data.replace(b"\0", b"")))
        is_user_wide = namespace == USER_NAMESPACE or namespace.startswith(HOLDER_PREFIX)
        if is_user_wide and namespace not in self._sharing.only:
            return True
        if not (record := file.record):
            return False
        # A misspelt "private" stays here too.
        is_shared = record.text("visibility").strip().lower() in ("", "public", "internal")
        if not is_shared or split_private(record.content)[1]:
            return True
        return is_personal(record, self._personal_files.get(record.id, ()))


def unmasked(files: Mapping[str, bytes], own: Collection[Version]) -> dict[str, bytes]:
    """The files with each placeholder that stands for a link in `own` turned back into it."""
    texts = (file.data.decode(file.encoding, "replace") for file in own)
    links = {_placeholder(link[0]): link[0] for text in texts for link in _LINK.finditer(text)}
    return {
        path: _replaced(Version(path, data), _PLACEHOLDER, lambda at: links.get(at[0], at[0]))
        for path, data in files.items()
    }


def _placeholder(link: str) -> str:
    return f"[[private-{short_hash(link, 12)}]]"


def _replaced(file: Version, pattern: re.Pattern[str], by: Callable[[re.Match[str]], str]) -> bytes:
    text = file.data.decode(file.encoding, "surrogateescape")
    return pattern.sub(by, text).encode(file.encoding, "surrogateescape")


def _names(files: Iterable[Version]) -> set[str]:
    """What a link may call these files."""
    names = set()
    for file in files:
        names.add(base_name(file.path))
        if file.record:
            names.update(map(link_key, [file.record.title, *file.record.items("aliases")]))
    return names


def _original(file: Version) -> str | None:
    """The path of the record whose text this file repeats. A broken file has only its name."""
    if file.record:
        return original_path(file.record)
    return re.sub(r"(_conflict-\w+)+\.md$", ".md", file.path)


class Withdrawals:
    """Takes a record that became private off the remote, and follows that on other machines.

    An empty file named after a hash of the record's id tells them that it was not forgotten.
    """

    def __init__(self, repository: Repository, files: VaultFiles) -> None:
        self._repository, self._files = repository, files

    def commit(self, parent: str, tip: str, leaving: list[Version]) -> str:
        """A commit that withdraws these, and ends the withdrawal of what `parent` sends again."""
        repository = self._repository
        tree = repository.tree(parent)
        new = dict(tree)
        if self._marks(tree):
            for file in repository.versions(tree, differing(tree, repository.tree(tip))):
                new.pop(self._mark(file), None)
        for file in leaving:
            new.pop(repository.prefix + file.path, None)
        new |= repository.store({self._mark(file): b"" for file in leaving})
        return parent if new == tree else repository.commit(new, _WITHDRAWAL_SUBJECT, parent)

    def follow(self, tip: str, withheld: Withheld, commit_changes: Callable[[], None]) -> list[str]:
        """Hide what the remote withdrew and show what it has again, ahead of a merge."""
        repository = self._repository
        here, there = repository.tree(repository.head()), repository.tree(tip)
        base = repository.tree(repository.merge_base("HEAD", tip))
        notices = []
        if returned := self._marks(base) - self._marks(there):
            arriving = repository.versions(there, differing(here, there))
            notices += self._show([file for file in arriving if self._mark(file) in returned])
            commit_changes()
        if withdrawn := self._marks(there) - self._marks(base):
            notices += self._hide(withdrawn, withheld, base)
            self._untrack(withdrawn, there)
        return notices

    def _hide(self, withdrawn: set[str], withheld: Withheld, base: Tree) -> list[str]:
        live = {path: Version(path, data) for path, data in self._files.snapshot().items()}
        places = live | self._files.trashed()
        places = {at: file for at, file in places.items() if self._mark(file) in withdrawn}
        synced = self._repository.ours(base, [self._repository.prefix + at for at in places])
        changes = []
        for place, file in places.items():
            is_edited = file.text_digest != Version(place, synced.get(place, b"")).text_digest
            if not withheld.holds(file) and (hidden := file.hidden(is_edited and place in live)):
                changes.append(Change(place, file.data, hidden))
        self._files.write(changes)
        count = sum(not change.path.startswith(TRASH) for change in changes)
        notice = f"{count} record(s) were made private on another machine, and are now hidden here."
        return [notice] if count else []

    def _show(self, arriving: list[Version]) -> list[str]:
        """Text that was written here while a record was private stays private, in a copy."""
        live = versions_of(self._files.snapshot())
        private = {file.key: file for file in live if file.private}
        notices = []
        for new in arriving:
            if not (old := private.get(new.key)):
                continue
            data = new.marked_like(old, keeps_private=False)
            changes = [Change(new.path, old.data, data)]
            if new.path != old.path:
                changes = [Change(old.path, old.data, None), Change(new.path, None, data)]
            if not old.is_hidden and old.text_digest != new.text_digest:
                copy = old.as_copy(new.path, private=True)
                changes.append(Change(copy.path, self._files.disk.read(copy.path), copy.data))
                notice = f"Conflict: both sides changed {new.path}. The other is {copy.path}."
                notices.append(one_line(notice))
            self._files.write(changes)
        return notices

    def _untrack(self, withdrawn: set[str], there: Tree) -> None:
        """Once these files are out of our tree too, the merge leaves them on the disk."""
        repository, head = self._repository, self._repository.head()
        here = repository.tree(head)
        files = repository.versions(here, here.keys() - there.keys())
        gone = {repository.prefix + f.path: None for f in files if self._mark(f) in withdrawn}
        if gone:
            commit = repository.commit(with_entries(here, gone), _WITHDRAWAL_SUBJECT, head)
            repository.move_head(head, commit, gone)

    def _mark(self, file: Version) -> str:
        digest = short_hash(file.key, 20)
        return self._repository.prefix + WITHDRAWN + digest

    def _marks(self, tree: Tree) -> set[str]:
        return {path for path in tree if path.startswith(self._repository.prefix + WITHDRAWN)}
