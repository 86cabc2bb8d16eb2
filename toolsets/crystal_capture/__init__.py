"""The `capture` set: what sessions did, and what a workspace already knows."""

import click

from crystal_host import (
    BriefingRequest,
    Check,
    Context,
    EventHandler,
    Host,
    Section,
    SetupStep,
    hookimpl,
)


@hookimpl
def crystal_commands(wanted: str | None) -> list[click.Command]:
    commands: list[click.Command] = []
    if wanted in (None, "sessions"):
        from crystal_capture.commands import sessions

        commands.append(sessions)
    if wanted in (None, "adopt"):
        from crystal_capture.adopting.command import adopt

        commands.append(adopt)
    return commands


# First, so that a session's process is known and its own thread has room before it is briefed.
@hookimpl(tryfirst=True)
def crystal_client_events() -> list[EventHandler]:
    from crystal_capture.adopting.at_start import follow_sources
    from crystal_capture.entries import handlers

    return [*handlers(), EventHandler("session-start", follow_sources)]


@hookimpl
def crystal_briefing(context: Context, request: BriefingRequest) -> list[Section]:
    from crystal_capture.entries import sections

    return sections(context, request.namespace)


@hookimpl
def crystal_doctor(host: Host) -> list[Check]:
    from crystal_capture.health import checks

    return list(checks(host))


@hookimpl
def crystal_setup(host: Host) -> list[SetupStep]:
    from crystal_capture.adopting.command import setup_steps

    return setup_steps(host)
