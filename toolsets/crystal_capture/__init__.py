"""The `capture` set: what sessions did, and what a workspace already knows."""

from functools import partial

import click

from crystal_capture.consent import SET, context_of, has_own_transcript, is_active, is_enabled
from crystal_host import (
    BriefingRequest,
    Check,
    ClientEvent,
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
    if wanted in (None, "sessions", "lessons"):
        from crystal_capture.commands import lessons, sessions

        commands += [sessions, lessons]
    if wanted in (None, "adopt"):
        from crystal_capture.adopting.command import adopt

        commands.append(adopt)
    return commands


# First, so that a session's process is known and its own thread has room before it is briefed.
@hookimpl(tryfirst=True)
def crystal_client_events() -> list[EventHandler]:
    return [
        EventHandler("session-start", partial(_handle, "session-start")),
        *(
            EventHandler(name, partial(_handle, name), needs_capture=True)
            for name in ("prompt", "before-compaction", "turn-end")
        ),
        EventHandler("session-start", follow_sources),
    ]


def _handle(name: str, host: Host, event: ClientEvent) -> str | None:
    """Loads nothing until it knows that there is something to do."""
    if not ((name == "session-start" or has_own_transcript(event)) and is_enabled(host)):
        return None
    from crystal_capture.event_handlers import HANDLERS

    return HANDLERS[name](context_of(host, event), event)


def follow_sources(host: Host, event: ClientEvent) -> str | None:
    """Keep adopted records up to date. Usually that takes only a look at their sources' stamps."""
    from crystal_capture.adopting.ledger import Ledger, ledger_file

    if event.caller.server or not ledger_file(host).exists() or not is_active(host):
        return None
    context = context_of(host, event)
    if Ledger.read(host).is_current(context):
        return None
    from crystal_capture.adopting.adoption import adopt_changes

    return adopt_changes(context)


@hookimpl
def crystal_briefing(context: Context, request: BriefingRequest) -> list[Section]:
    host = context.host
    # A server shows the sessions that its callers shared, whether or not it captures any itself.
    if is_enabled(host) or (context.caller.remote and is_active(host)):
        from crystal_capture.event_handlers import briefing_section, lesson_sections

        stopped = briefing_section(context, request.namespace)
        return [stopped, *lesson_sections(context, request.namespace)]
    if is_active(host) and (host.places.state / SET).is_dir():
        from crystal_capture.forgetting import tidy_if_due

        # What was captured earlier still expires.
        tidy_if_due(context)
    return []


@hookimpl
def crystal_doctor(host: Host) -> list[Check]:
    from crystal_capture.doctor import checks

    return list(checks(host))


@hookimpl
def crystal_setup(host: Host) -> list[SetupStep]:
    from crystal_capture.adopting.command import setup_steps

    return setup_steps(host)
