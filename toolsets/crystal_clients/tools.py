"""The tool that a client's `mcp_tool` hooks call, so that a frequent event starts no process."""

from typing import Literal

from crystal_agents.hook_input import GIVE_UP_SECONDS, parse_hook_input
from crystal_host import Context, Deadline, tool

TOOL_NAME = "client-event"


@tool(name=TOOL_NAME)
def client_event(
    call: Context,
    event: Literal["prompt", "file-touch", "command-done", "turn-end"],
    client: str,
    session_id: str = "",
    transcript_path: str | None = None,
    cwd: str = "",
    agent_id: str = "",
    prompt: str = "",
    file_path: str = "",
    notebook_path: str = "",
    command: str = "",
    error: str = "",
    stdout: str = "",
    stderr: str = "",
    tool_response: str = "",
) -> str:
    """Answer as `crystal-host hook` does. The arguments are fields of the hook's input."""
    from crystal_clients.hooks import Answer

    fields = {
        "session_id": session_id,
        "transcript_path": transcript_path,
        "cwd": cwd or str(call.workspace),
        "agent_id": agent_id,
        "prompt": prompt,
        "tool_input": {"file_path": file_path, "notebook_path": notebook_path, "command": command},
        "error": error,
        "tool_response": tool_response or {"stdout": stdout, "stderr": stderr},
    }
    answer = Answer(given := parse_hook_input(client, event, fields))
    if given.events:
        deadline = Deadline(GIVE_UP_SECONDS, parent=call.deadline)
        answer.collect(call.host, call.caller.profile, deadline)
    return answer.as_json()
