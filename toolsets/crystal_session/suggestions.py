"""The client events at which memories are recalled unasked, and the tool that they call.

`crystal_history.suggestions` has the rules, which the quick hook follows too.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crystal_agents.cleaning import without_private
from crystal_history import suggestions
from crystal_history.full_host import bearing_on
from crystal_history.history import History
from crystal_history.suggestions import PROMPT_END_CHARS, TOOL, Suggestions, both_ends
from crystal_host import ClientEvent, Context, Host, HostError, redact, tool
from crystal_records import Vault
from crystal_records.sessions.state import Offered


def tell(host: Host, event: ClientEvent) -> str:
    context = replace(host.context("vault", event.caller), deadline=event.deadline)
    prompt, files = without_private(event.prompt).strip(), event.files
    if event.caller.server:
        is_excluded = context.settings.capture.excludes
        # The workspace is the top of the checkout, and a session may be in a folder below it.
        if is_excluded(context.workspace) or is_excluded(os.curdir):
            return ""
        files = [file for file in files if not is_excluded(file)]
        # Half a secret is not recognised, so redaction sees well beyond what is sent.
        prompt = redact(both_ends(prompt, 10 * PROMPT_END_CHARS))
    if not ((prompt or files) and host.catalog().named(TOOL)):
        return ""
    arguments = {
        "room": event.room,
        "prompt": both_ends(prompt),
        "files": list(map(str, files)),
        "subagent": event.subagent,
        "transcript": str(event.transcript or ""),
    }
    return _ask(context, arguments)


def tell_fix(host: Host, event: ClientEvent) -> str:
    context = replace(host.context("vault", event.caller), deadline=event.deadline)
    arguments = {"room": event.room, "failure": event.failure, "subagent": event.subagent}
    return _ask(context, arguments) if host.catalog().named(TOOL) else ""


def _ask(context: Context, arguments: dict[str, Any]) -> str:
    result = context.call(TOOL, arguments)
    if result.is_error:
        raise HostError(result.text)
    return result.text


@tool(name=TOOL)
def recall_unasked(
    call: Context,
    room: int,
    prompt: str = "",
    files: Sequence[str] = (),
    subagent: str = "",
    transcript: str = "",
    failure: str = "",
) -> str:
    """What the caller's session should be told at a prompt, a file or a failure. Often nothing."""
    if failure:
        if not (history := History(call)).exists:
            return ""
        with history.fixes() as fixes:
            return fixes.tell(failure, Offered(call.host.places.home, call.session_id, subagent))
    vault, paths = Vault(call), []
    if files:
        top = vault.checkout.root if vault.checkout else call.workspace
        prompt, paths = "", suggestions.paths_in(top, files)
        if not paths:
            return ""
    if call.caller.server:
        from crystal_session.remote_hooks import fetched

        records = fetched(call, prompt=redact(prompt), paths=paths)
    else:
        records = bearing_on(call, prompt, paths)
    if not records:
        return ""
    session = Suggestions(
        call.host.places.home,
        call.client,
        call.session_id,
        subagent,
        Path(transcript) if transcript else None,
        room,
        has_recall=bool(call.listed("recall")),
    )
    head = suggestions.FOR_FILES if files else suggestions.FOR_PROMPT
    return session.tell(head, records, vault.checked)


def note_compaction(host: Host, event: ClientEvent) -> None:
    if event.after_compaction:
        Offered(host.places.home, event.caller.session_id).note_compaction(event.transcript)
