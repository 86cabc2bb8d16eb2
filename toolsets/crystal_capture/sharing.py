"""Sending shared sessions to a server, and taking them back."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from crystal_host import Context, HostError, ToolError, describe, short_hash
from crystal_records import Vault, iso_time
from crystal_records.sessions.session import SHOWN_FOR, Session
from crystal_records.sessions.store import Sent, Sessions, all_sent

SHARE, FORGET = "hook-share-session", "hook-forget-session"
MAX_SENT_AT_ONCE = 3

log = logging.getLogger(__name__)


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
            path, digest = session.record.path, _digest(session)
            sent = Sent(session.id, path, digest, code, server.url, server.token_env, repo)
            sent.keep(context.host)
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
