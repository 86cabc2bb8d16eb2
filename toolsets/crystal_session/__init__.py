"""The `session` set: the briefing, recall, tasks and grounded answers."""

from crystal_host import ClientEvent, EventHandler, Host, hookimpl


@hookimpl
def crystal_client_events() -> list[EventHandler]:
    late = "crystal-host could not prepare a briefing in time. Call agent-context to get it."
    return [
        EventHandler("session-start", _note_compaction, needs_capture=True),
        EventHandler("session-start", _brief, late),
        EventHandler("prompt", _tell, needs_capture=True),
        EventHandler("file-touch", _tell, needs_capture=True),
    ]


def _note_compaction(host: Host, event: ClientEvent) -> None:
    from crystal_session.unasked_hooks import note_compaction

    note_compaction(host, event)


def _brief(host: Host, event: ClientEvent) -> str:
    from crystal_session.at_start import brief_client
    from crystal_session.unasked_hooks import note_briefing

    briefing = brief_client(host, event)
    note_briefing(host, event, briefing)
    return briefing


def _tell(host: Host, event: ClientEvent) -> str:
    from crystal_session.unasked_hooks import tell

    return tell(host, event)
