"""Keeping out what a person has edited out of a session's record.

A session's text is kept in its record only, so that what a person edits out of it is gone. A
bookmark holds a hash in place of each line. When the session goes on, the lines are looked up in
the record. One that is no longer there stays a hash, and is never written again. Nor is
a word that could be a secret, in whatever line it comes back.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from crystal_host import one_line, short_hash
from crystal_records.sessions import body
from crystal_records.sessions.session import Session

REMOVED = "[removed]"
FEW_WORDS = 3

Dumped = dict[str, Any]
"""A `Progress` as JSON values."""

_TEXT_KEYS = {
    *("request", "conclusion", "remarks", "report", "command", "output", "repairs"),
    *("changed_files", "unfinished_command", "last_passed"),
}
_WORD = re.compile(r"(?<!\[)\b\w{4,}")
_LINE_START = re.compile(rf"^(> |    |- \[.\] |{body.REPAIR})")
# A word of six or more characters that has a digit in it.
_POSSIBLE_SECRET = re.compile(r"(?<![^\W_])(?=[^\W\d_]*+\d)[^\W_]{6,}+")


def without_text(progress: Dumped) -> Dumped:
    words = _word_hashes(line for line in _lines(progress) if body.EDITED_OUT not in line)
    return _with_lines_changed(progress, _line_hash) | {"written_words": sorted(words)}


def with_text(progress: Dumped, session: Session) -> Dumped:
    lines = [_LINE_START.sub("", line) for line in session.record.content.splitlines()]
    lines += [line.removesuffix(body.IN_PROGRESS) for line in lines]
    lines += [*session.changed_files, *session.record.text("unfinished_command").splitlines()]
    by_hash = {_line_hash(line): line.rstrip() for line in lines}
    restored = _with_lines_changed(progress, lambda line: by_hash.get(line, line))
    if session.is_edited:
        removed = set(progress["written_words"]) - _word_hashes(_lines(restored))
        restored["removed_words"] = sorted(removed.union(progress["removed_words"]))
    return restored


def without_repeats(progress: Dumped, before: Dumped) -> Dumped:
    """Leave out each line and word that was edited out before, as when a command fails again."""
    erase = _line_eraser(before, _line_hash)
    return _with_lines_changed(progress, erase) if erase else progress


def eraser(progress: Dumped, session: Session, texts: Iterable[str]) -> Callable[[str], str]:
    """What takes the same out of the session's other texts, which may hold the original lines.

    Of a line that lost only a few words, those words go wherever they stand, and the rest stays.
    """
    known: Dumped = {"written_words": [], "removed_words": []} | progress
    kept_words, removed = set(_WORD.findall(session.record.content)), set()

    def without_lost_words(line: str) -> str:
        lost = set(_WORD.findall(line)) - kept_words
        if len(lost) > FEW_WORDS:
            return REMOVED
        removed.update(lost)
        return line

    erase_line = _line_eraser(with_text(known, session), without_lost_words) or str

    def erase(text: str) -> str:
        text = "\n".join(map(erase_line, text.split("\n")))
        return _WORD.sub(lambda word: REMOVED if word[0] in removed else word[0], text)

    # A first pass learns the words.
    for text in texts:
        erase(text)
    return erase


def _line_eraser(before: Dumped, stand_in: Callable[[str], str]) -> Callable[[str], str] | None:
    edited_out = {line for line in _lines(before) if line.startswith(body.EDITED_OUT)}
    removed = set(before["removed_words"])

    def unless_removed(word: re.Match[str]) -> str:
        return REMOVED if short_hash(word[0], 8) in removed else word[0]

    def unless_edited_out(line: str) -> str:
        if _line_hash(line) in edited_out:
            return stand_in(line)
        return _POSSIBLE_SECRET.sub(unless_removed, line)

    return unless_edited_out if edited_out or removed else None


def _lines(progress: Dumped) -> list[str]:
    lines = []

    def note(line: str) -> str:
        lines.append(line)
        return line

    _with_lines_changed(progress, note)
    return lines


def _word_hashes(lines: Iterable[str]) -> set[str]:
    return {short_hash(word, 8) for word in set(_POSSIBLE_SECRET.findall("\n".join(lines)))}


def _line_hash(line: str) -> str:
    if not line.strip() or line.startswith(body.EDITED_OUT):
        return line
    return body.EDITED_OUT + short_hash(line.rstrip(), 12)


def _with_lines_changed(progress: Dumped, change: Callable[[str], str]) -> Dumped:
    unfinished = progress.get("thread", {}).get("unfinished_command")

    def changed(value: Any, key: str) -> Any:
        if key == "second_reading":
            return value  # Its text is not in the record yet.
        if key == "proposal" and value:
            return value | {"text": changed(value["text"], "request")}
        if isinstance(value, dict):
            return {name: changed(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [changed(item, key) for item in value]
        if not isinstance(value, str):
            return value
        if key == "text":
            # A plan's step is written on one line.
            return change(one_line(value))
        # Of the calls that have no result yet, the record holds only the unfinished command.
        if key in _TEXT_KEYS or (key == "subject" and value == unfinished):
            return "\n".join(map(change, value.strip().splitlines()))
        return value

    return dict(changed(progress, ""))
