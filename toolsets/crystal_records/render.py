"""How replies and briefings show a record, and the fence around stored text."""

import functools
import re
import unicodedata
from collections.abc import Iterable

from crystal_agents.cleaning import CLOSING as CLOSING
from crystal_agents.cleaning import OPENING as OPENING
from crystal_host.util.text import one_line
from crystal_records.history import dated, split
from crystal_records.light import lazy_pattern
from crystal_records.markdown.frontmatter import show_time
from crystal_records.model import where
from crystal_records.model.record import NOTE_TYPE, Record

# Joiners and variation selectors stay, because emoji and some scripts need them.
_CONTROL = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)
_BLANK_LETTERS = "\u115f\u1160\u2800"
# Cyrillic, Greek and small capitals, for the characters of our own lines.
_LOOK_ALIKES = {
    "b": "\u0432\u03b2\u0299",
    "d": "\u0501\u1d05\u13a0",
    "e": "\u0435\u03b5\u1d07\u13ac",
    "g": "\u050d\u0261\u0262\u13c0",
    "i": "\u0456\u03b9\u0131\u026a\u04cf",
    "n": "\u03bd\u0274\u0578",
    "o": "\u043e\u03bf\u1d0f\u0585",
    "r": "\u0433\u0280\u13a1",
    "s": "\u0455\ua731\u13da",
    "t": "\u0442\u03c4\u1d1b\u13a2",
    "x": "\u0445\u03c7\u00d7",
    "=": "\u2550\u2261\u2e40\u30a0\ua78a\u1400",
    "-": "\u2010\u2012\u2013\u2014\u2015\u2212\u2500\u2501\u2043\u23af\u30fc",
    "#": "\u266f\u2317",
}
_PLAIN = {other.casefold(): plain for plain, others in _LOOK_ALIKES.items() for other in others}
# Each begins with its letter, and only then looks behind, which makes the search much quicker.
_FENCE_WORDS = "|".join(
    r"[\W_]*+".join([f"{edge[0]}(?<![a-z].)", *f"{edge[1:]}storedtext"])
    for edge in ("begin", "end")
)
_LIKE_A_HEADING = r"\s*+(?:- )?(?=[^\w\s]{0,3}(?:==|---|#+ )|crystal-host:)"

# More than a client would pass on, so the rest is not worth reading.
MAX_TEXT_CHARS = 32_000

_BARE_MOVE = lazy_pattern(r"- \S+ [^:]*: \w+ → \w+")


# Marking stored text as evidence, so that it cannot pass for ours


def fenced(text: str) -> str:
    """The fence has no angle brackets, because Gemini CLI turns those into entities."""
    return f"{OPENING}\n{text}\n{CLOSING}"


def inert_lines(entry: str) -> list[str]:
    """An entry's lines, none of which can pass for a heading, the fence or another entry."""
    first, *rest = entry.splitlines() or [""]
    indented = (line if line.startswith("  ") else f"  {line}" for line in rest)
    return [_inert(line) for line in (first, *indented)]


def with_fence_quoted(text: str) -> str:
    """The text with "(quoted)" in whatever reads as the words of the fence, however it is spelt."""
    found = list(re.finditer(_FENCE_WORDS, _as_read(text)))
    origins = _origins(text) if found else []
    parts, position = [], 0
    for words in found:
        edge = "BEGIN" if words[0].startswith("b") else "END"
        parts += [text[position : origins[words.start()]], f"{edge} (quoted) stored text"]
        position = origins[words.end() - 1] + 1
    return "".join([*parts, text[position:]])


def _inert(line: str) -> str:
    line = with_fence_quoted(re.sub(_CONTROL, "", line))
    if not (indent := re.match(_LIKE_A_HEADING, _as_read(line))):
        return line
    start = _origins(line)[indent.end()]
    return f"{line[:start]}(quoted) {line[start:]}"


def _as_read(text: str) -> str:
    """In lower case, without invisible characters, and with plain ones for their look-alikes."""
    if text.isascii() and (line := text.replace("\n", " ")).isprintable():
        return line.lower()
    return "".join(map(_reading, text))


def _origins(text: str) -> list[int]:
    """For each character of `_as_read(text)`, its place in the text."""
    return [place for place, character in enumerate(text) for _ in _reading(character)]


@functools.cache
def _reading(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(
        " " if part.isspace() else _PLAIN.get(part, part)
        for part in parts
        if part.isspace() or not _is_invisible(part)
    )


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character)[0] in "CM" or character in _BLANK_LETTERS


# Every form in which a reply shows a record in brief. All get their marks from `marks`.


def marks(record: Record, marks_rejected: bool = True) -> str:
    """Such as ` [rejected] [archived]`; nothing for a record that holds."""
    shown = [mark for mark in where.marks(record) if marks_rejected or mark != "rejected"]
    if record.stale:
        shown.append(f"stale: {_inside_mark(record.stale)}")
    if record.other_branch:
        shown.append(f"from unmerged branch {_inside_mark(record.other_branch)}")
    if record.unchecked:
        shown.append("unchecked")
    return "".join(f" [{mark}]" for mark in shown)


def marks_as_data(record: Record) -> dict[str, str | bool]:
    """What the check against the code found, for a JSON form. Empty for a record that holds."""
    found: dict[str, str | bool] = {
        "stale": record.stale,
        "other_branch": record.other_branch,
        "unchecked": record.unchecked,
    }
    return {name: value for name, value in found.items() if value}


