"""The `session` set: the briefing, recall, tasks and grounded answers."""

import click

from crystal_host import EventHandler, hookimpl


@hookimpl
def crystal_commands() -> list[click.Command]:
    from crystal_session.commands import brief, hook

    return [brief, hook]


@hookimpl
def crystal_client_events() -> list[EventHandler]:
    from crystal_session.hook import CATCH_UP_SECONDS, briefing_for

    return [
        EventHandler(
            "session-start",
            lambda host, event: briefing_for(host, event.caller.client, CATCH_UP_SECONDS),
        )
    ]
