"""What a memory note is, and what a place that keeps notes can do.

A note is a Markdown file: a heading for the title, then the body. `file` is always a path inside
the place, such as `style.md` or `.trash/style@TIME.md`.
"""

import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from crystal_host import Deadline, ToolError, decode_text

MAX_NOTES = 200
MAX_BODY_CHARS = 8000
NAME = re.compile(r"[a-z0-9-]{1,64}")
TRASH = ".trash"

_TIME = "%Y%m%d-%H%M%S-%f"
_TRASHED = re.compile(rf"\.trash/(?P<name>{NAME.pattern})@(?P<time>[0-9-]{{22}})\.md")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


class Note(NamedTuple):
    name: str
    title: str
    body: str
    modified: float = 0

    @classmethod
    def parse(cls, name: str, text: str, modified: float) -> "Note":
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


class Notes(Protocol):
    def names(self) -> list[str]: ...

    def read(self, name: str) -> Note | None: ...

    def write(self, name: str, data: bytes, deadline: Deadline) -> bool:
        """Save a note, and say whether it replaced one, which then waits in the trash."""

    def forget(self, name: str, deadline: Deadline) -> bool:
        """Move a note to the trash, and say whether there was one."""

    def trashed(self) -> list[TrashedNote]:
        """The notes that were replaced or forgotten, the latest first."""

    def restore(self, note: TrashedNote, deadline: Deadline) -> bool:
        """Bring a note back, and say whether it replaced one, which takes its turn in the trash."""

    def purge(self, file: str, deadline: Deadline) -> None:
        """Delete a file for good."""

    def files(self) -> list[str]:
        """Every note's file, those in the trash too."""

    def place_of(self, file: str) -> str:
        """Where a file is, for a person to read."""

    def read_file(self, file: str) -> tuple[bytes, int] | None:
        """A file's bytes and time in nanoseconds. It may be there in another letter case."""

    def add_file(
        self, file: str, data: bytes, deadline: Deadline, modified_ns: int | None = None
    ) -> bool:
        """Put back a file, unless one is there. Says whether it did."""

    def held(self, deadline: Deadline) -> AbstractContextManager[object]:
        """Keep other writers out."""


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


def check_room(count: int) -> None:
    if count >= MAX_NOTES:
        raise ToolError(
            f"This scope already holds {MAX_NOTES} notes, which is the limit. "
            "Delete one with memory_forget, or merge this into an existing note."
        )


def left_the_trash(note: TrashedNote) -> ToolError:
    return ToolError(f"{note.id} has just left the trash.")
