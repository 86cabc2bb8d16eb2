"""Memory notes: what one is, the rules of saving, forgetting and restoring it, and their folder.

A note is a Markdown file: a heading for the title, then the body. `file` is always a path inside
the place, such as `style.md` or `.trash/style@TIME.md`.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from crystal_host import (
    Deadline,
    HostError,
    ToolError,
    atomic_write,
    decode_text,
    locked,
    read_text,
    retry_while_open,
    sync_dir,
)

MAX_NOTES = 200
MAX_BODY_CHARS = 8000
NAME = re.compile(r"[a-z0-9-]{1,64}")
TRASH = ".trash"
PUBLISHED_FROM = "published_from"

Check = Callable[[], None] | None
"""Runs at the last moment of a save, and may raise to prevent it."""

_TIME = "%Y%m%d-%H%M%S-%f"
_TRASHED = re.compile(rf"\.trash/(?P<name>{NAME.pattern})@(?P<time>[0-9-]{{22}})\.md")
_FRONTMATTER = re.compile(r"---\n.*?\n---\n", re.DOTALL)
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


class Note(NamedTuple):
    name: str
    title: str
    body: str
    modified: float = 0
    frontmatter: str = ""
    """Only a published memory has any."""

    @classmethod
    def parse(cls, name: str, text: str, modified: float) -> "Note":
        if (head := _FRONTMATTER.match(text)) and PUBLISHED_FROM in head[0]:
            return cls.parse(name, text[head.end() :], modified)._replace(frontmatter=head[0])
        first, _, rest = text.lstrip().partition("\n")
        if not first.startswith(("# ", "#\t")):
            return cls(name, name, text.removesuffix("\n"), modified)
        return cls(name, first[2:].strip(), rest.removeprefix("\n").removesuffix("\n"), modified)

    @classmethod
    def of_file(cls, name: str, data: bytes, modified: float = 0) -> "Note":
        try:
            return cls.parse(name, with_plain_line_ends(decode_text(data)[0]), modified)
        except UnicodeDecodeError:
            raise ToolError(f"The note '{name}' is not valid UTF-8. Save it as UTF-8.") from None

    def render(self) -> bytes:
        return f"# {self.title}\n\n{self.body}\n".encode()


class TrashedNote(NamedTuple):
    name: str
    time: datetime

    @property
    def id(self) -> str:
        """Tells this version from the note's others."""
        return f"{self.name}@{self.time:{_TIME}}"

    @property
    def file(self) -> str:
        return f"{TRASH}/{self.id}.md"


class Notes(ABC):
    """The rules of keeping notes. A subclass reads, saves and removes the files, for one call."""

    def write(self, name: str, data: bytes, deadline: Deadline) -> bool:
        """Save a note, and say whether it replaced one, which then waits in the trash."""
        with self.held(deadline):
            replaces = self._exists(file_for(name))
            if not replaces and len(self.names()) >= MAX_NOTES:
                raise ToolError(
                    f"This scope already holds {MAX_NOTES} notes, which is the limit. "
                    "Delete one with memory_forget, or merge this into an existing note."
                )

            def keep_the_old_text() -> None:
                deadline.check()
                self._copy_to_trash(name, unless=data, before_commit=deadline.check)

            self._save(file_for(name), data, before_commit=keep_the_old_text)
        return replaces

    def forget(self, name: str, deadline: Deadline) -> bool:
        """Move a note to the trash, and say whether there was one."""
        with self.held(deadline):
            if not self._exists(file_for(name)):
                return False
            self._move_to_trash(file_for(name), self._place_in_trash(name))
        return True

    def readable(self) -> Iterator[Note]:
        """Every note, apart from those whose files cannot be read."""
        for name in self.names():
            with suppress(HostError, OSError):
                if note := self.read(name):
                    yield note

    def trashed(self) -> list[TrashedNote]:
        """The notes that were replaced or forgotten, the latest first."""
        return trashed_among(self.files())

    def restore(self, note: TrashedNote, deadline: Deadline) -> bool:
        """Bring a note back, and say whether it replaced one, which takes its turn in the trash."""
        with self.held(deadline):
            if not (waiting := self.read_file(note.file)):
                raise ToolError(f"{note.id} has just left the trash.")
            replaces = self.write(note.name, waiting[0], deadline)
            self._remove(note.file)
        return replaces

    def purge(self, file: str, deadline: Deadline) -> None:
        """Delete a file for good."""
        with self.held(deadline):
            self._remove(file)

    def add_file(
        self, file: str, data: bytes, deadline: Deadline, modified_ns: int | None = None
    ) -> bool:
        """Put back a file, unless one is there. Says whether it did."""
        with self.held(deadline):
            if self._exists(file):
                return False
            self._save(file, data, modified_ns)
        return True

    def put_file(self, file: str, data: bytes | None) -> None:
        """Replace or remove a note, whose old text goes to the trash. The notes must be `held`."""
        self._copy_to_trash(name_of(file), unless=data)
        if data is None:
            self._remove(file)
        else:
            self._save(file, data)

    def _copy_to_trash(self, name: str, unless: bytes | None, before_commit: Check = None) -> None:
        old = self.read_file(file_for(name))
        if old and old[0] != unless:
            self._save(self._place_in_trash(name), *old, before_commit)

    def _place_in_trash(self, name: str) -> str:
        time = datetime.now(UTC)
        # A coarse clock can give two versions the same time.
        while self._exists(TrashedNote(name, time).file):
            time += timedelta(microseconds=1)
        return TrashedNote(name, time).file

    # What a place must add

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> Note | None: ...

    @abstractmethod
    def files(self) -> list[str]:
        """Every note's file, those in the trash too."""

    @abstractmethod
    def place_of(self, file: str) -> str:
        """Where a file is, for a person to read."""

    @abstractmethod
    def read_file(self, file: str) -> tuple[bytes, int] | None:
        """A file's bytes and time in nanoseconds. It may be there in another letter case."""

    @abstractmethod
    def held(self, deadline: Deadline) -> AbstractContextManager[object]:
        """Keep other writers out. One such block may be inside another."""

    def _exists(self, file: str) -> bool:
        return self.read_file(file) is not None

    @abstractmethod
    def _save(
        self, file: str, data: bytes, modified_ns: int | None = None, before_commit: Check = None
    ) -> None: ...

    @abstractmethod
    def _move_to_trash(self, file: str, place: str) -> None: ...

    @abstractmethod
    def _remove(self, file: str) -> None: ...


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_note_file(file: str) -> bool:
    """Whether `Notes.files` could give this path."""
    if in_trash(file):
        return bool(_TRASHED.fullmatch(file))
    return file.lower().endswith(".md") and bool(NAME.fullmatch(name_of(file)))


