"""One folder of notes, each a Markdown file: a heading for the title, then the body."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from crystal_host import Deadline, ToolError, atomic_write, locked, read_text, sync_dir

MAX_NOTES = 200
NAME = re.compile(r"[a-z0-9-]{1,64}")

_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


@dataclass(frozen=True)
class Note:
    name: str
    title: str
    body: str


def refuse_links(path: Path, below: Path) -> None:
    """Refuse `path` if it, or a folder between it and `below`, is a symbolic link."""
    for part in (path, *path.parents):
        if part == below:
            return
        if part.is_symlink():
            raise ToolError(f"{part} is a symbolic link, which memory refuses. Remove the link.")


class Notes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def names(self) -> list[str]:
        return sorted(self._files())

    def read(self, name: str) -> Note | None:
        path = self._path(name)
        try:
            text = read_text(path)
        except FileNotFoundError:
            return None
        first, _, rest = text.lstrip().partition("\n")
        if not first.startswith(("# ", "#\t")):
            return Note(name, name, text.removesuffix("\n"))
        return Note(name, first[2:].strip(), rest.removeprefix("\n").removesuffix("\n"))

    def write(self, note: Note, deadline: Deadline) -> bool:
        """Save a note, and say whether it replaced one."""
        with locked(self._lock(), deadline):
            path = self._path(note.name)
            replaces = path.exists()
            if not replaces and len(self._files()) >= MAX_NOTES:
                raise ToolError(
                    f"This scope already holds {MAX_NOTES} notes, which is the limit. "
                    "Delete one with memory_forget, or merge this into an existing note."
                )
            text = f"# {note.title}\n\n{note.body}\n"
            atomic_write(path, text.encode(), before_commit=deadline.check)
        return replaces

    def forget(self, name: str, deadline: Deadline) -> bool:
        """Delete a note, and say whether there was one."""
        with locked(self._lock(), deadline):
            try:
                self._path(name).unlink()
            except FileNotFoundError:
                return False
            sync_dir(self._folder)
        return True

    def _lock(self) -> Path:
        refuse_links(self._folder / ".lock", self._folder)
        return self._folder / ".lock"

    def _path(self, name: str) -> Path:
        # Windows reserves device names whatever their extension. No note's name holds a "_".
        stem = f"{name}_" if _WINDOWS_DEVICE.fullmatch(name) else name
        path = self._folder / f"{stem}.md"
        if not os.path.lexists(path):
            path = self._files().get(name, path)
        refuse_links(path, self._folder)
        return path

    def _files(self) -> dict[str, Path]:
        """Each note's file, in whatever letter case a person saved it."""
        paths = sorted(self._folder.iterdir()) if self._folder.is_dir() else []
        named = {p.stem.lower().removesuffix("_"): p for p in paths if p.suffix.lower() == ".md"}
        return {name: path for name, path in named.items() if NAME.fullmatch(name)}
