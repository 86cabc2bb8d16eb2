"""What the user has allowed in a workspace: its own code and prompts, and tools that may run."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from crystal_host.errors import HostError, describe
from crystal_host.home.places import Places
from crystal_host.util.files import read_json, update_json
from crystal_host.util.stamps import Stamps, files_under, stamps

MAX_FILES = 20_000
MAX_BYTES = 512 * 1024 * 1024


class Trust:
    """One workspace's entry in the home's `trust.json`."""

    def __init__(self, places: Places, other_files: Sequence[Path]) -> None:
        self._places = places
        self.other_files = other_files
        """The covered files that installed sets name, existing or not."""

        self._file = places.state / "trust.json"
        self._key = str(places.workspace)

    def files(self) -> list[Path]:
        """What trust covers. The walk stops just past the limit."""
        project = self._places.project
        if project is None:
            return []
        found = chain(
            files_under(project / "tools"),
            files_under(project / "prompt-attachments"),
            (path for path in self.other_files if os.path.lexists(path)),
        )
        return list(islice(found, MAX_FILES + 1))

    def recorded(self) -> str | None:
        """The digest that the user last trusted here, whether or not it still holds."""
        try:
            digest = read_json(self._file).get(self._key)
        except (HostError, OSError):
            return None
        return digest if isinstance(digest, str) else None

    def problems(self) -> list[str]:
        """A damaged record trusts nothing, but must not stop the user's own sets."""
        try:
            read_json(self._file)
        except (HostError, OSError) as error:
            return [f"No workspace is trusted until this is mended or deleted: {describe(error)}"]
        return []

    def current(self) -> str | None:
        """The digest of the covered files if it is the trusted one, else None."""
        recorded = self.recorded()
        try:
            return recorded if recorded and recorded == self._digest() else None
        except (HostError, OSError):
            return None

    def stamps(self, with_files: bool) -> Stamps:
        return stamps([self._file, *(self.files() if with_files else ())])

    def give(self) -> None:
        with update_json(self._file, self._places.lock_file) as trusted:
            trusted[self._key] = self._digest()

    def forget(self) -> None:
        with update_json(self._file, self._places.lock_file) as trusted:
            trusted.pop(self._key, None)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Carry trust across an edit that the user asked for."""
        was_trusted = self.current()
        yield
        if was_trusted:
            self.give()

    def _digest(self) -> str:
        files = self.files()
        if len(files) > MAX_FILES or sum(f.stat().st_size for f in files if f.exists()) > MAX_BYTES:
            raise HostError(
                f"{self._places.project} holds more than {MAX_FILES:,} files or "
                f"{MAX_BYTES >> 20} MiB of tools. Move their dependencies out of it."
            )
        digest = hashlib.sha256()
        for path in files:
            digest.update(os.fsencode(path.relative_to(self._places.workspace).as_posix()) + b"\0")
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            else:
                digest.update(os.fsencode(os.path.realpath(path)))
        return digest.hexdigest()


class Grants:
    """One workspace's entries in the home's `grants.json`: tool name to fingerprint."""

    def __init__(self, places: Places) -> None:
        self._lock = places.lock_file
        self._file = places.state / "grants.json"
        self._key = str(places.workspace)

    def all(self) -> dict[str, str]:
        granted = read_json(self._file).get(self._key)
        return granted if isinstance(granted, dict) else {}

    def add(self, tool: str, fingerprint: str) -> None:
        with update_json(self._file, self._lock) as grants:
            grants[self._key] = self.all() | {tool: fingerprint}

    def revoke(self, tool: str) -> bool:
        """Remove a grant, and say whether there was one."""
        with update_json(self._file, self._lock) as grants:
            granted = self.all()
            if granted.pop(tool, None) is None:
                return False
            grants[self._key] = granted
            return True
