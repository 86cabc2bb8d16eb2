"""A session's whole conversation as it is stored: one file, with a line of JSON for each entry.

These files are the only copy once a client has deleted its transcript. The index is made from them.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from crystal_host.errors import HostError

FORMAT = 1
PASSAGE_CHARS = 700

Kind = Literal[
    "request",
    "refusal",
    "answer",
    "interrupt",
    "said",
    "plan",
    "report",
    "command",
    "failure",
    "edit",
    "rewind",
]
BY_THE_PERSON = ("request", "refusal", "answer", "interrupt", "rewind")
COMMANDS = ("command", "failure")


class Entry(NamedTuple):
    n: int
    """Its number in the conversation, from 1."""

    time: str
    kind: Kind
    text: str
    """The words, both ends of a command's output, or the lines that an edit added."""

    subject: str = ""
    """The command, the file, what was refused, the question, a plan's state, or a count."""

    by_subagent: bool = False

    @property
    def speaker(self) -> str:
        return "subagent" if self.by_subagent else "user" if self.kind in BY_THE_PERSON else "agent"

    def passages(self) -> list[str]:
        """Its text in pieces that are short enough to quote, cut at the end of a line or word."""
        text, start = f"{self.subject}\n{self.text}".strip(), 0
        pieces = []
        while len(text) - start > PASSAGE_CHARS:
            earliest, end = start + PASSAGE_CHARS // 2, start + PASSAGE_CHARS
            breaks = (text.rfind(mark, earliest, end) + 1 for mark in ("\n\n", "\n", ". ", " "))
            end = next(filter(None, breaks), end)
            pieces.append(text[start:end])
            start = end
        return [*pieces, text[start:]]


def taken_back(conversation: Sequence[Entry]) -> set[int]:
    """The numbers of the entries in the turns that the person rewound."""
    numbers: set[int] = set()
    for at, rewind in enumerate(conversation):
        if rewind.kind == "rewind" and rewind.subject.isdecimal():
            earlier = conversation[:at]
            requests = [e.n for e in earlier if e.kind == "request" and e.n not in numbers]
            first = min(requests[-int(rewind.subject) :], default=rewind.n)
            numbers.update(entry.n for entry in earlier if entry.n >= first)
    return numbers


def conversation_file(folder: Path, record_id: str) -> Path:
    return folder / f"{record_id}.jsonl"


def read_entries(file: Path, offset: int = 0) -> Iterator[tuple[int, Entry]]:
    """Each entry from `offset` on, with its own offset. A damaged line costs only itself."""
    with suppress(FileNotFoundError), open(file, "rb") as lines:
        lines.seek(offset)
        for line in lines:
            with suppress(ValueError, RecursionError):
                if line.endswith(b"\n") and (entry := _entry(json.loads(line), file)):
                    yield offset, entry
            offset += len(line)


def entry_at(file: Path, offset: int) -> Entry | None:
    return next((entry for _, entry in read_entries(file, offset)), None)


def entries_in(file: Path) -> list[Entry]:
    # One call decodes a sound file three times as fast.
    with suppress(OSError, ValueError, RecursionError):
        rows = json.loads(b"[%s]" % file.read_bytes().rstrip().replace(b"\n", b","))
        return [entry for row in rows if (entry := _entry(row, file))]
    return [entry for _, entry in read_entries(file)]


def append(file: Path, entries: Sequence[Entry]) -> None:
    """Durably, since the transcript's cursor moves on afterwards."""
    with open(file, "ab+", opener=lambda path, flags: os.open(path, flags, 0o600)) as lines:
        if size := lines.seek(0, os.SEEK_END):
            lines.seek(size - 1)
            # A process that was killed may have left half a line.
            lines.write((b"" if lines.read() == b"\n" else b"\n") + _lines(entries))
        else:
            lines.write(whole_file(entries))
        lines.flush()
        os.fsync(lines.fileno())


def whole_file(entries: Iterable[Entry]) -> bytes:
    return json.dumps({"format": FORMAT}).encode() + b"\n" + _lines(entries)


def _lines(entries: Iterable[Entry]) -> bytes:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    return "".join(encode(entry) + "\n" for entry in entries).encode()


def _entry(row: object, file: Path) -> Entry | None:
    match row:
        case [int(), str(), str(), str(), str(), bool()]:
            return Entry._make(row)
        case {"format": int(version)} if version > FORMAT:
            raise HostError(f"A newer crystal-host wrote {file}. Upgrade this one to read it.")
    return None
