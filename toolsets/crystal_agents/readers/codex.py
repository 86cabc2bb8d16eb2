"""Reads Codex's transcripts, which it calls rollouts.

A newer ("paginated") rollout has an item for each thing that finished, which looks the same whether
or not tools are called from JavaScript. An older one has a notice for some of them. The rest is
taken from the model's raw calls and their outputs.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from crystal_agents import events
from crystal_agents.events import Event, Unreadable
from crystal_agents.json_lines import LineReader, opening_record, parsed
from crystal_agents.readers import (
    PATCHED_FILE,
    command_events,
    diff_edit,
    is_saving_tool,
    lines_added,
    patch_edits,
    todo_list,
)
from crystal_agents.reading import Record, prose, short_key, table, tables, text, time_of
from crystal_agents.settings import dig

_SHELLS = ("exec_command", "shell_command", "shell")
_CALLS = ("function_call", "custom_tool_call")
_COPYING_TIME = timedelta(seconds=0.5)
_PLAN_PROMPT = "A previous agent produced the plan below"
_NOT_TYPED = (
    r"<(environment_context|user_instructions|user_shell_command|user_action|turn_aborted|skill"
    r"|subagent_notification|goal_context|codex_internal_context|hook_prompt|heartbeat)[ >]"
    r"|# AGENTS\.md instructions"
)
_BEFORE_REQUEST = ("# Context from my IDE setup", "# Files mentioned by the user")
_REQUEST_HEADING = r"(?m)^## My request(?: for \w+)?:"
_EXIT_CODE = r"(?m)^(?:Process exited with code|Exit code:) (-?\d{1,10})$"
_QUOTA_ERRORS = ("usage_limit_exceeded", "rate_limit_exceeded")
_SCRIPT_FIELD = r"""(?s)\b(cmd|step|status)["']?\s*:\s*(["'`])((?>(?:\\.|(?!\2)[^\\])*))\2"""
_SHELL_OPTION = r"(?i)-[a-z]*c|-command|/c"
_STILL_RUNNING = r"running with (session|cell) ID|\"session_id\"|aborted by user"


def header(path: Path) -> tuple[str, str, str]:
    # If the first line is damaged, a turn's context has the folder and the file's name has the id.
    record = opening_record(path, '"session_meta"') or opening_record(path, '"turn_context"')
    meta = table(record, "payload")
    name = path.name.partition(".jsonl")[0]
    session = text(meta, "id") or name[-36:]
    # After a revert, a thread goes on in a new file under the same id. As a session of its own,
    # it cannot replace what was kept of the first file.
    base = table(meta, "history_base")
    if base and (base.get("thread_id") == session or f"{session}_" in name):
        session = f"{session}_{short_key(name)}"
    spawn = dig(meta, ("source", "subagent", "thread_spawn"), dict)
    parent = meta.get("parent_thread_id") or spawn.get("parent_thread_id") or ""
    if not parent and "subagent" in dig(meta, ["source"], dict):
        parent = "unknown"  # Such as the client's own reviewer.
    return text(meta, "cwd"), session, str(parent)


class Reader(LineReader):
    @cached_property
    def _has_items(self) -> bool:
        meta = table(opening_record(self.source.path, '"session_meta"'), "payload")
        return meta.get("history_mode") == "paginated"

    def subagent_files(self) -> dict[str, Path]:
        """Each is a later rollout, which names its parent."""
        files: dict[str, Path] = {}
        if not self.has_subagents:
            return files
        own, thread = self.source.path, self.source.session.partition("_")[0]
        is_archived = own.parent.name == "archived_sessions"
        top = own.parent if is_archived or len(own.parents) < 4 else own.parents[3]
        for path in sorted(top.glob("rollout-*" if is_archived else "*/*/*/rollout-*")):
            with suppress(OSError, Unreadable):
                if path.name > own.name and (found := header(path))[2] == thread:
                    files.setdefault(found[1], path)
        return files

    def events_in(self, record: Record) -> Iterator[Event]:
        kind, payload = text(record, "type"), table(record, "payload")
        self.time = time_of(text(record, "timestamp"))
        if self._is_copied(kind, payload):
            return
        git = table(payload, "git") if kind == "session_meta" else {}
        folder = text(payload, "cwd") if kind in ("session_meta", "turn_context") else ""
        branch, commit = text(git, "branch"), text(git, "commit_hash")
        yield events.Activity(folder=folder, branch=branch, commit=commit)
        if kind == "event_msg":
            yield from self._notice(payload)
        elif kind == "response_item":
            yield from self._raw_item(payload)
        elif kind == "compacted":
            yield events.Compaction()
        # Each release adds kinds of bookkeeping, in the same envelope.
        elif "payload" not in record:
            raise Unreadable(f"an unknown record '{kind}'")

    def _is_copied(self, kind: str, payload: Record) -> bool:
        """A subagent may begin with a copy of its parent's rollout, written all at once."""
        if kind == "session_meta" and payload.get("id") == self.parent:
            self.repeating_since = self.time
        since = self.repeating_since
        return bool(since and self.time and self.time - since < _COPYING_TIME)

    def _notice(self, notice: Record) -> Iterator[Event]:
        kind = text(notice, "type")
        if kind == "item_completed":
            item = table(notice, "item")
            yield from self._finished_item(text(item, "type"), item)
        elif kind == "turn_aborted":
            yield events.TurnState(ending="interrupted")
        elif kind == "thread_rolled_back" and isinstance(turns := notice.get("num_turns"), int):
            yield events.Rewind(requests=max(0, turns))
        elif error := notice if kind == "error" else dig(notice, ["error"], dict):
            if kind in ("error", "task_complete"):
                is_quota = error.get("codex_error_info") in _QUOTA_ERRORS
                yield events.TurnState(ending="quota" if is_quota else "error")
        elif kind == "task_complete":
            # In older versions, a turn that failed ends like any other, but with no message.
            if self._has_items or notice.get("last_agent_message", "") is not None:
                yield events.TurnState(ending="answered")
        else:
            yield from self._finished_item(kind, notice)

    def _finished_item(self, kind: str, item: Record) -> Iterator[Event]:
        """An item, or the notice that stands for it in an older rollout."""
        if kind in ("UserMessage", "user_message"):
            yield from self._prompt(prose(item, "content") or text(item, "message"))
        elif kind in ("AgentMessage", "agent_message"):
            words = prose(item, "content") or text(item, "message")
            yield events.Message(role="agent", text=words)
            if item.get("phase") == "final_answer":
                yield events.TurnState(ending="answered")
        elif kind == "Plan":
            yield events.Proposal(text=text(item, "text"))
            yield events.TurnState(ending="answered")
        elif kind in ("CommandExecution", "exec_command_end"):
            yield from self._finished_command(item)
        elif kind in ("FileChange", "patch_apply_end"):
            if (item.get("status") == "completed" or item.get("success")) and self._is_first(item):
                changes = table(item, "changes")
                yield from (_edit(file, table(changes, file)) for file in changes)
        elif kind in ("McpToolCall", "mcp_tool_call_end"):
            call, result = table(item, "invocation") or item, table(item, "result")
            is_done = item.get("status") == "completed" or "Ok" in result
            has_failed = (table(result, "Ok") or result).get("isError")
            tool = f"{text(call, 'server')}.{text(call, 'tool')}"
            if is_saving_tool(tool) and is_done and not has_failed:
                yield events.Save()

    def _is_first(self, item: Record) -> bool:
        """An older rollout may give a result both as a notice and as the call's output."""
        call_id = text(item, "call_id") or text(item, "id")
        return self._has_items or not call_id or self.is_new(call_id)

    def _prompt(self, words: str) -> Iterator[Event]:
        words, plan = words.strip(), ""
        if words.startswith(_PLAN_PROMPT):
            plan = words.partition("\n")[2].strip()
        elif words == "Implement the plan.":
            items = (dig(r, ("payload", "item"), dict) for r in self.earlier_records('"Plan"'))
            plan = next((text(item, "text") for item in items if item.get("type") == "Plan"), "")
        if plan:
            yield events.Proposal(text=plan, is_approved=True)
            yield events.TurnState(ending="mid-turn")
        elif words.startswith("# ") and len(parts := re.split(_REQUEST_HEADING, words)) > 1:
            yield self.request(parts[-1].strip())
        elif not (words.startswith(_BEFORE_REQUEST) or re.match(_NOT_TYPED, words)):
            yield self.request(words)

    def _finished_command(self, item: Record) -> Iterator[Event]:
        command, exit_code = _command_line(item.get("command")), item.get("exit_code")
        if not isinstance(exit_code, int | None):
            raise Unreadable("an unexpected kind of value in 'exit_code'")
        # Without an exit code of its own, it was refused or stopped.
        has_ended = exit_code is not None and exit_code >= 0
        if has_ended and item.get("source") != "user_shell" and self._is_first(item):
            folder = text(item, "cwd")
            if folder.startswith("file://"):
                folder = re.sub(r"^file://(/(?=\w:))?", "", unquote(folder))
            yield from self._ran(command, text(item, "aggregated_output"), exit_code != 0, folder)

    def _ran(self, command: str, output: str, failed: bool, folder: str) -> Iterator[Event]:
        folder = os.path.join(self.source.folder, folder)
        yield from command_events(None, command, output, failed, folder)
        yield events.CallEnded(command=command)

    def _raw_item(self, item: Record) -> Iterator[Event]:
        kind, tool, call_id = text(item, "type"), text(item, "name"), text(item, "call_id")
        if kind in _CALLS and "spawn_agent" in tool + text(item, "input"):
            self.has_subagents = True
        if kind == "function_call" and tool in _SHELLS:
            yield events.CallStarted(call_id=call_id, kind="command", subject=_command_of(item))
        elif kind == "function_call" and tool == "update_plan":
            yield todo_list(tables(_arguments(item), "plan"), "step")
        elif kind == "custom_tool_call" and tool == "exec":
            yield from _script(call_id, text(item, "input"))
        elif kind.endswith("_call_output"):
            output = prose(item, "output")
            yield from self._result(call_id, output)
            if not re.search(_STILL_RUNNING, output):
                yield events.CallEnded(call_id=call_id)
        elif item.get("role") == "user":
            notice = prose(item, "content").partition("<subagent_notification>")[2]
            if notice := notice.partition("</subagent_notification>")[0]:
                yield from self._report(parsed(notice).get("status"))

    def _report(self, status: object) -> Iterator[Event]:
        report = status.get("completed") if isinstance(status, dict) else None
        # It comes both as a notification and as the result of waiting.
        if isinstance(report, str) and self.is_new(report):
            yield events.Report(text=report)

    def _result(self, call_id: str, output: str) -> Iterator[Event]:
        preamble, _, printed = output.partition("\nOutput:\n")
        exit_code = re.search(_EXIT_CODE, preamble)
        is_refused = not exit_code and "rejected by user" in output[:2000]
        if not (is_refused or output.startswith("{") or (exit_code and not self._has_items)):
            return
        call = self._call(call_id)
        tool = text(call, "name")
        if is_refused and tool in (*_SHELLS, "apply_patch", "exec"):
            files = re.findall(PATCHED_FILE, text(call, "input"))
            yield events.Refusal(subject=_command_of(call) or ", ".join(files) or tool)
        elif exit_code:
            yield from self._outcome(call, printed, failed=exit_code[1] != "0")
        elif tool in ("shell", "apply_patch") and not self._has_items:
            result = parsed(output)
            failed = table(result, "metadata").get("exit_code") != 0
            yield from self._outcome(call, text(result, "output"), failed=failed)
        elif tool == "request_user_input":
            yield from _answers(tables(_arguments(call), "questions"), parsed(output))
        elif tool in ("wait", "wait_agent"):
            for status in dig(parsed(output), ["status"], dict).values():
                yield from self._report(status)

    def _outcome(self, call: Record, output: str, *, failed: bool) -> Iterator[Event]:
        if call.get("name") == "write_stdin":
            # It waited for a command that an earlier call left running.
            running = f"running with session ID {_arguments(call).get('session_id')}\\n"
            outputs = (table(record, "payload") for record in self.earlier_records(running))
            calls = (self._call(text(earlier, "call_id")) for earlier in outputs)
            call = next((other for other in calls if other.get("name") in _SHELLS), {})
        if call.get("name") in _SHELLS and self._is_first(call):
            folder = text(_arguments(call), "workdir")
            yield from self._ran(_command_of(call), output, failed, folder)
        elif call.get("name") == "apply_patch" and not failed and self._is_first(call):
            yield from patch_edits(text(call, "input") or text(_arguments(call), "input"))

    def _call(self, call_id: str) -> Record:
        """It is looked up again, so that no cursor has to hold a command."""
        items = (table(record, "payload") for record in self.earlier_records(call_id))
        calls = (item for item in items if item.get("type") in _CALLS)
        return next((call for call in calls if call.get("call_id") == call_id), {})


def _arguments(call: Record) -> Record:
    return parsed(text(call, "arguments"))


def _command_of(call: Record) -> str:
    if call.get("name") not in _SHELLS:
        return "".join(_literals(text(call, "input"), "cmd")[-1:])
    arguments = _arguments(call)
    return _command_line(arguments.get("cmd", arguments.get("command", "")))


def _command_line(words: object) -> str:
    """Without the shell that runs it."""
    if isinstance(words, str):
        return words
    if not isinstance(words, list) or not words:
        raise Unreadable("an unexpected kind of value in 'command'")
    *shell, command = map(str, words)
    if shell and not re.fullmatch(_SHELL_OPTION, shell[-1]):
        return shlex.join([*shell, command])
    return command


def _answers(questions: list[Record], result: Record) -> Iterator[Event]:
    for question in questions:
        if given := dig(result, ("answers", text(question, "id"), "answers"), list):
            words = "\n".join(str(answer).removeprefix("user_note: ") for answer in given)
            yield events.Answer(question=text(question, "question"), words=words)


def _edit(file: str, change: Record) -> Event:
    if change.get("type") == "add":
        return events.Edit(path=file, added_lines=lines_added(None, change.get("content")))
    return diff_edit(file, text(change, "unified_diff"), text(change, "move_path"))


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
