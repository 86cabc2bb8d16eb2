"""How a briefing shows a record."""

from crystal_host import one_line
from crystal_records.model.record import Record
from crystal_records.record_lines import marked_title, marks, task_status


def memory_in_briefing(record: Record, preview_chars: int, with_type: bool) -> str:
    facts = f"{record.type}, " * with_type + f"importance: {record.importance}"
    line = f"- [{record.code}] ({facts}) {marked_title(record)}"
    return f"{line}\n  {one_line(record.content, preview_chars)}{_next_action(record)}"


def handoff_in_briefing(handoff: Record) -> str:
    to, summary = one_line(handoff.text("to"), 100), one_line(handoff.handoff_parts[0], 200)
    return f"- To {to} ({handoff.created.date()}, id: {handoff.id}): {summary}{marks(handoff)}"


def task_in_briefing(task: Record) -> str:
    line = f"- {task.code} | {task_status(task)} | priority: {task.priority} | {marked_title(task)}"
    return line + _next_action(task)


def _next_action(record: Record) -> str:
    action = one_line(record.text("next_action"), 200)
    return f"\n  Next: {action}" if action else ""
