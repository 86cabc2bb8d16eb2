"""Changing a client's JSON or TOML settings, and leaving every other byte as it is."""

import copy
import json
import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from crystal_agents import scripts
from crystal_agents.editing import jsonc
from crystal_host import HostError, atomic_write, decode_text, short_hash

# Claude Code keeps history in its file, which can grow far beyond any file of ours.
MAX_BYTES = 64 * 1024 * 1024


class SettingsFile:
    """One of a client's files. Change `value`, then `render`, and `save` with a backup."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Dotfile managers link settings into place: write through the link.
        self.target = Path(os.path.realpath(path))
        self.data = self._read()
        self.found_empty: dict[tuple[str, ...], Any] = {}
        """The empty values that `put` filled, which `remove` puts back."""
        self._is_toml = path.suffix == ".toml"
        try:
            self._text, self._mark, self._encoding = decode_text(self.data or b"")
            self.original = self._syntax().loads(self._text)
            self.value: dict[str, Any] = copy.deepcopy(self.original)
        except UnicodeDecodeError:
            raise HostError(f"{path} is not valid UTF-8. Save it as UTF-8.") from None
        except RecursionError:
            raise HostError(f"{path} nests too deeply. Flatten it.") from None
        except ValueError as error:
            kind = "TOML" if self._is_toml else "JSON"
            raise HostError(f"{path} is not valid {kind}: {error}. Correct it.") from None
        if not isinstance(self.value, dict):
            raise HostError(f"{path} must hold a JSON object, written {{...}}.")

    @property
    def changed(self) -> bool:
        return bool(self.value != self.original)

    def get(self, keys: Sequence[str], kind: type) -> Any:
        """The object or list at `keys`, or None. Any other kind of value is an error."""
        value: Any = self.value
        for depth, key in enumerate(keys, 1):
            if (value := value.get(key)) is None:
                return None
            expected = kind if depth == len(keys) else dict
            if not isinstance(value, expected):
                mapping = "a table" if self._is_toml else "an object"
                noun = "a list" if expected is list else mapping
                name = ".".join(keys[:depth])
                raise HostError(f"In {self.path}, '{name}' must be {noun}. Correct or remove it.")
        return value

    def put(self, keys: Sequence[str], value: Any) -> None:
        parent = self.value
        for depth, key in enumerate(keys, 1):
            if key in parent and parent[key] in (None, {}, []):
                self.found_empty[tuple(keys[:depth])] = parent[key]
            parent[key] = value if depth == len(keys) else parent.get(key) or {}
            parent = parent[key]

    def remove(self, keys: Sequence[str]) -> None:
        """Remove a value, and the objects above it that then hold nothing and were not there."""
        parent = self.get(keys[:-1], dict)
        if tuple(keys) in self.found_empty:
            parent[keys[-1]] = self.found_empty.pop(tuple(keys))
            return
        del parent[keys[-1]]
        if not parent and keys[:-1]:
            self.remove(keys[:-1])

    def put_list(self, keys: Sequence[str], items: list[Any]) -> None:
        """Like `put`, but a list with nothing left in it is removed."""
        if items:
            self.put(keys, items)
        else:
            self.remove(keys)

    def show(self, value: dict[str, Any]) -> str:
        """A value as this kind of file would spell it."""
        if self._is_toml:
            import tomlkit

            return tomlkit.dumps(value)
        return json.dumps(value, indent=2, ensure_ascii=False) if value else ""

    def render(self) -> bytes:
        """The new contents, read back to prove that they hold `value` and nothing else."""
        syntax = self._syntax()
        try:
            text: str = syntax.rewrite(self._text, self.value)
            if syntax.loads(text) == self.value:
                return self._mark + text.encode(self._encoding)
        except UnicodeEncodeError:
            raise HostError(
                f"A path for {self.path} is not valid Unicode. Choose another with --home."
            ) from None
        except ValueError:
            pass
        raise HostError(
            f"{self.path} is laid out in a way that cannot be changed safely. "
            "Edit it yourself; --dry-run shows the change."
        )

    def check_writable(self) -> None:
        folder = next(parent for parent in self.target.parents if parent.exists())
        if not folder.is_dir():
            raise HostError(f"{folder} is not a folder. Move it away.")
        for path in (folder,) if self.data is None else (folder, self.target):
            if not os.access(path, os.W_OK):
                raise HostError(f"{path} is read-only. Make it writable.")

    def save(self, data: bytes, backups: Path) -> Path | None:
        """Replace the file. Returns the copy of the old one, if there was one."""
        backup, mode = None, 0o600
        if self.data is not None:
            mode = stat.S_IMODE(self.target.stat().st_mode)
            stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{short_hash(self.data, 8)}"
            backup = backups / f"{stamp}-{self.path.name.lstrip('.')}"
            atomic_write(backup, self.data)
        atomic_write(self.target, data, mode=mode, before_commit=self._check_unchanged)
        return backup

    def _check_unchanged(self) -> None:
        if self._read() != self.data:
            raise HostError(f"Another program just changed {self.path}. Run this again.")

    def _read(self) -> bytes | None:
        try:
            status = self.path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            raise HostError(f"{self.path} is not a regular file. Replace it with one.")
        if status.st_size > MAX_BYTES:
            raise HostError(f"{self.path} is larger than {MAX_BYTES:,} bytes. Shorten it.")
        return self.path.read_bytes()

    def _syntax(self) -> ModuleType:
        if not self._is_toml:
            return scripts if self.path.suffix == ".js" else jsonc
        # It loads tomlkit, which is slow.
        from crystal_agents.editing import toml

        return toml
