"""The `capture` set: what sessions did, and what a workspace already knows."""

import click

from crystal_host import BriefingRequest, Check, Context, EventHandler, Host, Section, hookimpl


@hookimpl
def crystal_commands(wanted: str | None) -> list[click.Command]:
    if wanted not in (None, "sessions"):
        return []
    from crystal_capture.commands import sessions

    return [sessions]


# First, so that a session's process is known and its own thread has room before it is briefed.
@hookimpl(tryfirst=True)
def crystal_client_events() -> list[EventHandler]:
    from crystal_capture.entries import handlers

    return handlers()


@hookimpl
def crystal_briefing(context: Context, request: BriefingRequest) -> list[Section]:
    from crystal_capture.entries import sections

    return sections(context, request.namespace)


@hookimpl
def crystal_doctor(host: Host) -> list[Check]:
    from crystal_capture.health import checks

    return list(checks(host))
