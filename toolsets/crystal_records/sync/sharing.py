"""What a remote may have. The choice is kept in the repository's config, with that remote."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from crystal_records.local.index_notes import DASHBOARD_PATH
from crystal_records.model.names import folder_of
from crystal_records.sync.git import Git
from crystal_records.sync.ownership import is_note
from crystal_records.sync.versions import Version


@dataclass(frozen=True)
class Sharing:
    only: frozenset[str]
    """Empty if the remote may have every namespace."""

    notes: bool

    @classmethod
    def chosen(
        cls, git: Git, remote: str, only: Collection[str] | None, notes: bool | None
    ) -> Self:
        """Remember the choices that are given, and recall those that are None."""
        only_key, notes_key = f"remote.{remote}.crystalOnly", f"remote.{remote}.crystalNotes"
        if only is not None:
            # One value, so that an interruption cannot leave the list empty.
            git("config", "--", only_key, "\n".join(sorted(only)))
        if notes is not None:
            git("config", "--", notes_key, str(notes).lower())
        names = git("config", "--default=", "--get", only_key).split("\n")
        return cls(frozenset(filter(None, names)), git.ask("config", notes_key) == "true")

    def allows(self, path: str, data: bytes) -> bool:
        # Namespaces can share a folder, so the folder decides only for a file that names none.
        if self.only and (namespace := Version(path, data).namespace):
            return namespace in self.only
        return self.allows_place(path)

    def allows_place(self, path: str) -> bool:
        if is_note(path):
            return self.notes
        if not self.only:
            return True
        folder, slash, _ = path.partition("/")
        if not slash:
            return path != DASHBOARD_PATH
        return folder == ".git-crypt" or folder in map(folder_of, self.only)
