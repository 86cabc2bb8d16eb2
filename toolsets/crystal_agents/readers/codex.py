"""Reads Codex's transcripts, which it calls rollouts.

Finished items look the same whether or not tools are called from JavaScript. A plan, and a command
that never finished, have no item and are taken from the model's raw call.
"""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from crystal_agents import events
from crystal_agents.events import Event
from crystal_agents.json_lines import (
    LineReader,
    Record,
    Unreadable,
    is_saving_tool,
    lines_added,
    opening_record,
    parsed,
    prose,
    table,
    tables,
    text,
    time_of,
)

_BOOKKEEPING = ("turn_context", "world_state", "token_usage_record")
_QUOTA_ERRORS = ("usage_limit_exceeded", "rate_limit_exceeded")
_SCRIPT_FIELD = r"""(?s)\b(cmd|step|status)["']?\s*:\s*(["'`])((?>(?:\\.|(?!\2)[^\\])*))\2"""
_SHELL_OPTION = r"(?i)-[a-z]*c|-command|/c"
_STILL_RUNNING = r"running with (session|cell) ID|\"session_id\"|aborted by user"


def header(path: Path) -> tuple[str, str, str]:
    session = table(opening_record(path, '"session_meta"'), "payload")
    return text(session, "cwd"), text(session, "id"), str(session.get("parent_thread_id") or "")


class Reader(LineReader):
    def events_in(self, record: Record) -> Iterator[Event]:
        kind, payload = text(record, "type"), table(record, "payload")
        self.time = time_of(text(record, "timestamp"))
        yield events.Activity()
        if kind == "session_meta":
            git = table(payload, "git")
            branch, commit = text(git, "branch"), text(git, "commit_hash")
            yield events.Activity(folder=text(payload, "cwd"), branch=branch, commit=commit)
        elif kind == "event_msg":
            yield from _notice(payload)
        elif kind == "response_item":
            yield from _raw_call(payload)
        elif kind == "compacted":
            yield events.Compaction()
        elif kind not in _BOOKKEEPING:
            raise Unreadable(f"an unknown record '{kind}'")


def _notice(notice: Record) -> Iterator[Event]:
    kind = text(notice, "type")
    if kind == "item_completed":
        yield from _finished_item(table(notice, "item"))
    elif kind == "turn_aborted":
        yield events.TurnState(ending="interrupted")
    elif kind == "task_complete":
        if error := table(notice, "error"):
            is_quota = error.get("codex_error_info") in _QUOTA_ERRORS
            yield events.TurnState(ending="quota" if is_quota else "error")
        else:
            yield events.TurnState(ending="answered")


def _finished_item(item: Record) -> Iterator[Event]:
    kind, status = text(item, "type"), text(item, "status")
    if kind == "UserMessage":
        yield events.Message(role="user", text=prose(item, "content"))
    elif kind == "AgentMessage":
        yield events.Message(role="agent", text=prose(item, "content"))
    elif kind == "CommandExecution":
        yield from _command(item)
    elif kind == "FileChange" and status == "completed":
        changes = table(item, "changes")
        for file in changes:
            yield _edit(file, table(changes, file))
    elif kind == "McpToolCall" and status == "completed":
        tool = f"{text(item, 'server')}.{text(item, 'tool')}"
        if is_saving_tool(tool) and not table(item, "result").get("isError"):
            yield events.Save()


def _command(item: Record) -> Iterator[Event]:
    words, exit_code = item.get("command"), item.get("exit_code")
    if not isinstance(words, list) or not words:
        raise Unreadable("an unexpected kind of value in 'command'")
    *shell, command = map(str, words)
    if shell and not re.fullmatch(_SHELL_OPTION, shell[-1]):
        command = shlex.join([*shell, command])
    if not isinstance(exit_code, int | None):
        raise Unreadable("an unexpected kind of value in 'exit_code'")
    # Without an exit code of its own, it was refused or stopped.
    if exit_code is not None and exit_code >= 0:
        output = text(item, "aggregated_output")
        yield events.Command(text=command, output=output, failed=exit_code != 0)
        yield events.CallEnded(command=command)


def _edit(file: str, change: Record) -> Event:
    if change.get("type") == "add":
        added = lines_added(None, change.get("content"))
    else:
        diff = str(change.get("unified_diff")).splitlines()
        added = [line[1:] for line in diff if line.startswith("+")]
    return events.Edit(path=file, added_lines=added, moved_to=text(change, "move_path"))


def _raw_call(item: Record) -> Iterator[Event]:
    kind, tool, call_id = text(item, "type"), text(item, "name"), text(item, "call_id")
    if kind == "function_call" and tool == "exec_command":
        command = text(parsed(text(item, "arguments")), "cmd")
        yield events.CallStarted(call_id=call_id, kind="command", subject=command)
    elif kind == "function_call" and tool == "update_plan":
        steps = tables(parsed(text(item, "arguments")), "plan")
        yield events.Plan(steps=[(text(step, "step"), text(step, "status")) for step in steps])
    elif kind == "custom_tool_call" and tool == "exec":
        yield from _script(call_id, text(item, "input"))
    elif kind.endswith("_call_output") and not re.search(_STILL_RUNNING, prose(item, "output")):
        yield events.CallEnded(call_id=call_id)


def _script(call_id: str, script: str) -> Iterator[Event]:
    """Finds what the script spells out. It is not run, so a computed value is missed."""
    if commands := _literals(script.partition("tools.exec_command(")[2], "cmd"):
        yield events.CallStarted(call_id=call_id, kind="command", subject=commands[-1])
    if "tools.update_plan(" in script and (steps := _literals(script, "step")):
        yield events.Plan(steps=list(zip(steps, _literals(script, "status"), strict=False)))


def _literals(script: str, field: str) -> list[str]:
    found = re.findall(_SCRIPT_FIELD, script)
    return [_unescaped(body) for name, _, body in found if name == field]


def _unescaped(body: str) -> str:
    try:
        return str(json.loads(f'"{body}"', strict=False))
    except ValueError:
        return re.sub(
            r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), body
        )
