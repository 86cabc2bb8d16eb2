"""Whether the code that a passage of history speaks of has changed since."""

import hashlib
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
    edits = [edit for edit in conversation[: entry.n] if edit.kind == "edit"]
    if entry.kind == "edit":
        return _lost_lines(
            checkout, head, entry, [x for x in _lines(entry) if x in squeezed(quote)]
        )
    for name in list(dict.fromkeys(re.findall(_IDENTIFIER, quote)))[:MAX_NAMES]:
        if edit := next((edit for edit in reversed(edits) if name in edit.text), None):
            lines = [line for line in _lines(edit) if name in line]
            if reason := _lost_lines(checkout, head, edit, lines):
                return reason
    for name in list(dict.fromkeys(re.findall(_PATH, quote)))[:MAX_NAMES]:
        edit = next((edit for edit in reversed(edits) if is_same_file(edit.subject, name)), None)
        if edit:
            reason = _lost_lines(checkout, head, edit, _lines(edit))
        else:
            reason = _changed_after(checkout, head, name, conversation[-1].time)
        if reason:
            return reason
    return ""


def is_same_file(one: str, other: str) -> bool:
    """Either may start higher up, as in another worktree, or be only the file's name."""
    one, other = f"/{one}", f"/{other.removeprefix('./')}"
    return one.endswith(other) or other.endswith(one)


def squeezed(text: str) -> str:
    """A formatter may change white space."""
    return "".join(text.split())


def _lines(edit: Entry) -> list[str]:
    lines = (squeezed(line) for line in edit.text.splitlines() if "[REDACTED" not in line)
    return [line for line in lines if len(line) >= MIN_LINE_CHARS]


def _lost_lines(checkout: Checkout, head: _Head, edit: Entry, lines: list[str]) -> str:
    path = _tracked(head, edit.subject) or edit.subject
    file = checkout.root / path
    if not lines or Path(path).is_absolute():
        return ""
    if not (found := stamp(file)):
        return f"{PurePosixPath(path).name} is gone"
    text = _squeezed_file(file, found)
    is_kept = found[2] > MAX_FILE_BYTES or all(line in text for line in lines)
    return "" if is_kept else f"{PurePosixPath(path).name} has changed since"


def _changed_after(checkout: Checkout, head: _Head, name: str, moment: str) -> str:
    if not (moment and (path := _tracked(head, name))):
        return ""
    file, then = checkout.root / path, datetime.fromisoformat(moment).timestamp()
    is_committed = head.committed.get(path, 0) > then
    if not (found := stamp(file)):
        return f"{file.name} is gone" if is_committed or path in head.blobs else ""
    # A checkout touches files without changing them.
    is_edited = found[0] / 10**9 > then + 1 and _differs(file, head.blobs.get(path, ""))
    return f"{file.name} has changed since" if is_committed or is_edited else ""


def _tracked(head: _Head, name: str) -> str:
    """The one file of the repository, now or lately, that this name can mean."""
    paths = head.paths_by_name.get(PurePosixPath(name).name, [])
    alike = [name] if name in paths else [path for path in paths if is_same_file(path, name)]
    return alike[0] if len(alike) == 1 else ""


def _differs(file: Path, blob: str) -> bool:
    if file.stat().st_size > MAX_FILE_BYTES:
        return False
    data, digest = file.read_bytes(), hashlib.sha1 if len(blob) == 40 else hashlib.sha256
    versions = (data, data.replace(b"\r\n", b"\n"))
    return all(digest(b"blob %d\0%s" % (len(v), v)).hexdigest() != blob for v in versions)


@lru_cache(200)
def _squeezed_file(file: Path, stamp: object) -> str:
    with file.open(encoding="utf-8", errors="replace") as text:
        return squeezed(text.read(MAX_FILE_BYTES))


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
