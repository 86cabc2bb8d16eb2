"""How a conversation's file becomes rows of the index, and how those are taken out again."""

import re
import zlib
from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path, PurePosixPath
from typing import get_args

from crystal_agents.commands import NEW_COMMIT
from crystal_history import fixes
from crystal_history.checks import checks_in
from crystal_history.conversation import BY_THE_PERSON, Entry, Kind, read_entries
from crystal_history.index import Index, Place, hashed, key_of, rows_of
from crystal_host import file_stamp
from crystal_records.search.terms import STOP_WORDS, camel_parts, forms_of, terms
from crystal_records.sessions.session import Session
from crystal_records.sessions.state import Offered

MIN_LINE_CHARS, MIN_SUBJECT_CHARS = 8, 30
KINDS, LENGTHS = get_args(Kind), (8, 18, 40, 80)
SORTS = list(product(KINDS, LENGTHS))
"""What a `Place.sort` stands for: an entry's kind, and roughly how many terms the passage has."""

TYPED = key_of("typed")
"""The trace of every entry that is the person's."""

# With `-q`, git prints no commit, so the subject is taken from the command.
_QUIET_COMMIT = r'git commit [^\n"]{0,40}m "(?:\$\(cat <<.*\n)?([^\n"]+)'
_STOP_TERMS = frozenset(terms(" ".join(STOP_WORDS)))


def terms_of(text: str) -> list[str]:
    """In order, each in its first form, and then the parts of the camelCase words."""
    return list(filter(None, map(_first_form, terms(text) + camel_parts(text))))


@lru_cache(20_000)
def _first_form(term: str) -> str:
    return "" if term in _STOP_TERMS else forms_of(term)[0]


def line_keys(lines: Iterable[str]) -> set[int]:
    """A formatter may change a line's white space. A short line, such as `}`, tells nothing."""
    squeezed = ("".join(line.split()) for line in lines)
    return {key_of("line", line) for line in squeezed if len(line) >= MIN_LINE_CHARS}


def file_key(path: str) -> int:
    return key_of("file", PurePosixPath(path).name)


def commit_keys(commit: str, subject: str) -> set[int]:
    """Its subject outlives a rebase, but a short one such as "Fix typo" is anyone's."""
    by_subject = [key_of("subject", subject.strip())] if len(subject) >= MIN_SUBJECT_CHARS else []
    return {key_of("commit", commit[:7]), *by_subject}


def index_new_entries(
    index: Index, file: Path, session: Session | None, home: Path, only_grew: bool = False
) -> None:
    """Index what was appended to the file, or all of it if it was changed in another way."""
    stamp = str(file_stamp(file))
    number, size, checksum = _indexed_part(index, file, only_grew)
    with file.open("rb") as opened:
        opened.seek(size)
        added = opened.read()
    added = added[: added.rfind(b"\n") + 1]
    if not size:
        index.rows("DELETE FROM sessions WHERE id = ?", file.stem)
        index.rows("INSERT INTO sessions VALUES (NULL, ?, '', '', '', 0, 0, 0, 0, '')", file.stem)
        number = index.value("SELECT last_insert_rowid()")
    new = [(Place(number, offset), entry) for offset, entry in read_entries(file, size)]
    passages = list(_passage_rows(new))
    index.many("INSERT INTO passages (rowid, text) VALUES (?, ?)", passages)
    traces = ((key, place.row) for place, entry in new for key in _trace_keys(entry))
    index.many("INSERT OR IGNORE INTO traces VALUES (?, ?)", traces)
    told = Offered(home, session.record.text("session")).fixes() if session else {}
    fixes.learn(index, file, new, told)
    checks = (
        (place.row, check.key, entry.kind == "command", entry.time)
        for place, entry in new
        for check in checks_in(entry, session.folder if session else "")
    )
    index.many("INSERT OR IGNORE INTO checks VALUES (?, ?, ?, ?)", checks)
    index.rows(
        """UPDATE sessions SET namespace = ?, agent = ?, last_active = max(last_active, ?),
            entries = max(entries, ?), passages = passages + ?, size = ?, checksum = ?, stamp = ?
        WHERE number = ?""",
        session.namespace if session else "",
        session.agent if session else "",
        max((entry.time for _, entry in new), default=""),
        new[-1][1].n if new else 0,
        len(passages),
        size + len(added),
        zlib.crc32(added, checksum),
        stamp,
        number,
    )


def remove_session(index: Index, file: Path) -> None:
    """Call it while the file is still there: the search table must be told which terms to drop."""
    number, size, _ = _indexed_part(index, file, only_grew=False)
    indexed = [(Place(number, at), entry) for at, entry in read_entries(file) if at < size]
    sql = "INSERT INTO passages (passages, rowid, text) VALUES ('delete', ?, ?)"
    index.many(sql, _passage_rows(indexed))
    for table in ("errors", "traces", "checks"):
        index.rows(f"DELETE FROM {table} WHERE place BETWEEN ? AND ?", *rows_of(number))
    index.rows("DELETE FROM briefed WHERE session = ?", number)
    index.rows("DELETE FROM sessions WHERE id = ?", file.stem)
    index.set_note("has removed", True)


def erase_removed(index: Index) -> None:
    """The search table keeps the hashes of removed terms until its segments are merged."""
    if index.note("has removed"):
        with index.transaction():
            index.rows("INSERT INTO passages (passages) VALUES ('optimize')")
            index.set_note("has removed", False)


def _indexed_part(index: Index, file: Path, only_grew: bool) -> tuple[int, int, int]:
    """The session's number, how many of the file's bytes its rows stand for, and their checksum."""
    sql = "SELECT number, size, checksum FROM sessions WHERE id = ?"
    for number, size, checksum in index.rows(sql, file.stem):
        is_same = only_grew or (file.exists() and zlib.crc32(file.read_bytes()[:size]) == checksum)
        return (number, size, checksum) if is_same else (number, 0, 0)
    return 0, 0, 0


def _passage_rows(entries: Iterable[tuple[Place, Entry]]) -> Iterator[tuple[int, str]]:
    for place, entry in entries:
        for part, passage in enumerate(entry.passages()):
            if words := terms_of(passage):
                length = LENGTHS[bisect(LENGTHS, len(words) / 1.5, hi=len(LENGTHS) - 1)]
                sort = SORTS.index((entry.kind, length)) if entry.kind in KINDS else 0
                yield Place(*place[:2], part, sort).row, " ".join(map(hashed, words))


def _trace_keys(entry: Entry) -> set[int]:
    if entry.kind in BY_THE_PERSON:
        return {TYPED}
    if entry.kind == "edit":
        return {file_key(entry.subject), *line_keys(entry.text.splitlines())}
    commits = re.findall(NEW_COMMIT, entry.text) if "commit" in entry.subject else []
    if entry.kind == "command" and not commits:
        commits = [("", "", subject) for subject in re.findall(_QUIET_COMMIT, entry.subject)]
    return {key for _, commit, subject in commits for key in commit_keys(commit, subject)}
