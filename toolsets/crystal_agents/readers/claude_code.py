"""Reads Claude Code's transcripts.

A transcript has one line for each block of a message, among much bookkeeping. A subagent has a file
of its own. Some versions also copy its calls into the session's `progress` records.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePath

from crystal_agents import events
from crystal_agents.cleaning import without_elements
from crystal_agents.clients.claude_code import lookup_error
from crystal_agents.events import Event, Unreadable
from crystal_agents.json_lines import LineReader, opening_record
from crystal_agents.readers import command_events, is_saving_tool, lines_added, todo_list
from crystal_agents.reading import Record, prose, table, tables, text, time_of
from crystal_agents.settings import dig, first_text

_SHELLS = ("Bash", "PowerShell")
_EDITORS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_LOOKUPS = ("Read", "Grep", "Skill")
_QUOTA_ERRORS = ("rate_limit", "billing_error")
_QUOTA_RETRIES = 5
_QUOTA = re.compile(r"(?i)usage limit|hit your limit|limit reached|API Error: 429")
_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The client's own helpers, which repeat the conversation.
_HOUSEKEEPING = ("acompact", "aprompt_suggestion", "aside_question")
_EXIT_CODE = re.compile(r"Exit code \d+\n?")

_NOT_TYPED = re.compile(
    r"<(local-command-\w+|bash-\w+|task-notification|teammate-message|agent-message|channel|tick"
    r"|cross-session-message|scheduled-task|user-memory-input)[ >]"
    r"|Caveat: The messages below were generated|This session is being continued from a previous"
    r"|Base directory for this skill:|\w+ hook (feedback|blocking error):|Tool loaded\.$"
    r"|Another Claude session sent a message|Unknown (skill|slash command): |\[Image: [^\]\n]*\]$"
    r'|<agent-notification>|\{"task_id":'
)
# Up to 2.1.81 at least, only the queue's records hold what was typed while the agent worked.
_ONLY_QUEUES = r"2\.(0\.\d+|1\.([1-7]?\d|8[01]))"
_ADDED = r"ide_\w+|system[-_]reminder|system_instruction|[\w-]{1,40}-hook"
# Their arguments are for the client, and ask nothing of the agent.
_CLIENT_COMMAND = re.compile(
    r"/(add-dir|agents|cd|clear|color|compact|config|context|copy|effort|exit|export|fast|hooks|ide"
    r"|login|mcp|memory|model|output-style|permissions|plugins?|rename|resume|sandbox|theme)"
)
_PLAN_PROMPT = "Implement the following plan:\n"
_AFTER_PLAN = "\nIf you need specific details from before exiting plan mode"
_REFUSED = re.compile(
    r"The user doesn't want to (proceed|take this action)|Permission for this tool use was denied"
    r"|The agent proposed a plan that was rejected|User rejected "
)
_REFUSAL_WORDS = re.compile(r"(?s)user (?:said|provided the following reason[^:]{0,40}):(.*)")


def header(path: Path) -> tuple[str, str, str]:
    record = opening_record(path, '"cwd"')
    session, parent = _session_and_parent(record)
    # A session that began as a copy of another opens with records that bear the other's id.
    if not parent and _SESSION_ID.fullmatch(path.stem):
        session = path.stem
    return text(record, "cwd"), session, parent


def _session_and_parent(record: Record) -> tuple[str, str]:
    session = text(record, "sessionId")
    if record.get("isSidechain"):
        return str(record.get("agentId") or ""), session or "unknown"
    return session, ""


class Reader(LineReader):
    _missing_stem = ""

    def is_bookkeeping(self, line: bytes) -> bool:
        # Within a string, these quotes would be escaped.
        head = line[:1000]
        return b'"type":"progress","data":{"type":"' in head and b'"agent_progress"' not in head

    def subagent_files(self) -> dict[str, Path]:
        paths = sorted((self.source.path.with_suffix("") / "subagents").rglob("agent-*.jsonl"))
        files = {path.stem.removeprefix("agent-"): path for path in paths}
        return {agent: path for agent, path in files.items() if not agent.startswith(_HOUSEKEEPING)}

    @cached_property
    def _subagent_files(self) -> dict[str, Path]:
        return self.subagent_files()

    def events_in(self, record: Record) -> Iterator[Event]:
        kind = text(record, "type")
        if kind == "progress":
            yield from self._progress(record)
        elif kind in ("user", "assistant", "system", "attachment"):
            if record.get("isSidechain") and not self.source.parent:
                self.session, self.parent = _session_and_parent(record)
            self.session = self.session or text(record, "sessionId")
            self.time = time_of(text(record, "timestamp"))
            yield events.Activity(folder=text(record, "cwd"), branch=text(record, "gitBranch"))
            yield from self._conversation(record)
        elif kind == "queue-operation" and record.get("operation") == "remove":
            self.time = time_of(text(record, "timestamp"))
            yield from self._queued()
        # Each release adds kinds of bookkeeping, which name their session or a message, but are no
        # part of the conversation and so have no id of their own.
        elif "uuid" in record or not record.keys() & {"sessionId", "messageId", "leafUuid"}:
            raise Unreadable(f"an unknown record '{kind}'")

    def _queued(self) -> Iterator[Event]:
        """All that waits is handed to the agent at once, so the first removal stands for all."""
        version = text(next(self.earlier_records('"version"'), {}), "version")
        if re.fullmatch(_ONLY_QUEUES, version):
            earlier = self.earlier_records('"queue-operation"')
            queue = (one for one in earlier if one.get("type") == "queue-operation")
            waiting = takewhile(lambda one: one.get("operation") == "enqueue", queue)
            for words in reversed(dict.fromkeys(prose(one, "content") for one in waiting)):
                if not _CLIENT_COMMAND.fullmatch(words.partition(" ")[0]):
                    yield from self._prompt(words, {})

    def _progress(self, record: Record) -> Iterator[Event]:
        data = table(record, "data")
        if data.get("type") != "agent_progress" or self.source.parent:
            return
        if (agent := text(data, "agentId")) not in self._subagent_files:
            self.session, self.parent = agent, self.session or "unknown"
            self.time = time_of(text(record, "timestamp"))
            yield from self._conversation(table(data, "message") | {"cwd": record.get("cwd")})

    def _conversation(self, record: Record) -> Iterator[Event]:
        if record.get("type") == "user":
            yield from self._user(record)
        elif record.get("type") == "assistant":
            yield from self._assistant(record)
        elif record.get("subtype") == "compact_boundary":
            yield events.Compaction()
        elif record.get("subtype") == "api_error":
            is_limited = dig(record, ["error"], dict).get("status") == 429
            attempt = record.get("retryAttempt")
            if is_limited and isinstance(attempt, int) and attempt >= _QUOTA_RETRIES:
                yield events.TurnState(ending="quota")
        elif (attachment := table(record, "attachment")).get("type") == "queued_command":
            # This came while the agent was working.
            yield from self._prompt(prose(attachment, "prompt"), record | attachment)

    def _user(self, record: Record) -> Iterator[Event]:
        message = table(record, "message")
        words = prose(message, "content")
        if record.get("interruptedByCancel") or words.startswith("[Request interrupted by user"):
            yield events.TurnState(ending="interrupted")
            return
        if results := _blocks(message, "tool_result"):
            # A command that the user stopped stays unfinished.
            if record.get("toolCallEnded") != "stopped_during_run":
                for result in results:
                    yield from self._result(result, dig(record, ["toolUseResult"], dict))
        elif not self.parent and (count := self._rewound(record)):
            yield events.Rewind(requests=count)
        # Words beside a result were typed on allowing the call.
        if words or not results:
            yield from self._prompt(words, record)

    def _rewound(self, prompt: Record) -> int:
        if not prompt.get("parentUuid"):
            # That is going back to the start only in a file whose records are linked.
            before = next(self.earlier_records('"parentUuid"'), {})
            if not before.get("parentUuid"):
                return 0
        return self.take_back(_place(prompt))

    def _prompt(self, words: str, record: Record) -> Iterator[Event]:
        """Much that is sent in the person's name is the client's own."""
        words = without_elements(words, _ADDED).strip()
        if words.startswith("<task-notification>"):
            report = words.partition("<result>")[2].rpartition("</result>")[0]
            yield from self._report(_element(words, "task-id"), report)
        elif record.get("isMeta") or record.get("isCompactSummary") or _NOT_TYPED.match(words):
            return
        elif words.startswith(_PLAN_PROMPT) and not self.parent:
            plan, _, rest = words.removeprefix(_PLAN_PROMPT).partition(_AFTER_PLAN)
            if feedback := rest.partition("User feedback on this plan:")[2].strip():
                yield self.request(feedback, _place(record))
            yield events.Proposal(text=plan.strip(), is_approved=True)
            yield events.TurnState(ending="mid-turn")
        elif self.parent or dig(record, ["origin"], dict).get("kind", "human") == "human":
            if words.startswith(("<command-message>", "<command-name>")):
                words = _slash_command(words)
            if words or _blocks(table(record, "message"), "image"):
                yield self.request(words, _place(record))

    def _report(self, agent: str, report: str) -> Iterator[Event]:
        if path := self._subagent_files.get(agent):
            for event in self.subagent_events(agent, path):
                if not (isinstance(event, events.Message) and event.text.strip() == report.strip()):
                    yield event
        # A report may come both as a notification and as a tool's result.
        if report.strip() and self.is_new(agent + report.strip()):
            yield events.Report(text=report.strip())

    def _assistant(self, record: Record) -> Iterator[Event]:
        message = table(record, "message")
        words, calls = prose(message, "content"), _blocks(message, "tool_use")
        if record.get("isApiErrorMessage"):
            is_quota = record.get("error") in _QUOTA_ERRORS or _QUOTA.search(words)
            yield events.TurnState(ending="quota" if is_quota else "error")
        elif message.get("model") != "<synthetic>":
            if words.strip():
                yield events.Message(role="agent", text=words)
            goes_on = calls or not words.strip() or message.get("stop_reason") == "tool_use"
            yield events.TurnState(ending="mid-turn" if goes_on else "answered")
            for call in calls:
                self.calls[text(call, "id")] = call | {"cwd": record.get("cwd")}
                if event := _call(call):
                    yield event

    def _result(self, result: Record, details: Record) -> Iterator[Event]:
        output, failed = prose(result, "content"), bool(result.get("is_error"))
        if details.get("interrupted") or (failed and "[Request interrupted by user" in output):
            yield events.TurnState(ending="interrupted")
            return
        call_id = text(result, "tool_use_id")
        call = self.calls.pop(call_id, None) or self._call_before_cursor(call_id)
        tool = call.get("name")
        if failed and _REFUSED.match(output):
            yield from _refusal(call, output)
        elif tool in _LOOKUPS:
            yield from self._lookup(call, output, failed)
        elif failed or tool in _SHELLS:
            yield from _command(call, output, failed, details)
        elif tool in ("Task", "Agent", "TaskOutput"):
            yield from self._report(*_agent_and_report(output, details))
        else:
            yield from _outcome(call, output, details)
        yield events.CallEnded(call_id=call_id)

    def _lookup(self, call: Record, output: str, failed: bool) -> Iterator[Event]:
        """What these read is not kept, but that a name was wrong is worth knowing next time."""
        name = first_text(dig(call, ["input"], dict), "file_path", "path", "skill")
        stem = PurePath(name).stem
        error = lookup_error(output, name) if failed else ""
        if error or (stem and not failed and stem == self._missing_stem):
            self._missing_stem = stem if error else ""
            subject = name.removeprefix(text(call, "cwd")).lstrip("/\\")
            yield events.Lookup(subject=f"{text(call, 'name')} {subject}", output=error)

    def _call_before_cursor(self, call_id: str) -> Record:
        """It is looked up again, so that no cursor has to hold a command."""
        for record in self.earlier_records(call_id):
            holder = dig(record, ("data", "message"), dict) or record
            for call in dig(holder, ("message", "content"), list):
                if isinstance(call, dict) and call.get("id") == call_id:
                    return call | {"cwd": record.get("cwd")}
        return {}


def _place(record: Record) -> str:
    """After /rewind, the next prompt follows the same record as the first that was taken back."""
    if "parentUuid" not in record:
        return ""
    return f"{record.get('sessionId')} {record['parentUuid']}"


def _element(words: str, name: str) -> str:
    return words.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()


def _slash_command(words: str) -> str:
    name, arguments = _element(words, "command-name"), _element(words, "command-args")
    is_skill = words.startswith("<command-message>")
    if is_skill or (arguments and not _CLIENT_COMMAND.fullmatch(name)):
        return f"{name} {arguments}".strip()
    return ""


def _subject(call: Record) -> str:
    arguments = dig(call, ["input"], dict)
    return first_text(arguments, "command", "file_path", "notebook_path", "subject")


def _call(call: Record) -> Event | None:
    call_id, tool, arguments = text(call, "id"), text(call, "name"), table(call, "input")
    if tool in _SHELLS:
        return events.CallStarted(call_id=call_id, kind="command", subject=_subject(call))
    if tool in _EDITORS:
        return events.CallStarted(call_id=call_id, kind="edit", subject=_subject(call))
    if tool == "TodoWrite":
        return todo_list(tables(arguments, "todos"))
    if tool == "TaskCreate":
        return events.CallStarted(call_id=call_id, kind="plan step", subject=_subject(call))
    if tool == "TaskUpdate":
        subject, status = text(arguments, "subject"), text(arguments, "status")
        return events.StepChange(step_id=str(arguments.get("taskId")), text=subject, status=status)
    if tool == "ExitPlanMode" and (plan := text(arguments, "plan")):
        return events.Proposal(text=plan)
    if is_saving_tool(tool):
        return events.CallStarted(call_id=call_id, kind="save")
    return None


def _refusal(call: Record, output: str) -> Iterator[Event]:
    said = _REFUSAL_WORDS.search(output.partition("Rejected plan:")[0])
    words = said[1].partition("\n\nNote: The user's next message")[0] if said else ""
    words, tool = without_elements(words, _ADDED).strip(), text(call, "name")
    if tool == "AskUserQuestion" and words.startswith("The user wants to clarify"):
        # These words are the client's, around the answers that were given so far.
        for question, answer in re.findall(r'(?m)^- "(.*)"\n +Answer: (.*)', words):
            yield events.Answer(question=question, words=answer)
        words = ""
    # Another server's error can copy a refusal's wording, so lessons must see whose call it was.
    named = tool if tool.startswith("mcp__") else _subject(call) or tool or "a tool"
    subject = "" if tool == "ExitPlanMode" else named
    yield events.Refusal(subject=subject, words=words)


def _command(call: Record, output: str, failed: bool, details: Record) -> Iterator[Event]:
    exit_code = _EXIT_CODE.match(output) if failed else None
    # A failure without an exit code never ran.
    has_ended = exit_code or not (failed or details.get("backgroundTaskId"))
    if call.get("name") in _SHELLS and has_ended:
        output = output[exit_code.end() :] if exit_code else output
        call_id, folder = text(call, "id"), text(call, "cwd")
        yield from command_events(call_id, _subject(call), output, failed, folder)


def _agent_and_report(output: str, details: Record) -> tuple[str, str]:
    if "retrieval_status" in details:
        task = table(details, "task")
        if (task.get("task_type"), task.get("status")) != ("local_agent", "completed"):
            return "", ""
        # Older versions list the subagent's calls first.
        report = text(task, "result") or text(task, "output")
        return text(task, "task_id"), re.sub(r"(?m)^\[Tool: .*\n?", "", report)
    if details.get("status", "completed") != "completed" or output.startswith("<retrieval_status>"):
        return "", ""
    return text(details, "agentId"), prose(details, "content") or output.partition("\nagentId: ")[0]


def _outcome(call: Record, output: str, details: Record) -> Iterator[Event]:
    call_id, tool, arguments = text(call, "id"), text(call, "name"), dig(call, ["input"], dict)
    if tool in _EDITORS:
        yield _edit(call, details)
    elif tool == "TaskCreate":
        step = str(table(details, "task").get("id"))
        yield events.StepChange(
            call_id=call_id, step_id=step, text=_subject(call), status="pending"
        )
    elif tool == "ExitPlanMode":
        # The person may have edited it.
        if plan := text(details, "plan") or text(arguments, "plan"):
            yield events.Proposal(text=plan, is_approved=True)
    elif tool == "AskUserQuestion":
        answers = table(details, "answers") or dict(re.findall(r'"([^"]*)"="([^"]*)"', output))
        for question, answer in answers.items():
            notes = dig(details, ("annotations", question), dict).get("notes") or ""
            answer = ", ".join(map(str, answer)) if isinstance(answer, list) else answer
            yield events.Answer(question=question, words=f"{answer}\n{notes}".strip())
    elif is_saving_tool(tool):
        yield events.Save(call_id=call_id)


def _edit(call: Record, details: Record) -> Event:
    arguments, added = dig(call, ["input"], dict), []
    for edit in (arguments, *dig(arguments, ["edits"], list)):
        if isinstance(edit, dict):
            old = details.get("originalFile") if "content" in edit else edit.get("old_string")
            new = edit.get("new_string") or edit.get("content") or edit.get("new_source")
            added += lines_added(old, new)
    call_id, path = text(call, "id"), _subject(call)
    return events.Edit(call_id=call_id, path=path, added_lines=added)


def _blocks(message: Record, kind: str) -> list[Record]:
    if isinstance(message.get("content"), str):
        return []
    return [block for block in tables(message, "content") if block.get("type") == kind]
