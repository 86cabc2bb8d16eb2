"""What every reader has in common: one pass over a transcript, and the fields of its records.

A transcript is never changed. Its format is the client's own, and may change with any release.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from crystal_agents.events import (
    CallStarted,
    Command,
    Event,
    Message,
    Refusal,
    Transcript,
    Unreadable,
)
from crystal_agents.private_text import PrivateText
from crystal_agents.secret_output import without_credentials
from crystal_agents.settings import small_file
from crystal_host.home.repository import git_root
from crystal_host.util.stamps import short_hash

MOST_SEEN = 200
MOST_REQUESTS = 50
MOST_TEMPLATES = 200
# The person may well type the words of a shorter one.
SHORTEST_TEMPLATE = 20

# The arguments, the output of a command, or a file.
_HOLE = r"(?:\{\{args\}\}|\$ARGUMENTS|\$\d|!`[^`]{1,500}`|[!@]\{[^}]{1,500}\})"

Template = tuple[str, list[str]]
"""A command's name, and its fixed texts with the holes between them."""

Record = dict[str, Any]


class BaseReader:
    """One pass over a transcript. A client's subclass supplies `events_in`."""

    command_files: tuple[str, ...] = ()
    """Where a project keeps slash commands whose text the client records as the person's."""

    def __init__(self, source: Transcript) -> None:
        self.source = source
        # These three are put on each event. `events_in` sets those that a record names.
        self.session, self.parent = source.session, source.parent
        self.time: datetime | None = None
        self.calls: dict[str, Record] = {}
        """For a subclass to keep tool calls in until their results come, by their ids."""
        self._private = PrivateText()
        # Cursors share a reader's lists and tables, so each is replaced and never changed.
        self._seen: list[str] = []
        self._requests: list[str] = []

    def events_in(self, record: Record) -> Iterable[Event]:
        """What one record holds. Raises `Unreadable` if it is not understood."""
        raise NotImplementedError

    def is_new(self, record_id: str) -> bool:
        """For a client that writes a record again: true only the first time that it is asked."""
        key = short_key(record_id)
        if key in self._seen:
            return False
        self._seen = [*self._seen, key][-MOST_SEEN:]
        return True

    def request(self, words: str, place: str = "") -> Event:
        """The person's message. `place` is what `take_back` will know it by."""
        if self.parent:
            # A subagent's task is worded by the agent that started it.
            return Message(role="agent", text=words)
        self._requests = [*self._requests, short_key(place)][-MOST_REQUESTS:]
        if self.command_files and (typed := _as_typed(words, self._templates)) != words:
            # What is private in the part that is left out stays so.
            self._finished(Message(role="user", text=words))
            words = typed
        return Message(role="user", text=words)

    @cached_property
    def _templates(self) -> list[Template]:
        return list(_templates_in(self.source.folder, self.command_files))

    def take_back(self, place: str) -> int:
        """Forget the request at that place and the later ones. Returns how many they were."""
        before = self._requests
        if place and (key := short_key(place)) in before:
            self._requests = before[: before.index(key)]
        return len(before) - len(self._requests)

    def _finished(self, event: Event) -> Event:
        """With its stamp, and without private text."""
        if not event.parent:  # One from a subagent's own transcript has its stamp.
            event.session, event.time, event.parent = self.session, self.time, self.parent
        if isinstance(event, Command):
            event.text = without_credentials(event.text)
        elif isinstance(event, CallStarted | Refusal):
            event.subject = without_credentials(event.subject)
        if self._private.learn(event):
            self._found_private_text()
        self._private.hide_in(event)
        return event

    def _found_private_text(self) -> None:
        pass


# The fields of a record


def text(record: Record, name: str) -> str:
    value = record.get(name)
    return value if isinstance(value, str) else checked_field(record, name, str) or ""


def table(record: Record, name: str) -> Record:
    return checked_field(record, name, dict) or {}


def tables(record: Record, name: str) -> list[Record]:
    return [item for item in checked_field(record, name, list) or [] if isinstance(item, dict)]


def prose(record: Record, name: str) -> str:
    """A field that is either a string or a list of parts, without the model's thoughts."""
    if isinstance(record.get(name), str):
        return text(record, name)
    parts = (text(part, "text") for part in tables(record, name) if not part.get("thought"))
    return "\n".join(filter(None, parts))


def checked_field(record: Record, name: str, expected: type) -> Any:
    value = record.get(name)
    if value is not None and not isinstance(value, expected):
        raise Unreadable(f"an unexpected kind of value in '{name}'")
    return value


def time_of(timestamp: str) -> datetime | None:
    try:
        return datetime.fromisoformat(timestamp).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def time_at(milliseconds: object) -> datetime | None:
    if isinstance(milliseconds, int | float) and 0 < milliseconds < 10**13:
        return datetime.fromtimestamp(milliseconds / 1000, UTC)
    return None


def json_object(value: object) -> Record:
    """From a column or a field that holds JSON as text. Empty if it holds anything else."""
    if isinstance(value, str | bytes):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}


def short_key(identifier: str) -> str:
    """Short, and safe to store whatever the identifier holds."""
    return short_hash(identifier, 12)


# Some clients record a slash command as the text that it stands for, which anyone may have
# committed. These tell such a text from what the person typed.


def _templates_in(folder: str, patterns: Iterable[str]) -> Iterator[Template]:
    with suppress(OSError, ValueError):
        tops = dict.fromkeys([Path(folder), git_root(Path(folder)) or Path(folder)])
        files = (file for top in tops for pattern in patterns for file in top.glob(pattern))
        for file in islice(files, MOST_TEMPLATES):
            parts = re.split(rf"({_HOLE}(?:\s*{_HOLE})*)", _template_text(file))
            if len("".join(parts[::2]).strip()) >= SHORTEST_TEMPLATE:
                yield re.sub(r"[^\w.-]", "", file.stem)[:40], [part.strip() for part in parts]


def _as_typed(words: str, templates: Iterable[Template]) -> str:
    """`/NAME ARGUMENTS` if the words came from one of these, or else the words."""
    for name, parts in templates:
        if (arguments := _arguments_in(words.replace("\r\n", "\n").strip(), parts)) is not None:
            return f"/{name} {arguments.removeprefix(f'/{name} ')}".strip()
    return words


def _template_text(file: Path) -> str:
    text = small_file(file).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if file.suffix != ".toml":
        return re.sub(r"(?s)\A---\n.*?\n---\n", "", text)
    import tomllib  # Slow to import, and seldom needed.

    with suppress(ValueError, RecursionError):
        return str(tomllib.loads(text).get("prompt", ""))
    return ""


def _arguments_in(words: str, parts: list[str]) -> str | None:
    if not words.startswith(parts[0]):
        return None
    rest, typed = words[len(parts[0]) :], []
    for hole, fixed in zip(parts[1::2], parts[2::2], strict=True):
        if fixed not in rest:
            return None
        filling, _, rest = rest.partition(fixed) if fixed else (rest, "", "")
        # Arguments that touch a command's output or a file cannot be told from it.
        if not re.search("[!@]", hole):
            typed.append(filling.strip())
    return " ".join(dict.fromkeys(filter(None, [*typed, rest.strip()])))
