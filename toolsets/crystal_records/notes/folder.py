"""One folder of notes, each a Markdown file: a heading for the title, then the body."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from crystal_host import (
    Deadline,
    ToolError,
    atomic_write,
    locked,
    read_text,
    retry_while_open,
    sync_dir,
)

MAX_NOTES = 200
NAME = re.compile(r"[a-z0-9-]{1,64}")
TRASH = ".trash"

_TIME = "%Y%m%d-%H%M%S-%f"
_TRASHED = re.compile(rf"(?P<name>{NAME.pattern})@(?P<time>[0-9-]{{22}})\.md")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


@dataclass(frozen=True)
class Note:
    name: str
    title: str
    body: str
    modified: float = 0


@dataclass(frozen=True)
class TrashedNote:
    name: str
    time: datetime
    path: Path

    @property
    def id(self) -> str:
        """Tells this version from the note's others."""
        return self.path.stem


def is_note_file(inner_path: str) -> bool:
    """Whether `Notes.files` could give this path."""
    if inner_path.startswith(f"{TRASH}/"):
        return bool(_TRASHED.fullmatch(inner_path.removeprefix(f"{TRASH}/")))
    return inner_path.lower().endswith(".md") and bool(NAME.fullmatch(_name_of(inner_path)))


def _name_of(file_name: str) -> str:
    return file_name[:-3].lower().removesuffix("_")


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
            text, modified = read_text(path), path.stat().st_mtime
        except FileNotFoundError:
            return None
        first, _, rest = text.lstrip().partition("\n")
        if not first.startswith(("# ", "#\t")):
            return Note(name, name, text.removesuffix("\n"), modified)
        return Note(name, first[2:].strip(), rest.removeprefix("\n").removesuffix("\n"), modified)

    def write(self, note: Note, deadline: Deadline) -> bool:
        """Save a note, and say whether it replaced one, which then waits in the trash."""
        with self.held(deadline):
            return self._replace(note.name, f"# {note.title}\n\n{note.body}\n".encode(), deadline)

    def forget(self, name: str, deadline: Deadline) -> bool:
        """Move a note to the trash, and say whether there was one."""
        with self.held(deadline):
            path = self._path(name)
            if not path.exists():
                return False
            waiting = self._place_in_trash(name)
            retry_while_open(partial(path.rename, waiting))
            sync_dir(waiting.parent)
            sync_dir(self._folder)
        return True

    def trashed(self) -> list[TrashedNote]:
        """The notes that were replaced or forgotten, the latest first."""
        trash = self._trash()
        found = []
        for path in trash.iterdir() if trash.is_dir() else ():
            if (match := _TRASHED.fullmatch(path.name)) and not path.is_symlink():
                with suppress(ValueError):
                    time = datetime.strptime(match["time"], _TIME).replace(tzinfo=UTC)
                    found.append(TrashedNote(match["name"], time, path))
        return sorted(found, key=lambda note: note.time, reverse=True)

    def restore(self, note: TrashedNote, deadline: Deadline) -> bool:
        """Bring a note back, and say whether it replaced one, which takes its turn in the trash."""
        with self.held(deadline):
            if not note.path.exists():
                raise ToolError(f"{note.id} has just left the trash.")
            replaces = self._replace(note.name, note.path.read_bytes(), deadline)
            retry_while_open(note.path.unlink)
        return replaces

    def purge(self, paths: Iterable[Path], deadline: Deadline) -> None:
        """Delete these files of `files` for good."""
        with self.held(deadline):
            for path in paths:
                retry_while_open(partial(path.unlink, missing_ok=True))
                sync_dir(path.parent)

    def files(self) -> dict[str, Path]:
        """Every note's file, those in the trash too, by its path inside the folder."""
        paths = [*self._files().values(), *(note.path for note in self.trashed())]
        plain = [path for path in paths if path.is_file() and not path.is_symlink()]
        return {path.relative_to(self._folder).as_posix(): path for path in plain}

    def file_of(self, inner_path: str) -> Path:
        """Where a file that `files` names belongs. A note may be there in another letter case."""
        if inner_path.startswith(f"{TRASH}/"):
            return self._trash() / inner_path.removeprefix(f"{TRASH}/")
        return self._path(_name_of(inner_path))

    def add_file(self, inner_path: str, data: bytes, deadline: Deadline) -> bool:
        """Put back a file that `files` names, unless one is there. Says whether it did."""
        with self.held(deadline):
            path = self.file_of(inner_path)
            if path.exists():
                return False
            if path.parent.name == TRASH:
                self._prepare_trash()
            atomic_write(path, data)
        return True

    def put_file(self, file_name: str, data: bytes | None) -> None:
        """Replace or remove a note, whose old text goes to the trash. The notes must be `held`."""
        path = self.file_of(file_name)
        if path.exists() and (old := path.read_bytes()) != data:
            atomic_write(self._place_in_trash(_name_of(file_name)), old)
        if data is None:
            retry_while_open(partial(path.unlink, missing_ok=True))
        else:
            atomic_write(path, data)

    def held(self, deadline: Deadline) -> AbstractContextManager[object]:
        """Keep writers out."""
        refuse_links(self._folder / ".lock", self._folder)
        return locked(self._folder / ".lock", deadline)

    def _replace(self, name: str, data: bytes, deadline: Deadline) -> bool:
        path = self._path(name)
        replaces = path.exists()
        if not replaces and len(self._files()) >= MAX_NOTES:
            raise ToolError(
                f"This scope already holds {MAX_NOTES} notes, which is the limit. "
                "Delete one with memory_forget, or merge this into an existing note."
            )

        def keep_the_old_text() -> None:
            deadline.check()
            if replaces and (old := path.read_bytes()) != data:
                atomic_write(self._place_in_trash(name), old, before_commit=deadline.check)

        atomic_write(path, data, before_commit=keep_the_old_text)
        return replaces

    def _trash(self) -> Path:
        refuse_links(self._folder / TRASH, self._folder)
        return self._folder / TRASH

    def _prepare_trash(self) -> None:
        # Project notes are committed with their repository, but what was taken back must not be.
        ignore = self._trash() / ".gitignore"
        refuse_links(ignore, self._folder)
        if not ignore.is_file() or ignore.read_bytes() != b"*\n":
            atomic_write(ignore, b"*\n")

    def _place_in_trash(self, name: str) -> Path:
        self._prepare_trash()
        time = datetime.now(UTC)
        # A coarse clock can give two versions the same time.
        while os.path.lexists(path := self._trash() / f"{name}@{time:{_TIME}}.md"):
            time += timedelta(microseconds=1)
        return path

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
        return {_name_of(path.name): path for path in paths if is_note_file(path.name)}
