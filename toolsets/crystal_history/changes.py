"""Whether the code that a passage of history speaks of has changed since."""

import hashlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from crystal_history.conversation import Entry
from crystal_host.util import git
from crystal_records.staleness.checkout import MAX_FILE_BYTES, SECONDS, Checkout, stamp

MAX_NAMES, MAX_COMMITS, MIN_LINE_CHARS = 6, 2000, 8

_PROSE = (".md", ".txt", ".rst")
_TOKEN, _COMMENT = r"\w+|\S", r"[ \t]*(?:#|/ ?/|- ?-)"
_CONCEALED = r"\[(?:REDACTED|private\]|removed\])"
_PATH = r"(?<![\w./-])[\w./-]{0,200}\w\.[A-Za-z]\w{0,7}\b"
_IDENTIFIER = r"\b[A-Za-z][A-Za-z0-9]*+(?:_|(?<=[a-z0-9])(?=[A-Z]))\w+|\b[A-Za-z]+[a-z][A-Z]\w+"


class _Head(NamedTuple):
    blobs: dict[str, str]
    paths_by_name: dict[str, list[str]]
    committed: dict[str, int]
    """When each file was last changed or deleted, as far back as `MAX_COMMITS`."""


def change_since(
    checkout: Checkout, conversation: Sequence[Entry], entry: Entry, quote: str
) -> str:
    """Such as "app.py has changed since". Empty if nothing has. Raises `git.NoAnswer`."""
    head = _head(checkout.root, checkout.commit)
    if entry.kind == "edit":
        quoted = _spaced(quote)
        return _lost_lines(checkout, head, entry, [x for x in _lines(entry) if x in quoted])
    edits = [edit for edit in reversed(conversation[: entry.n]) if edit.kind == "edit"]
    for name in list(dict.fromkeys(re.findall(_IDENTIFIER, quote)))[:MAX_NAMES]:
        holders = (
            edit for edit in edits if name in edit.text and not edit.subject.endswith(_PROSE)
        )
        if edit := next(holders, None):
            lines = [line for line in _lines(edit) if f" {name} " in line]
            if reason := _lost_lines(checkout, head, edit, lines):
                return reason
    for name in list(dict.fromkeys(re.findall(_PATH, quote)))[:MAX_NAMES]:
        if edit := next((edit for edit in edits if _may_mean(name, edit.subject)), None):
            reason = _lost_lines(checkout, head, edit, _lines(edit))
        else:
            reason = _changed_after(checkout, head, name, (conversation or [entry])[-1].time)
        if reason:
            return reason
    return ""


def is_same_file(edited: str, path: str) -> bool:
    """An edit in a worktree that has since been removed has that folder before its path."""
    is_elsewhere = os.path.isabs(edited) or "worktrees/" in edited
    return edited == path or (is_elsewhere and edited.endswith(f"/{path}"))


def _may_mean(name: str, path: str) -> bool:
    """In prose, a path may be absolute, or be only a file's name."""
    return f"/{path}".endswith(f"/{name.removeprefix('./')}") or is_same_file(name, path)


def _spaced(line: str) -> str:
    """With one space around each word and sign, since a formatter may change white space."""
    return f" {' '.join(re.findall(_TOKEN, line))} "


def _lines(edit: Entry) -> list[str]:
    lines = (line for line in edit.text.splitlines() if not re.search(_CONCEALED, line))
    return [_spaced(line) for line in lines if len(line.strip()) >= MIN_LINE_CHARS]


def _lost_lines(checkout: Checkout, head: _Head, edit: Entry, lines: list[str]) -> str:
    paths = head.paths_by_name.get(PurePosixPath(edit.subject).name, [])
    path = max(
        (one for one in paths if is_same_file(edit.subject, one)), key=len, default=edit.subject
    )
    file = checkout.root / path
    if not lines or os.path.isabs(path):
        return ""
    if not (found := stamp(file)):
        return f"{file.name} was moved or deleted"
    code, comments = _file_text(file, found)
    is_kept = all(line in (comments if re.match(_COMMENT, line) else code) for line in lines)
    return "" if is_kept or found[2] > MAX_FILE_BYTES else f"{file.name} has changed since"


def _changed_after(checkout: Checkout, head: _Head, name: str, moment: str) -> str:
    if not (moment and (path := _tracked(head, name))):
        return ""
    file, then = checkout.root / path, datetime.fromisoformat(moment).timestamp()
    is_committed = head.committed.get(path, 0) > then
    if not (found := stamp(file)):
        return f"{file.name} was moved or deleted" if is_committed or path in head.blobs else ""
    # A checkout touches files without changing them.
    is_edited = found[0] / 10**9 > then + 1 and _differs(file, head.blobs.get(path, ""))
    return f"{file.name} has changed since" if is_committed or is_edited else ""


def _tracked(head: _Head, name: str) -> str:
    """The one file of the repository, now or lately, that this name can mean."""
    paths = head.paths_by_name.get(PurePosixPath(name).name, [])
    alike = [name] if name in paths else [path for path in paths if _may_mean(name, path)]
    return alike[0] if len(alike) == 1 else ""


def _differs(file: Path, blob: str) -> bool:
    if file.stat().st_size > MAX_FILE_BYTES:
        return False
    data, digest = file.read_bytes(), hashlib.sha1 if len(blob) == 40 else hashlib.sha256
    versions = (data, data.replace(b"\r\n", b"\n"))
    return all(digest(b"blob %d\0%s" % (len(v), v)).hexdigest() != blob for v in versions)


@lru_cache(200)
def _file_text(file: Path, stamp: object) -> tuple[str, str]:
    """Without its comment lines, and with them. A line that was commented out is no longer kept."""
    with file.open(encoding="utf-8", errors="replace") as opened:
        text = opened.read(MAX_FILE_BYTES)
    return _spaced(re.sub(f"(?m)^{_COMMENT}.*", "", text)), _spaced(text)


@lru_cache(2)
def _head(root: Path, commit: str) -> _Head:
    until, head = time.monotonic() + SECONDS, _Head({}, defaultdict(list), {})
    if not commit:
        return head
    for line in git.names(root, until, "ls-tree", "-rz", commit):
        about, _, path = line.partition("\t")
        head.blobs[path] = about.rpartition(" ")[2]
    log = ("log", f"-{MAX_COMMITS}", "--format=%x01%ct %P", "--name-only", "--no-renames", "-z")
    for change in git.run(root, until, *log, commit).split("\1")[1:]:
        about, *paths = change.split("\0")
        seconds, *parents = about.split()
        # The oldest commit of a shallow clone seems to add every file.
        for path in filter(None, paths) if parents else ():
            head.committed.setdefault(path.lstrip("\n"), int(seconds))
    for path in head.blobs | head.committed:
        head.paths_by_name[path.rpartition("/")[2]].append(path)
    return head
