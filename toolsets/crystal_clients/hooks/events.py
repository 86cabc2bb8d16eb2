"""Passing a client's event to the plugins that asked for it."""

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Literal

from crystal_agents.hook_input import RESUMED_AFTER_SECONDS, HookInput, hook_format_of
from crystal_agents.settings import dig
from crystal_host import (
    Caller,
    ClientEvent,
    Deadline,
    EventHandler,
    Host,
    ServerLink,
    describe,
    read_json,
)
from crystal_records.sessions.state import State

CAPTURE_KEYS = ("settings", "vault", "capture")

Profile = Literal["core", "full"]

log = logging.getLogger(__name__)


def all_handlers(host: Host) -> list[EventHandler]:
    return list(chain.from_iterable(host.plugins.each("crystal_client_events")))


def capture_setting(host: Host) -> bool | None:
    """None unless it is written in `host.json`. Only the person writes `false`."""
    value = dig(read_json(host.places.config_file), CAPTURE_KEYS, dict).get("enabled")
    return value if isinstance(value, bool) else None


def active_handlers(host: Host, event: str) -> list[EventHandler]:
    capturing = capture_setting(host)
    handlers = (handler for handler in all_handlers(host) if handler.event == event)
    return [handler for handler in handlers if capturing or not handler.needs_capture]


def bare_event(
    client_name: str, profile: Profile, deadline: Deadline, server: ServerLink | None
) -> ClientEvent:
    # The user installed this hook, and nobody could answer a question from it.
    caller = Caller(client_name, approval="client", profile=profile, server=server)
    client = hook_format_of(client_name)
    return ClientEvent(caller, client.context_room, client.context_size, deadline)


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
