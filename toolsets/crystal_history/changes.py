"""The marks on entries of history: whether the code that they speak of has changed since.

The quick hook loads this for a fix's edits, which are nearly always checked without git.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from crystal_history.conversation import Entry
from crystal_host.util import git
from crystal_host.util.text import one_line
from crystal_records.light import lazy_pattern
from crystal_records.model.record import Record
from crystal_records.staleness.checkout import MAX_FILE_BYTES, SECONDS, Checkout, stamp

MAX_COMMITS, MIN_LINE_CHARS, FEW_NAMES = 2000, 8, 50
UNCHECKED = "unchecked"

_PROSE = (".md", ".txt", ".rst")
_TOKEN, _COMMENT = r"\w+|\S", r"[ \t]*(?:#|/ ?/|- ?-)"
_CONCEALED = r"\[(?:REDACTED|private\]|removed\])"
# Not a plain word in lower case, unless it is one like "makefile".
_WORD = lazy_pattern(r"(?<![\w./-])(?![a-z]+(?<!file)[\s,])[\w./-]{3,300}")
_PATH = lazy_pattern(r".*\.[A-Za-z][\w-]+|.+\.[a-z]|.*/.+|\w{3,}file|LICENSE|CODEOWNERS")
_IDENTIFIER = lazy_pattern(
    r"\b[A-Za-z][A-Za-z0-9]*+(?:_|(?<=[a-z0-9])(?=[A-Z]))\w+|\b[A-Za-z]+[a-z][A-Z]\w+"
)


class _Head(NamedTuple):
    blobs: dict[str, str]
    paths_by_name: dict[str, list[str]]
    committed: dict[str, int]
    """When each file was last changed or deleted."""

    known_since: int = 0
    """When the oldest commit was made, if a shallow clone or `MAX_COMMITS` hides earlier ones."""


def marks_for(
    checkout: Checkout | None,
    summary: Record,
    conversation: Sequence[Entry],
    shown: Mapping[int, str],
) -> dict[int, str]:
    """By entry number, such as "stale: app.py has changed since". `shown` has the texts to judge.

    `checkout` is None where the session's repository is not at hand.
    """
    entries = [entry for entry in conversation if entry.n in shown]
    named = {entry.n: _names(shown[entry.n]) for entry in entries if entry.kind != "edit"}
    if not checkout:
        # Outside git there is no code to compare it with, and memories have no mark either.
        about_code = (e.n for e in entries if e.kind == "edit" or any(named[e.n]))
        is_in_git = summary.text("branch") or summary.text("commit")
        return dict.fromkeys(about_code, UNCHECKED) if is_in_git else {}
    wanted = {name for identifiers, _ in named.values() for name in identifiers}
    code, marks = _Code(checkout, summary, conversation), {}
    for entry in conversation:
        if entry.kind == "edit":
            code.note(entry, wanted)
        if entry.n in named:
            marks[entry.n] = code.mark_of_names(*named[entry.n])
        elif entry.n in shown:
            marks[entry.n] = code.mark_of_edit(entry, shown[entry.n])
    return {n: mark for n, mark in marks.items() if mark}


class _Code:
    """The checkout, compared with a conversation that is read from its start."""

    def __init__(self, checkout: Checkout, summary: Record, conversation: Sequence[Entry]) -> None:
        self._checkout, self._summary = checkout, summary
        self._ended = next((entry.time for entry in reversed(conversation) if entry.time), "")
        self._edit_by_identifier: dict[str, Entry] = {}
        self._edits_by_name: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        # A long conversation asks the same again and again.
        self._lost = cache(self._lost_lines)
        self._changed = cache(self._changed_after)
        self._heads: dict[Path, _Head | None] = {}

    def note(self, edit: Entry, identifiers: set[str]) -> None:
        by_path = self._edits_by_name[_name_of(edit.subject)]
        by_path.pop(edit.subject, None)
        by_path[edit.subject] = edit
        if not edit.subject.endswith(_PROSE):
            if len(identifiers) > FEW_NAMES:
                identifiers = identifiers.intersection(re.findall(r"\w+", edit.text))
            self._edit_by_identifier |= {name: edit for name in identifiers if name in edit.text}

    def mark_of_edit(self, edit: Entry, shown: str) -> str:
        lines = _lines(edit)
        if shown != edit.text:
            quoted = _spaced(shown)
            lines = tuple(line for line in lines if _spaced(line) in quoted)
        return self._lost(edit.subject, lines)

    def mark_of_names(self, identifiers: list[str], paths: list[str]) -> str:
        """A name that cannot be checked does not hide one that is stale."""
        found = ""
        for mark in self._marks_of(identifiers, paths):
            if mark not in ("", UNCHECKED):
                return mark
            found = found or mark
        return found

    def _marks_of(self, identifiers: list[str], paths: list[str]) -> Iterator[str]:
        for name in identifiers:
            if edit := self._edit_by_identifier.get(name):
                lines = (x for x in _lines(edit) if name in x and f" {name} " in _spaced(x))
                yield self._lost(edit.subject, tuple(lines))
        for name in paths:
            edits = reversed(self._edits_by_name[_name_of(name)].values())
            edit = next((edit for edit in edits if _may_mean(name, edit.subject)), None)
            yield self._lost(edit.subject, _lines(edit)) if edit else self._changed(name)

    def _lost_lines(self, path: str, lines: tuple[str, ...]) -> str:
        if lines and _is_elsewhere(path):
            if not (head := self._head(self._checkout)):
                return UNCHECKED
            paths = head.paths_by_name.get(_name_of(path), [])
            path = max((one for one in paths if is_same_file(path, one)), key=len, default=path)
        if not lines or os.path.isabs(path):
            return ""
        file = self._checkout.root / path
        try:
            self._checkout.owner_of(path)
            found = stamp(file)
            if found and (found[2] > MAX_FILE_BYTES or _file(file, found).has_all(lines)):
                return ""
        except (git.NoAnswer, OSError):
            return UNCHECKED
        return self._branch_mark or _stale(file, bool(found))

    @cached_property
    def _branch_mark(self) -> str:
        """Lines that never came to this branch were not lost. It is judged as a memory's is."""
        branch = self._summary.text("branch")
        if branch in ("", self._checkout.branch):
            return ""
        from crystal_records.staleness.marks import checked

        origin = {"git_branch": branch, "git_commit": self._summary.text("commit")}
        as_memory = self._summary.but(fields=self._summary.fields | origin)
        marked = checked(self._checkout, as_memory, is_about_it=True)
        if marked.other_branch:
            return f"from unmerged branch {one_line(branch, 60)}"
        return UNCHECKED if marked.unchecked else ""

    def _changed_after(self, name: str) -> str:
        """For a file that the session did not edit."""
        if not self._ended:
            return ""
        name = name.removeprefix(f"{self._checkout.root.as_posix()}/").removeprefix("./")
        with suppress(git.NoAnswer, OSError, ValueError):
            owner, name = self._checkout.owner_of(name)
            if head := self._head(owner):
                return _change(owner.root, head, name, datetime.fromisoformat(self._ended))
        return UNCHECKED

    def _head(self, checkout: Checkout) -> _Head | None:
        """None if git cannot say. It is then not asked again."""
        if checkout.root not in self._heads:
            self._heads[checkout.root] = None
            with suppress(git.NoAnswer):
                self._heads[checkout.root] = _read_head(
                    checkout.root, checkout.commit, checkout.is_shallow
                )
        return self._heads[checkout.root]


