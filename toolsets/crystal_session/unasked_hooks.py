"""The client events at which memories are recalled unasked, and the tool that they call."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from crystal_host import ClientEvent, Context, Host, HostError, tool
from crystal_records.sessions.offered import Offered

TOOL = "recall-unasked"
# A pasted log is longer than any question needs, and the question stands before or after it.
PROMPT_END_CHARS = 1000

_BRIEFED_CODE = re.compile(r"^- \[([^\]\n]+)\] \(", re.MULTILINE)


@tool(name=TOOL)
def recall_unasked(
    call: Context,
    room: int,
    prompt: str = "",
    files: Sequence[str] = (),
    subagent: str = "",
    transcript: str = "",
) -> str:
    """What the caller's session should be told at a prompt, or on touching files. Often nothing."""
    from crystal_session.unasked import Teller

    teller = Teller(call, room, subagent, transcript)
    return teller.about_files(files) if files else teller.about_prompt(prompt)


def tell(host: Host, event: ClientEvent) -> str:
    from crystal_records.sessions.private import without_private

    prompt = without_private(event.prompt).strip()
    if len(prompt) > 2 * PROMPT_END_CHARS:
        prompt = f"{prompt[:PROMPT_END_CHARS]}\n{prompt[-PROMPT_END_CHARS:]}"
    if not ((prompt or event.files) and host.catalog().named(TOOL)):
        return ""
    arguments = {
        "room": event.room,
        "prompt": prompt,
        "files": list(map(str, event.files)),
        "subagent": event.subagent,
        "transcript": str(event.transcript or ""),
    }
    context = replace(host.context("vault", event.caller), deadline=event.deadline)
    result = context.call(TOOL, arguments)
    if result.is_error:
        raise HostError(result.text)
    return result.text


def note_compaction(host: Host, event: ClientEvent) -> None:
    if event.after_compaction:
        Offered(host, event.caller.session_id).note_compaction(event.transcript)


def note_briefing(host: Host, event: ClientEvent, briefing: str) -> None:
    """Keep what a briefing showed from being told again."""
    if host.context("vault").settings.capture.enabled:
        # A full disk must not cost the briefing.
        with suppress(OSError):
            Offered(host, event.caller.session_id).add_briefed(_BRIEFED_CODE.findall(briefing))
