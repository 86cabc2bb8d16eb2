"""Keeping out what a person has edited out of a session's record.

A session's text is kept in its record only, so that what a person edits out of it is gone. A
bookmark holds a hash in place of each line. When the session goes on, the lines are looked up in
the record. One that is no longer there stays a hash, and is never written again. Nor are
the words that the person seems to have meant, in whatever line they come back.
"""

import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from crystal_host import one_line, short_hash
from crystal_records.sessions import body
from crystal_records.sessions.session import Session

REMOVED = "[removed]"
FEW_WORDS, SHORTEST_WORD, SHORTEST_PLAIN_WORD = 3, 4, 7

Dumped = dict[str, Any]
"""A `Progress` as JSON values."""

_TEXT_KEYS = {
    *("request", "conclusion", "remarks", "report", "command", "output", "repairs"),
    *("changed_files", "unfinished_command", "last_passed"),
}
_LINE_START = re.compile(rf"^(> |    |- \[.\] |{body.REPAIR})")
# A word is both a whole such as `10.0.0.7` or `k9#mP$x`, and each run of letters or digits in it.
_WHOLE = re.compile(r"""[^\s"'`=,;:/@()<>\[\]{}]++""")
_RUN = re.compile(r"[^\W_]++")
_AT_THE_ENDS = ".?-*"
# Letters and digits in turn, or mixed with symbols. A commit's hash is neither.
_GENERATED = re.compile(
    r"(?=.{8,200}$)(?![\da-f]+$)(?:[^\W_]*?\d[A-Za-z]+\d[^\W_]*$|(?=.*\d)(?=.*[A-Z]).*[#$&%^])"
)
_NAMES_A_SECRET = re.compile(r"(?i)pass(?:word|phrase)|secret|credential|(?:login|key|token) is")
# Each hash starts with one of these.
_SECRET, _UNCOMMON = "s", "u"


def without_text(progress: Dumped) -> Dumped:
    written = set()
    for line in (line for line in _lines(progress) if body.EDITED_OUT not in line):
        names_a_secret = _NAMES_A_SECRET.search(line)
        for word in filter(_is_uncommon, _words(line)):
            is_odd = not word.isalpha() or (word.istitle() and not line.startswith(word))
            is_secret = (names_a_secret and is_odd) or _GENERATED.match(word)
            written.add((_SECRET if is_secret else _UNCOMMON) + _word_hash(word))
    return _with_lines_changed(progress, _line_hash) | {"written_words": sorted(written)}


def with_text(progress: Dumped, session: Session) -> Dumped:
    lines = [_LINE_START.sub("", line) for line in session.record.content.splitlines()]
    lines += [line.removesuffix(body.IN_PROGRESS) for line in lines]
    lines += [*session.changed_files, *session.record.text("unfinished_command").splitlines()]
    by_hash = {_line_hash(line): line.rstrip() for line in lines}
    restored = _with_lines_changed(progress, lambda line: by_hash.get(line, line))
    if session.is_edited:
        removed = _meant(restored, session, "\n".join(lines))
        restored["removed_words"] = sorted(removed.union(progress["removed_words"]))
    return restored


def _meant(restored: Dumped, session: Session, record: str) -> set[str]:
    """The hashes of the words that the record has lost on purpose.

    A deleted passage loses many that the rest of the conversation needs, so only its secrets go.
    """
    kept = set(map(_word_hash, _words(record)))
    lost = [word for word in restored["written_words"] if word[1:] not in kept]
    is_deletion = len(_edited_out_lines(restored)) > len(_rewritten_lines(restored, session))
    is_aimed = not is_deletion and len(lost) <= FEW_WORDS
    return {word[1:] for word in lost if is_aimed or word[0] == _SECRET}


def without_repeats(progress: Dumped, before: Dumped) -> Dumped:
    """Leave out each line and word that was edited out before, as when a command fails again."""
    gone, removed = _edited_out_lines(before), set(before["removed_words"])

    def erase(line: str) -> str:
        hashed = _line_hash(line)
        return hashed if hashed in gone or line == hashed else _without_words(line, removed)

    return _with_lines_changed(progress, erase) if gone or removed else progress


def eraser(progress: Dumped, session: Session, texts: Iterable[str]) -> Callable[[str], str]:
    """What takes the same out of the session's other texts, which may hold the original lines.

    Of a line that lost only a few words, those words go wherever they stand, and the rest stays.
    """
    from difflib import get_close_matches  # Few sessions are edited.

    known = with_text({"written_words": [], "removed_words": []} | progress, session)
    gone, removed = _edited_out_lines(known), set(known["removed_words"])
    kept, stand_ins = _words(session.record.content), {}
    rewritten = _rewritten_lines(known, session)
    for line in {line for text in texts for line in text.split("\n") if _line_hash(line) in gone}:
        [stand_ins[line]] = get_close_matches(line, rewritten, 1, 0.5) or [REMOVED]
        lost = set(_RUN.findall(line)) - kept
        if stand_ins[line] != REMOVED and len(lost) <= FEW_WORDS:
            shortest = SHORTEST_WORD if _NAMES_A_SECRET.search(line) else SHORTEST_PLAIN_WORD
            meant = {word for word in lost if _is_uncommon(word) or len(word) >= shortest}
            removed.update(map(_word_hash, meant))
            if meant == lost:
                del stand_ins[line]

    def erase(line: str) -> str:
        return _without_words(stand_ins.get(line, line), removed)

    return lambda text: "\n".join(map(erase, text.split("\n")))


def _rewritten_lines(restored: Dumped, session: Session) -> list[str]:
    """The lines of the record that look captured, and were not."""
    captured = {line.rstrip() for line in _lines(restored)}
    found = filter(_LINE_START.match, session.record.content.splitlines())
    lines = (_LINE_START.sub("", line).removesuffix(body.IN_PROGRESS) for line in found)
    return [line for line in lines if line.strip() and line.rstrip() not in captured]


def _edited_out_lines(progress: Dumped) -> set[str]:
    return {line for line in _lines(progress) if line.startswith(body.EDITED_OUT)}


def _without_words(line: str, removed: set[str]) -> str:
    def unless_removed(found: re.Match[str]) -> str:
        word = found[0].strip(_AT_THE_ENDS)
        is_removed = word and _word_hash(word) in removed
        return found[0].replace(word, REMOVED) if is_removed else found[0]

    def erased(part: str) -> str:
        return _RUN.sub(unless_removed, _WHOLE.sub(unless_removed, part))

    return REMOVED.join(map(erased, line.split(REMOVED))) if removed else line


def _lines(progress: Dumped) -> list[str]:
    lines = []

    def note(line: str) -> str:
        lines.append(line)
        return line

    _with_lines_changed(progress, note)
    return lines


def _words(text: str) -> set[str]:
    wholes = {whole.strip(_AT_THE_ENDS) for whole in set(_WHOLE.findall(text))}
    return wholes.union(_RUN.findall(" ".join(wholes)))


def _is_uncommon(word: str) -> bool:
    """A short word of letters is needed all over a conversation, and is seldom a secret."""
    is_plain = word.isascii() and word.isalpha()
    return len(word) >= (SHORTEST_PLAIN_WORD if is_plain else SHORTEST_WORD)


def _word_hash(word: str) -> str:
    return f"{zlib.crc32(word.casefold().encode(errors='replace')):08x}"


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
