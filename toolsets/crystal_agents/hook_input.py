"""What a client tells a hook, and the form in which it takes an answer."""

import _thread
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from crystal_agents.client import Client
from crystal_agents.clients import CLIENT_NAMES, client_named
from crystal_agents.settings import dig, first_text

UNNAMED_CLIENT = "unknown"
"""Stands for the client of a hook that was installed without `--client`."""

# At these, a client takes any answer as an order to stop, or to go on with another turn.
SILENT_EVENTS = ("turn-end", "before-compaction")

GIVE_UP_SECONDS = 4
# Where each prompt stands in for a session's start, one that was idle for so long starts anew.
RESUMED_AFTER_SECONDS = 8 * 60 * 60

INPUT_SECONDS = 0.5
# The input may hold the user's whole prompt, or a whole file.
MAX_INPUT_BYTES = 16 * 1024 * 1024
MAX_FILES = 20
OUTPUT_END_CHARS = 10_000

# Gemini CLI puts what an earlier hook said into the prompt.
_INJECTED = r"(?s)<(hook_context|session_context)>.*?(</\1>|\Z)"


class HookInput(NamedTuple):
    client: str
    client_event: str
    """The client's name for the event, which an answer must repeat."""
    events: list[str]
    """Our names for it. It may stand for two events, or for none that is worth passing on."""
    folder: Path | None
    session: str
    subagent: str
    transcript: Path | None
    after_compaction: bool
    prompt: str
    files: list[Path]
    tool: str
    """The tool of ours that has just run, if it was one of ours."""
    tool_arguments: dict[str, Any]
    tool_reply: str
    failure: str
    """Both ends of what a shell command printed, if it failed."""

    def answer(self, text: str) -> str:
        """The JSON that gives the model this text. Empty if there is nothing that may be said."""
        if not text or any(event in SILENT_EVENTS for event in self.events):
            return ""
        output = {"hookEventName": self.client_event, "additionalContext": text}
        is_nested = hook_format_of(self.client).nests_answer
        return json.dumps({"hookSpecificOutput": output} if is_nested else output)


def hook_format_of(client_name: str) -> Client:
    """A client that we do not know is taken to follow Claude Code, as most do."""
    return client_named(client_name if client_name in CLIENT_NAMES else "claude-code")


def parse_hook_input(client_name: str, event: str, given: Mapping[str, Any]) -> HookInput:
    """`client_name` is whom the hook was installed for. Another client may be running it."""
    client_name, cwd = _sender(client_name, given)
    client = hook_format_of(client_name)
    client_event = client.events.get(event, "")
    sharing = (ours for ours, theirs in client.events.items() if theirs == client_event)
    events, failure = [ours for ours in sharing if ours != "command-done"], ""
    if event == "command-done":
        failure = _failure(client, given)
        events = [event] if failure else []
        client_event = (
            client.hook_points(event)[-1] if failure and given.get("error") else client_event
        )
    # Release 0.1 registered every client's hook under SessionStart, and those still run.
    if event == "session-start" and given.get("hook_event_name") != client_event:
        client_event, events = "SessionStart", [event]
    folder = Path(cwd) if os.path.isdir(cwd) else None
    files = [] if event == "command-done" else _touched_files(client, given, folder or Path.cwd())
    tool = first_text(given, "tool_name")
    own = client.own_tools and re.fullmatch(f"{client.own_tools}(.+)", tool)
    if event == "file-touch" and not (files or own):
        # Most shell commands name no file, and then nothing has to be loaded.
        events = []
    if event == "prompt" and client.prompts_between_tools and not given.get("prompt"):
        events = []
    session = first_text(given, "session_id", "conversation_id", "sessionId")
    transcript = first_text(given, "transcript_path")
    if session and not transcript and client.transcript_of:
        transcript = str(client.transcript_of(session))
    return HookInput(
        client_name,
        client_event,
        events,
        folder,
        session=session,
        subagent=first_text(given, "agent_id"),
        transcript=Path(transcript) if os.path.isabs(transcript) else None,
        after_compaction=given.get("source") == "compact",
        prompt=re.sub(_INJECTED, "", first_text(given, "prompt")).strip(),
        files=files,
        tool=own[1] if own else "",
        tool_arguments=dig(given, ["tool_input"], dict) if own else {},
        tool_reply=json.dumps(given.get("tool_response", given.get("tool_result"))) if own else "",
        failure=failure,
    )


def _failure(client: Client, given: Mapping[str, Any]) -> str:
    # Only this event needs the module.
    from crystal_agents.commands import has_failed

    output, exit_failed = client.shell.outcome(given) if client.shell else ("", False)
    if len(output) > 2 * OUTPUT_END_CHARS:
        output = f"{output[:OUTPUT_END_CHARS]}\n{output[-OUTPUT_END_CHARS:]}"
    command = first_text(dig(given, ["tool_input"], dict), "command")[:OUTPUT_END_CHARS]
    # An exit code that the client leaves out is like one that a later command hides.
    command += "\n:" if exit_failed is None else ""
    return output if output and has_failed(command, output, bool(exit_failed)) else ""


def _sender(installed_for: str, given: Mapping[str, Any]) -> tuple[str, str]:
    """The name of the client that runs the hook, and the folder that it works in."""
    if installed_for in (*CLIENT_NAMES, UNNAMED_CLIENT):
        owner = hook_format_of(installed_for)
        for client in (owner, *map(client_named, owner.hooks_also_run_by)):
            workspace = client.workspace_in_hook(given) if client.workspace_in_hook else None
            if workspace is not None:
                return client.name, workspace or os.environ.get("CLAUDE_PROJECT_DIR", "")
    return installed_for, first_text(given, "cwd")


def _touched_files(client: Client, given: Mapping[str, Any], folder: Path) -> list[Path]:
    names = dict.fromkeys(client.named_files(dig(given, ["tool_input"], dict)))
    paths = (os.path.abspath(folder / name) for name in names)
    return [Path(path) for path in dict.fromkeys(paths) if os.path.isfile(path)][:MAX_FILES]


@cache
def json_on_stdin() -> dict[str, Any]:
    """The client may send nothing, or never close the pipe.

    It is read once, and kept for the full host in case the quick hook hands over.
    """
    found: dict[str, Any] = {}
    # `threading` would add a millisecond or two to every hook.
    reading = _thread.allocate_lock()

    def read() -> None:
        try:
            found.update(_read_object())
        finally:
            reading.release()

    if not os.isatty(0):
        reading.acquire()
        _thread.start_new_thread(read, ())
        reading.acquire(timeout=INPUT_SECONDS)
    return dict(found)


def _read_object() -> dict[str, Any]:
    data = bytearray()
    with suppress(OSError):
        while len(data) < MAX_INPUT_BYTES and (chunk := os.read(0, 1024 * 1024)):
            data += chunk
            # Parsing a long input after each of its chunks would take seconds.
            if data[-64:].rstrip(b" \t\r\n\0").endswith(b"}"):
                with suppress(ValueError, RecursionError):
                    return dict(json.loads(data))
    return {}