def in_trash(file: str) -> bool:
    return file.startswith(f"{TRASH}/")


def name_of(file: str) -> str:
    return file[:-3].lower().removesuffix("_")


def file_for(name: str) -> str:
    # Windows reserves device names whatever their extension. No note's name holds a "_".
    return f"{name}_.md" if _WINDOWS_DEVICE.fullmatch(name) else f"{name}.md"


def trashed_among(files: Iterable[str]) -> list[TrashedNote]:
    """The latest first."""
    found = []
    for match in filter(None, map(_TRASHED.fullmatch, files)):
        with suppress(ValueError):
            time = datetime.strptime(match["time"], _TIME).replace(tzinfo=UTC)
            found.append(TrashedNote(match["name"], time))
    return sorted(found, key=lambda note: note.time, reverse=True)


# Notes in a folder


class FolderNotes(Notes):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_held = False

    def names(self) -> list[str]:
        return sorted(self._files())

    def read(self, name: str) -> Note | None:
        path = self._path(name)
        try:
            return Note.parse(name, read_text(path), path.stat().st_mtime)
        except FileNotFoundError:
            return None

    def trashed(self) -> list[TrashedNote]:
        trash = self._trash()
        paths = trash.iterdir() if trash.is_dir() else ()
        return trashed_among(f"{TRASH}/{path.name}" for path in paths if not path.is_symlink())

    def files(self) -> list[str]:
        paths = [*self._files().values(), *(self._folder / note.file for note in self.trashed())]
        plain = [path for path in paths if path.is_file() and not path.is_symlink()]
        return [path.relative_to(self._folder).as_posix() for path in plain]

    def place_of(self, file: str) -> str:
        return str(self._path_of(file))

    def read_file(self, file: str) -> tuple[bytes, int] | None:
        path = self._path_of(file)
        try:
            return path.read_bytes(), path.stat().st_mtime_ns
        except FileNotFoundError:
            return None

    @contextmanager
    def held(self, deadline: Deadline) -> Iterator[None]:
        if self._is_held:
            yield
            return
        refuse_links(self._folder / ".lock", self._folder)
        with locked(self._folder / ".lock", deadline):
            self._is_held = True
            try:
                yield
            finally:
                self._is_held = False

    def _exists(self, file: str) -> bool:
        return os.path.lexists(self._path_of(file))

    def _save(
        self, file: str, data: bytes, modified_ns: int | None = None, before_commit: Check = None
    ) -> None:
        path = self._path_of(file)
        if in_trash(file):
            self._prepare_trash()
        atomic_write(path, data, before_commit=before_commit)
        if modified_ns is not None:
            os.utime(path, ns=(modified_ns, modified_ns))

    def _move_to_trash(self, file: str, place: str) -> None:
        self._prepare_trash()
        retry_while_open(partial(self._path_of(file).rename, self._path_of(place)))
        sync_dir(self._trash())
        sync_dir(self._folder)

    def _remove(self, file: str) -> None:
        path = self._path_of(file)
        retry_while_open(partial(path.unlink, missing_ok=True))
        sync_dir(path.parent)

    def _trash(self) -> Path:
        refuse_links(self._folder / TRASH, self._folder)
        return self._folder / TRASH

    def _prepare_trash(self) -> None:
        # Project notes are committed with their repository, but what was taken back must not be.
        ignore = self._trash() / ".gitignore"
        refuse_links(ignore, self._folder)
        if not ignore.is_file() or ignore.read_bytes() != b"*\n":
            atomic_write(ignore, b"*\n")

    def _path_of(self, file: str) -> Path:
        if in_trash(file):
            return self._trash() / file.removeprefix(f"{TRASH}/")
        return self._path(name_of(file))

    def _path(self, name: str) -> Path:
        path = self._folder / file_for(name)
        if not os.path.lexists(path):
            path = self._files().get(name, path)
        refuse_links(path, self._folder)
        return path

    def _files(self) -> dict[str, Path]:
        """Each note's file, in whatever letter case a person saved it."""
        paths = sorted(self._folder.iterdir()) if self._folder.is_dir() else []
        return {name_of(path.name): path for path in paths if is_note_file(path.name)}


def refuse_links(path: Path, below: Path) -> None:
    """Refuse `path` if it, or a folder between it and `below`, is a symbolic link."""
    for part in (path, *path.parents):
        if part == below:
            return
        if part.is_symlink():
            raise ToolError(f"{part} is a symbolic link, which memory refuses. Remove the link.")
