"""Passing a client's event to the plugins that asked for it."""

import logging
from contextlib import suppress
from dataclasses import replace

from crystal_agents.hook_input import RESUMED_AFTER_SECONDS, HookInput
from crystal_history.full_host import Profile, active_handlers, bare_event
from crystal_host import (
    ClientEvent,
    Deadline,
    Host,
    ServerLink,
    describe,
)
from crystal_records.sessions.state import State

log = logging.getLogger(__name__)


class Answer:
    """What the handlers have said so far. Another thread may read it when time is up."""

    def __init__(self, given: HookInput) -> None:
        self._given = given
        self._texts: list[str] = []

    def collect(
        self, host: Host, profile: Profile, deadline: Deadline, server: ServerLink | None = None
    ) -> None:
        """Each handler gets the room that those before it left. One that fails spoils no other."""
        given = self._given
        events = [name for name in given.events if not _is_repeated_start(host, name, given)]
        handlers = [handler for name in events for handler in active_handlers(host, name)]
        self._texts = [handler.if_late for handler in handlers]
        # Try a server that was unreachable again: a briefing is worth the wait, and a tool's reply
        # shows that the server is back.
        if server and ("session-start" in events or given.tool):
            server.end_pause(host.places)
        event = _filled(bare_event(given.client, profile, deadline, server), given)
        for number, handler in enumerate(handlers):
            try:
                text = handler.handle(host, event) or ""
            except Exception as error:
                text = ""
                log.warning("A %s hook failed: %s", handler.event, describe(error))
            self._texts[number] = text
            if text:
                event = replace(event, room=event.room - event.size(f"{text}\n\n"))

    def as_json(self) -> str:
        """Empty if there is nothing to say."""
        return self._given.answer("\n\n".join(filter(None, self._texts)))


def _filled(event: ClientEvent, given: HookInput) -> ClientEvent:
    return replace(
        event,
        caller=replace(event.caller, session_id=given.session or event.caller.session_id),
        subagent=given.subagent,
        transcript=given.transcript,
        after_compaction=given.after_compaction,
        prompt=given.prompt,
        files=given.files,
        tool=given.tool,
        tool_arguments=given.tool_arguments,
        tool_reply=given.tool_reply,
        failure=given.failure,
    )


def _is_repeated_start(host: Host, event: str, given: HookInput) -> bool:
    """Where each prompt stands in for a session's start, only the first counts.

    A session that was idle for hours starts anew, since its briefing has aged.
    """
    if event != "session-start" or given.client_event == "SessionStart" or not given.session:
        return False
    with suppress(OSError):
        return State(host.places.home).note_activity(given.session, RESUMED_AFTER_SECONDS)
    return False