def marks_by_id(records: Iterable[Record]) -> dict[str, dict[str, str | bool]]:
    """The same for a table, such as `{"stale": {ID: REASON}}`."""
    by_mark: dict[str, dict[str, str | bool]] = {}
    for record in records:
        for name, value in marks_as_data(record).items():
            by_mark.setdefault(name, {})[record.id] = value
    return by_mark


def stale_advice(records: Iterable[Record]) -> str:
    """What to do about stale records, to be said once in a reply. Empty if none is stale."""
    stale = {record.type for record in records if record.stale}
    if stale <= {NOTE_TYPE}:
        return "Check a stale note against the code, and correct its file." if stale else ""
    return (
        "Check a stale memory against the code, then call remember with its id and confirm=true "
        'if it still holds, new content to correct it, or status="archived" to retire it.'
    )


def title(record: Record) -> str:
    return one_line(record.title, 255)


def marked_title(record: Record) -> str:
    return title(record) + marks(record)


def task_status(task: Record) -> str:
    """The status as it was written, which may be free text."""
    return one_line(task.text("status"), 100) or task.status


def heading(record: Record, middle: str, marks_rejected: bool = True) -> str:
    """The line above a record's content, in the vault tools."""
    line = f"**{one_line(record.title, 300)}** - {one_line(middle, 200)}"
    return f"{line} - {show_time(record.created)}{marks(record, marks_rejected)}"


def in_listing(record: Record, marks_rejected: bool) -> str:
    is_handoff = record.kind == "handoff"
    label = f"{'handoff' if is_handoff else 'context'}/{record.kind}"
    if is_handoff and record.text("to"):
        label += f" -> {one_line(record.text('to'), 100)}"
    label += (" [PENDING]" if record.pending else "") + marks(record, marks_rejected)
    return (
        f"[{label}] ({one_line(record.namespace, 200)}) {one_line(record.title, 300)} - "
        f"{one_line(record.agent, 200)} - {show_time(record.created)} - id: {record.id}"
    )


def in_project_brief(record: Record, title_chars: int = 200) -> str:
    """The start of the line; the content follows it."""
    named = one_line(record.title, title_chars) + marks(record)
    return f"- [{record.kind}] {named} ({one_line(record.agent, 100)}): "


def in_recall(record: Record) -> str:
    facts = f"{record.type}, {record.created.date()}, id: {record.id}"
    return f"{record.code} [{record.importance}] {marked_title(record)} ({facts})"


def task_in_list(task: Record) -> str:
    phase = f" [{one_line(task.text('phase'), 100)}]" if task.text("phase") else ""
    return f"- {task.code} [P{task.priority}]{phase} {marked_title(task)} (id: {task.id})"


def task_in_search(task: Record, relevance: float) -> str:
    facts = f"{task_status(task)}, id: {task.id}"
    return f"{task.code} [{relevance:.2f}] {marked_title(task)} ({facts})"


def as_source(record: Record) -> str:
    return f"- {marked_title(record)} (id: {record.id})"


def _inside_mark(text: str) -> str:
    return one_line(text, 200).replace("[", "(").replace("]", ")")


# How a briefing shows a record: whole and dated. Its layout cuts what is too long.


def text(stored: str) -> str:
    """The line under an entry's first, or nothing if there is no text."""
    line = one_line(stored[:MAX_TEXT_CHARS]) + ("..." if stored[MAX_TEXT_CHARS:] else "")
    return f"\n  {line}" if line else ""


def memory_title(record: Record, with_type: bool) -> str:
    facts = f"importance: {record.importance}"
    if with_type:
        facts = f"{one_line(record.type, 50)}, {facts}"
    return f"- [{_code(record)}] ({facts}) {marked_title(record)} [{record.updated.date()}]"


def memory(record: Record, with_type: bool) -> str:
    return memory_title(record, with_type) + text(record.content) + _next_action(record)


def handoff(record: Record) -> str:
    to, summary = one_line(record.text("to"), 100), one_line(record.handoff_parts[0], 200)
    return f"- To {to} ({record.created.date()}, id: {record.id}): {summary}{marks(record)}"


def task(record: Record) -> str:
    return _task_title(record) + _next_action(record)


def active_task(record: Record, awaited: Record | None) -> str:
    """`awaited` is the open task that this one depends on."""
    line = _task_title(record)
    if awaited:
        line += " [waiting]" if awaited.private else f" [waiting for {_code(awaited)}]"
    return f"{line} [{record.updated.date()}]{_next_action(record)}{_last_comment(record)}"


def _code(record: Record) -> str:
    return one_line(record.code, 100)


def _task_title(record: Record) -> str:
    facts = f"{task_status(record)} | priority: {record.priority}"
    return f"- {_code(record)} | {facts} | {marked_title(record)}"


def _last_comment(record: Record) -> str:
    entries = dated(split(record.content)[1])
    comments = [entry for entry in entries if not _BARE_MOVE.fullmatch(entry)]
    return text(f"Last comment: {comments[-1].removeprefix('- ')}") if comments else ""


def _next_action(record: Record) -> str:
    action = one_line(record.text("next_action"), 200)
    return f"\n  Next: {action}" if action else ""
