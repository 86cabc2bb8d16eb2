"""Telling a vault that has gone missing from one that is new and empty.

The first write puts an id in the vault, and the home remembers which id it saw at that path.
"""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from crystal_host import ToolError, atomic_write, short_hash
from crystal_records.model.record import KINDS

STATE = ".agent-mem-vault"


class VaultMissing(ToolError):
    """The folder is not the vault that was there before."""


class Identity:
    def __init__(self, root: Path, named: Path, memory: Path) -> None:
        """`named` is the path as the settings spell it, which may be a link to `root`."""
        self._root = root
        # Ids are file names, so a cloud drive keeps both if two machines each make one.
        self._ids = root / STATE / "identity"
        self._memory = memory / short_hash(os.fsencode(named), 16)
        self._confirmed: str | None = None
        self._last_seen_record = ""

    def check(self) -> None:
        """Raise VaultMissing unless the folder is the known vault, or none was ever known here."""
        if self._confirmed and os.path.exists(self._confirmed):
            return
        self._confirmed = None
        known, present = self._known(), self._present()
        if known and present and known not in present:
            raise VaultMissing(self._advice(f"Another vault than before is at {self._root}."))
        if present:
            self._remember(known or present[0], known)
        elif self._has_records():
            # A clone, a restored backup and a vault of release 0.1 have records but no id.
            self._remember("", known)
        elif known or (known == "" and {*self._folders()} <= {"lost+found"}):
            raise VaultMissing(self._advice(f"The vault at {self._root} is missing."))

    def establish(self) -> None:
        """Give the vault an id if it has none. The vault's lock must be held."""
        if not self._confirmed and not self._present():
            new = uuid.uuid4().hex
            atomic_write(self._ids / new, b"This file's name identifies the vault.\n")
            self._remember(new, self._known())

    def forget(self) -> None:
        self._confirmed = None
        self._memory.unlink(missing_ok=True)

    def _known(self) -> str | None:
        """The id that was seen here: "" for a vault without one, and None if there was no vault."""
        try:
            return self._memory.read_text("ascii", "replace").strip()
        except OSError:
            return None

    def _remember(self, vault_id: str, known: str | None) -> None:
        self._confirmed = str(self._ids / vault_id) if vault_id else None
        if known != vault_id:
            with suppress(OSError):
                atomic_write(self._memory, vault_id.encode())

    def _present(self) -> list[str]:
        with suppress(OSError):
            return sorted(name for name in os.listdir(self._ids) if name.isalnum())
        return []

    def _has_records(self) -> bool:
        # This runs before every question to the index, and listing a large folder is slow.
        if os.path.lexists(self._last_seen_record):
            return True
        for folder in self._folders():
            for kind in KINDS:
                with suppress(OSError), os.scandir(self._root / folder / kind) as entries:
                    for entry in entries:
                        if entry.name.lower().endswith(".md"):
                            self._last_seen_record = entry.path
                            return True
        return False

    def _folders(self) -> list[str]:
        with suppress(OSError), os.scandir(self._root) as entries:
            return [entry.name for entry in entries if entry.is_dir() and entry.name[0] != "."]
        return []

    @staticmethod
    def _advice(cause: str) -> str:
        return (
            f"{cause} Nothing was read or saved. Connect its drive, or if it has moved, run "
            "`crystal-host config set settings.vault.path FOLDER`. To go on with this folder as "
            "it is, or to start anew, run `crystal-host vault init`."
        )