def _names(text: str) -> tuple[list[str], list[str]]:
    """The identifiers in a text, and the words that may be files."""
    words = dict.fromkeys(word.rstrip("./-") for word in _WORD.findall(text))
    identifiers = dict.fromkeys(_IDENTIFIER.findall(" ".join(words)))
    return list(identifiers), list(filter(_PATH.fullmatch, words))


def _name_of(path: str) -> str:
    return path.rpartition("/")[2]


def _is_elsewhere(edited: str) -> bool:
    return os.path.isabs(edited) or "worktrees/" in edited


def is_same_file(edited: str, path: str) -> bool:
    """An edit in a worktree that has since been removed has that folder before its path."""
    return edited == path or (_is_elsewhere(edited) and edited.endswith(f"/{path}"))


def _may_mean(name: str, path: str) -> bool:
    """In prose, a path may be absolute, or be only a file's name."""
    return f"/{path}".endswith(f"/{name.removeprefix('./')}") or is_same_file(name, path)


def _spaced(line: str) -> str:
    """With one space around each word and sign, since a formatter may change white space."""
    return f" {' '.join(re.findall(_TOKEN, line))} "


@lru_cache(500)
def _lines(edit: Entry) -> tuple[str, ...]:
    lines = (x for x in map(str.strip, edit.text.splitlines()) if len(x) >= MIN_LINE_CHARS)
    return tuple(line for line in lines if "[" not in line or not re.search(_CONCEALED, line))


