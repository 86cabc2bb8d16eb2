"""How a briefing shows a record: whole and dated. Its layout cuts what is too long."""

import re

from crystal_host import one_line
from crystal_records import history
from crystal_records.model.record import Record
from crystal_records.record_lines import marked_title, marks, task_status

# More than a client would pass on, so the rest is not worth reading.
MAX_TEXT_CHARS = 32_000

_BARE_MOVE = re.compile(r"- \S+ [^:]*: \w+ → \w+")


def text(stored: str) -> str:
    """The line under an entry's first, or nothing if there is no text."""
    line = one_line(stored[:MAX_TEXT_CHARS]) + ("..." if stored[MAX_TEXT_CHARS:] else "")
    return f"\n  {line}" if line else ""


def memory_title(record: Record, with_type: bool) -> str:
    facts = f"{one_line(record.type, 50)}, " * with_type + f"importance: {record.importance}"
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
    entries = history.dated(history.split(record.content)[1])
    comments = [entry for entry in entries if not _BARE_MOVE.fullmatch(entry)]
    return text(f"Last comment: {comments[-1].removeprefix('- ')}") if comments else ""


def _next_action(record: Record) -> str:
    action = one_line(record.text("next_action"), 200)
    return f"\n  Next: {action}" if action else ""
