"""The `session` set: the briefing, recall, tasks and grounded answers."""

from crystal_host import EventHandler, hookimpl


@hookimpl
def crystal_client_events() -> list[EventHandler]:
    from crystal_session.at_start import brief_client

    late = "crystal-host could not prepare a briefing in time. Call agent-context to get it."
    return [EventHandler("session-start", brief_client, late)]
