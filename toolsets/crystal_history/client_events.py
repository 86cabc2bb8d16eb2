"""The plugins' handlers for a client's events, and what they say as a session starts."""

from dataclasses import replace
from itertools import chain
from typing import Literal

from crystal_agents.hook_input import hook_format_of
from crystal_agents.settings import dig
from crystal_host import Caller, ClientEvent, Deadline, EventHandler, Host, ServerLink, read_json

CAPTURE_KEYS = ("settings", "vault", "capture")

Profile = Literal["core", "full"]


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


def briefing_for(
    host: Host,
    client_name: str,
    profile: Profile,
    server: ServerLink | None = None,
    is_preview: bool = False,
) -> str:
    """What this client would be told if it started now."""
    event = bare_event(client_name, profile, Deadline(), server)
    event = replace(event, caller=replace(event.caller, is_preview=is_preview))
    texts = (handler.handle(host, event) for handler in active_handlers(host, "session-start"))
    return "\n".join(filter(None, texts))
