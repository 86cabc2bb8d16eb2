"""A record of what `install` added to a client's files, so that `uninstall` takes only that."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from crystal_agents.client import Client, SettingsScope
from crystal_agents.editing import SettingsFile
from crystal_host import Host, HostError, atomic_write, read_json, warn


def _digest(data: bytes | None) -> str:
    return hashlib.sha256(data or b"").hexdigest()


@dataclass
class FileHistory:
    created: bool
    """Whether we made the file."""
    first_backup: str | None
    """The file as we first found it. None once anyone else has changed it."""
    last_written: str = ""
    """The digest of what we last wrote."""
    found_empty: list[tuple[tuple[str, ...], Any]] = field(default_factory=list)
    with_allow: bool = False
    """Whether it was `setup` or `--allow` that first wrote to the file."""


@dataclass
class Receipt:
    allowed: list[str] = field(default_factory=list)
    """The tools whose rules we wrote. Any other rule is the person's."""
    prompted: list[str] = field(default_factory=list)
    """The tools that we made the client ask about."""
    files: dict[str, FileHistory] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        try:
            return TypeAdapter(cls).validate_python(read_json(path))
        except (HostError, OSError, ValueError):
            warn(f"{path} is damaged, so the client's present rules count as yours, and stay.")
            return cls()

    def write(self, path: Path) -> None:
        atomic_write(path, json.dumps(asdict(self), indent=2).encode())

    def history(self, file: SettingsFile) -> FileHistory | None:
        return self.files.get(str(file.path))

    def original_bytes(self, file: SettingsFile) -> bytes | None:
        """The file as we first found it, if a change leads back there and loses no one's edit."""
        history = self.history(file)
        if history and history.first_backup and history.last_written == _digest(file.data):
            with suppress(HostError, OSError):
                if (first := SettingsFile(Path(history.first_backup))).value == file.value:
                    return first.data
        return None

    def note_saved(self, file: SettingsFile, data: bytes, backup: Path | None, allow: bool) -> None:
        if (history := self.history(file)) is None:
            first_backup = str(backup) if backup else None
            history = FileHistory(file.data is None, first_backup, with_allow=allow)
        elif history.last_written != _digest(file.data):
            history.first_backup = None
        history.last_written = _digest(data)
        history.found_empty = list(file.found_empty.items())
        self.files[str(file.path)] = history


def all_receipts(host: Host) -> list[Receipt]:
    return [Receipt.read(path) for path in (host.places.state / "installs").glob("*.json")]


def receipt_path(
    host: Host, client: Client, scope: SettingsScope, home: Path | None = None
) -> Path:
    """Where a home, by default this one, keeps the receipt for a client's files in one scope."""
    places = host.places.find(home, host.places.workspace) if home else host.places
    folder = client.folder() if scope == "user" else places.workspace
    return places.state / "installs" / f"{client.name}-{_digest(bytes(folder))[:12]}.json"