def _stale(file: Path, is_there: bool) -> str:
    change = "has changed since" if is_there else "was moved or deleted"
    return f"stale: {one_line(file.name, 60)} {change}"


def _change(root: Path, head: _Head, name: str, ended: datetime) -> str:
    then = ended.timestamp()
    if path := _tracked(head, name):
        file, is_committed = root / path, head.committed.get(path, 0) > then
        if found := stamp(file):
            # A checkout touches files without changing them.
            is_edited = found[0] / 10**9 > then + 1 and _differs(file, head.blobs.get(path, ""))
        else:
            # A submodule is among the blobs, and is a folder.
            is_edited = path in head.blobs and not file.is_dir()
        if is_edited or (is_committed and not file.is_dir()):
            return _stale(file, bool(found))
    return UNCHECKED if head.known_since > then else ""


def _tracked(head: _Head, name: str) -> str:
    """The one file of the repository, now or lately, that this name can mean."""
    paths = head.paths_by_name.get(_name_of(name), [])
    alike = [name] if name in paths else [path for path in paths if _may_mean(name, path)]
    return alike[0] if len(alike) == 1 else ""


def _differs(file: Path, blob: str) -> bool:
    import hashlib  # The quick hook does without it.

    if file.stat().st_size > MAX_FILE_BYTES:
        return False
    data, digest = file.read_bytes(), hashlib.sha1 if len(blob) == 40 else hashlib.sha256
    versions = (data, data.replace(b"\r\n", b"\n"))
    return all(digest(b"blob %d\0%s" % (len(v), v)).hexdigest() != blob for v in versions)


class _File:
    def __init__(self, text: str) -> None:
        self._text, self._lines = text, set(map(str.strip, text.splitlines()))
        self._squeezed = "".join(text.split())

    def has_all(self, lines: Sequence[str]) -> bool:
        return all(line in self._lines or self._has_reformatted(line) for line in lines)

    def _has_reformatted(self, line: str) -> bool:
        # Spacing a whole file is slow, and this settles most lines.
        if "".join(line.split()) not in self._squeezed:
            return False
        code, with_comments = self._spaced
        return _spaced(line) in (with_comments if re.match(_COMMENT, line) else code)

    @cached_property
    def _spaced(self) -> tuple[str, str]:
        """A line that was commented out is no longer kept."""
        return _spaced(re.sub(f"(?m)^{_COMMENT}.*", "", self._text)), _spaced(self._text)


@lru_cache(200)
def _file(file: Path, stamp: object) -> _File:
    return _File(file.read_text("utf-8", "replace"))


@lru_cache(4)
def _read_head(root: Path, commit: str, is_shallow: bool) -> _Head:
    until, head = time.monotonic() + SECONDS, _Head({}, defaultdict(list), {})
    if not commit:
        return head
    for line in git.names(root, until, "ls-tree", "-rz", commit):
        about, _, path = line.partition("\t")
        head.blobs[path] = about.rpartition(" ")[2]
    log = ("log", f"-{MAX_COMMITS}", "--format=%x01%ct %P", "--name-only", "--no-renames", "-z")
    changes = git.run(root, until, *log, commit).split("\1")[1:]
    for change in changes:
        about, *paths = change.split("\0")
        seconds, *parents = about.split()
        # The oldest commit of a shallow clone seems to add every file.
        for path in filter(None, paths) if parents else ():
            head.committed.setdefault(path.lstrip("\n"), int(seconds))
    for path in head.blobs | head.committed:
        head.paths_by_name[_name_of(path)].append(path)
    is_cut = is_shallow or len(changes) == MAX_COMMITS
    return head._replace(known_since=int(changes[-1].split()[0])) if is_cut else head
