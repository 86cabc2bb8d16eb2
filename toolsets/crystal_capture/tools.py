"""The set as the host loads it, which shares the vault's settings and store.

Its tools keep the sessions that the hooks of remote clients send, and serve a person.
"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from crystal_capture.forgetting import forget, tidy
from crystal_capture.sharing import FORGET, SHARE, withdraw_deleted
from crystal_host import Context, Deadline, Result, ToolError, tool
from crystal_records import Settings, Value, Vault, open_store, parse_time
from crystal_records.model.record import CREATED_BY
from crystal_records.sessions.session import record_id
from crystal_records.sessions.store import Sessions
from crystal_records.writing.writer import Editor

__all__ = [
    "Settings",
    "capture_for_person",
    "forget_for_person",
    "forget_session",
    "open_store",
    "share_session",
    "tidy_for_person",
]

CAPTURE_SECONDS = 10

Line = Annotated[str, Field(max_length=5000)]


@tool(name=SHARE)
def share_session(
    call: Context,
    agent: Line,
    session: Line,
    title: Line,
    content: Annotated[str, Field(max_length=500_000)],
    started: Line,
    last_active: Line,
    ending: Line = "",
    branch: Line = "",
    commit: Line = "",
    unfinished_command: Line = "",
    changed_files: Annotated[Sequence[Line], Field(max_length=1000)] = (),
) -> Result:
    """Add or replace one of the calling token's sessions, in the caller's repo."""
    start, latest = parse_time(started), parse_time(last_active)
    if not (start and latest):
        raise ToolError("started and last_active need times such as 2027-03-02T14:10:00Z.")
    vault, token = Vault(call), _token(call)
    fields: dict[str, Value] = {
        # With the token and the repo in its id, it can never be taken for another's session.
        "id": record_id(agent, ascii([token, vault.namespace(), session])),
        "title": title or "A session",
        "agent": agent,
        "session": session,
        "last_active": latest,
        "ending": ending,
        "branch": branch,
        "commit": commit,
        "unfinished_command": unfinished_command,
        "changed_files": list(changed_files),
    }
    record = Sessions(vault).receive(vault.namespace(), start, fields, content)
    return Result(f"Kept {record.code}.", data={"code": record.code})


@tool(name=FORGET)
def forget_session(call: Context, code: Line) -> str:
    """Delete one of the calling token's sessions, if it is still there."""
    sessions = Sessions(Vault(call))
    if session := sessions.get(code):
        if session.record.text(CREATED_BY) != _token(call):
            raise ToolError(f"{session.record.code} was shared with another token. Use that one.")
        sessions.forget([session.id])
    return "That session is not kept here."


@tool(name="forget-session", available=lambda call: isinstance(call.caller, Editor))
def forget_for_person(call: Context, id: Line) -> str:
    """Delete a session for good. The reply says why a server still has its copy, if one does."""
    forget(call, [id])
    return " ".join(["Forgot the session.", *withdraw_deleted(call)])


@tool(name="capture-sessions", available=lambda call: isinstance(call.caller, Editor))
def capture_for_person(call: Context) -> str:
    """Capture what no hook has, such as a session that was cut off. Says so if any is left."""
    from crystal_capture.event_handlers import capture_workspace

    capture_workspace(call, deadline := Deadline(CAPTURE_SECONDS))
    return "" if deadline.remaining() else "Some sessions are not read yet. Reload to go on."


@tool(name="tidy-sessions", available=lambda call: isinstance(call.caller, Editor))
def tidy_for_person(call: Context) -> str:
    """Remove what remains of sessions that have expired, or were edited or deleted by hand."""
    tidy(call)
    return "Tidied."


def _token(call: Context) -> str:
    if not call.caller.remote:
        raise ToolError("This tool serves only the hooks of clients that connect over HTTP.")
    return call.caller.remote.token
