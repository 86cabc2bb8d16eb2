"""The `session` set: the briefing, recall, tasks and grounded answers."""

from crystal_host import ClientEvent, EventHandler, Host, hookimpl

LATE = "crystal-host could not prepare a briefing in time. Call agent-context to get it."


@hookimpl
def crystal_client_events() -> list[EventHandler]:
    from crystal_session.briefing.tool import brief_client
    from crystal_session.suggestions import note_compaction, tell, tell_fix

    return [
        EventHandler("session-start", note_compaction, needs_capture=True),
        EventHandler("session-start", brief_client, LATE),
        EventHandler("prompt", tell, needs_capture=True),
        EventHandler("file-touch", tell, needs_capture=True),
        EventHandler("file-touch", _after_server_tool, needs_capture=True),
        EventHandler("command-done", tell_fix, needs_capture=True),
    ]


def _after_server_tool(host: Host, event: ClientEvent) -> str:
    if not (event.tool and event.caller.server):
        return ""
    from crystal_session.remote_hooks import after_tool

    return after_tool(host, event)
