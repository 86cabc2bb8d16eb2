"""The set as the host loads it, which shares the vault's settings and store.

Its tools keep the sessions that the hooks of remote clients send, and serve a person. The hooks'
side of that, sending shared sessions and taking them back, is here too.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from crystal_capture.forgetting import forget, tidy
from crystal_host import Context, HostError, Result, ToolError, describe, short_hash, tool
from crystal_records import Settings, Value, Vault, iso_time, open_store, parse_time
from crystal_records.model.record import CREATED_BY
from crystal_records.sessions.session import SHOWN_FOR, Session, record_id
from crystal_records.sessions.store import Sent, Sessions, all_sent
from crystal_records.writing.writer import Editor

__all__ = [
    "Settings",
    "forget_for_person",
    "forget_session",
    "open_store",
    "share_session",
    "tidy_for_person",
]

SHARE, FORGET = "hook-share-session", "hook-forget-session"
MAX_SENT_AT_ONCE = 3

Line = Annotated[str, Field(max_length=5000)]

log = logging.getLogger(__name__)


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


@tool(name="tidy-sessions", available=lambda call: isinstance(call.caller, Editor))
def tidy_for_person(call: Context) -> str:
    """Remove what remains of sessions that have expired, or were edited or deleted by hand."""
    tidy(call)
    return "Tidied."


def _token(call: Context) -> str:
    if not call.caller.remote:
        raise ToolError("This tool serves only the hooks of clients that connect over HTTP.")
    return call.caller.remote.token


def send_changed(context: Context) -> None:
    """Send this workspace's latest shared sessions. What fails is sent at a later event."""
    if not ((server := context.caller.server) and context.settings.capture.share):
        return
    vault, repo = Vault(context), server.repo or context.repository or ""
    digests = {sent.digest for sent in all_sent(context.host) if sent.url == server.url}
    latest = Sessions(vault).latest(vault.namespace(), since=datetime.now(UTC) - SHOWN_FOR)
    # A sync may have brought other machines' sessions, which are not ours to pass on.
    ours = (
        session
        for session in latest
        if session.is_shared and Path(session.folder).is_relative_to(context.workspace)
    )
    changed = [session for session in ours if _digest(session) not in digests]
    try:
        for session in changed[:MAX_SENT_AT_ONCE]:
            code = context.ask_server(SHARE, _arguments(session)).data["code"]
            here = (session.id, session.record.path, _digest(session))
            Sent(*here, code, server.url, server.token_env, repo).keep(context.host)
    except HostError as error:
        log.warning("A session was not shared this time: %s", describe(error))


def withdraw_deleted(context: Context) -> list[str]:
    """Remove the servers' copies of sessions that are gone here. Returns why any had to stay."""
    sessions, failures = Sessions(Vault(context)), {}
    for sent in all_sent(context.host):
        if sent.url in failures or not sessions.is_deleted(sent.record_id, sent.record_path):
            continue
        linked = replace(context, caller=replace(context.caller, server=sent.server))
        try:
            linked.ask_server(FORGET, {"code": sent.server_code})
            sent.drop(context.host)
        except ToolError as refusal:
            # A refusal concerns only this session, so the server is still asked about the others.
            failures[sent.server_code] = describe(refusal)
        except HostError as error:
            failures[sent.url] = describe(error)
    return list(failures.values())


def _arguments(session: Session) -> dict[str, Any]:
    """The folder stays here: it says nothing on another machine but the user's name."""
    record = session.record
    texts = ("title", "agent", "session", "branch", "commit", "unfinished_command")
    return {name: record.text(name) for name in texts} | {
        "content": record.content,
        "ending": session.ending,
        "started": iso_time(session.started),
        "last_active": iso_time(session.last_active),
        "changed_files": session.changed_files,
    }


def _digest(session: Session) -> str:
    return short_hash(ascii(_arguments(session)))
