"""What the full host worked out for the quick hook, kept with stamps of all that it depended on."""

import json
import os
import sys
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from crystal_agents.hook_input import HookInput
from crystal_host.util.stamps import file_stamp

MAX_AGE_SECONDS = 60 * 60
"""Not everything has a stamp, such as where a link on the way to an excluded folder leads."""

Stamps = dict[str, list[int]]


class Key(NamedTuple):
    """Whom a snapshot is for."""

    home: Path
    workspace: Path
    client: str
    profile: str

    @property
    def text(self) -> str:
        """With the surroundings that decide which plugins load, and what `~` means."""
        return ascii([*map(str, self), sys.path, os.path.expanduser("~")])

    @property
    def file(self) -> Path:
        return self.home / "cache" / "hooks" / f"{zlib.crc32(self.text.encode()):08x}.json"


class Search(NamedTuple):
    """Where and how to look for memories."""

    vault: str
    index_folder: str
    prompt_filter: dict[str, Any]
    file_filter: dict[str, Any]
    """Each holds the fields of a `Where`, already narrowed to what the caller may see."""

    repo_names: list[list[str]]
    """The fields of `RepoNames`."""

    has_recall: bool


class Past(NamedTuple):
    """Where the history is, and which of its sessions may be shown."""

    folder: str
    namespaces: list[str]
    stores: list[list[str]]
    """The folder of each store of summaries, with that of its index."""

    summary_filter: dict[str, Any]
    keep_days: float
    excluded: list[str]


class Snapshot(NamedTuple):
    captures: bool
    search: Search | None
    """None if nothing is recalled unasked."""

    past: Past | None

    def as_bytes(self, key: Key, stamps: Stamps) -> bytes:
        return json.dumps([key.text, time.time(), stamps, self]).encode()


def load_snapshot(key: Key) -> Snapshot | None:
    """None if there is none, or anything that it depended on has changed."""
    with suppress(OSError, ValueError, TypeError):
        key_text, taken, stamps, (captures, search, past) = json.loads(key.file.read_bytes())
        is_recent = 0 <= time.time() - taken < MAX_AGE_SECONDS
        if key_text == key.text and is_recent and stamps == stamps_of(stamps):
            return Snapshot(captures, search and Search(*search), past and Past(*past))
    return None


def has_quick_path(given: HookInput) -> bool:
    return not {"prompt", "file-touch", "command-done"}.isdisjoint(given.events)


def stamps_of(paths: Iterable[Path | str]) -> Stamps:
    """A folder's stamp changes when a file in it is added, removed or replaced."""
    return {path: list(file_stamp(path) or ()) for path in map(str, paths)}
