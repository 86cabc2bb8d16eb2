"""Passing a client's event to the plugins that asked for it, and the commands `hook` and `brief`.

A session waits for a hook, so it is quick and cannot fail.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import wraps
from typing import Any, NoReturn, TextIO
from urllib.parse import unquote

import click

from crystal_agents.client import EVENTS, TOKEN_ENV
from crystal_agents.hook_input import (
    GIVE_UP_SECONDS,
    RESUMED_AFTER_SECONDS,
    UNNAMED_CLIENT,
    HookInput,
    json_on_stdin,
    parse_hook_input,
)
from crystal_history.full_host import (
    Profile,
    active_handlers,
    bare_event,
    briefing_for,
    leave_snapshot,
)
from crystal_history.snapshot import has_quick_path
from crystal_host import (
    ClientEvent,
    Deadline,
    Host,
    HostError,
    ServerLink,
    describe,
    echo,
    open_host,
    pass_host,
    place_options,
    profile_option,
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


def _server_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn `--url` and its companions into the argument `server`."""

    @click.option("--url", metavar="URL", help="Ask this server, which `install --url` set up.")
    @click.option("--token-env", default=TOKEN_ENV, help="With --url: the token's variable.")
    @click.option("--repo", default="", help="With --url: the repository. Default: this one.")
    @wraps(command)
    def with_server(url: str | None, token_env: str, repo: str, **options: Any) -> None:
        command(server=ServerLink(url, token_env, unquote(repo)) if url else None, **options)

    return with_server


@click.command()
@click.option("--client", default="cli", help="Put this agent's handoffs first.")
@profile_option
@_server_options
@pass_host
def brief(host: Host, client: str, profile: Profile, server: ServerLink | None) -> None:
    """Print the briefing that an agent starting here is given."""
    if text := briefing_for(host, client, profile, server):
        echo(text)


@click.group()
def hook() -> None:
    """Commands that clients run. `install` sets them up."""


def _add_command(event: str) -> None:
    @hook.command(event)
    @click.option(
        "--client", default=UNNAMED_CLIENT, help="The client's name, such as claude-code."
    )
    @profile_option
    @_server_options
    @place_options
    def command(client: str, profile: Profile, server: ServerLink | None) -> None:
        """Read the client's JSON from standard input, and answer as a hook. Never fails."""
        _run(event, client, profile, server)


for _name in EVENTS:
    _add_command(_name)


class _Ending:
    """Sends the answer and ends the process, once the handlers are done or when time is up."""

    def __init__(self, stdout: TextIO) -> None:
        self.answer: Answer | None = None
        self._stdout = stdout
        self._sending = threading.Lock()

    def send(self) -> NoReturn:
        self._sending.acquire()
        with suppress(OSError):
            if self.answer and (text := self.answer.as_json()):
                print(text, file=self._stdout, flush=True)
        # At once, whatever a stuck thread or an open database would rather do.
        os._exit(0)


def _run(name: str, client: str, profile: Profile, server: ServerLink | None) -> NoReturn:
    ending, deadline = _Ending(sys.stdout), Deadline(GIVE_UP_SECONDS + 0.5)
    threading.Timer(GIVE_UP_SECONDS, ending.send).start()
    try:
        with redirect_stdout(sys.stderr):
            given = parse_hook_input(client, name, json_on_stdin())
            if given.events:
                ending.answer = Answer(given)
                host = open_host(click.get_current_context(), near=given.folder)
                ending.answer.collect(host, profile, deadline, server)
                if not server and has_quick_path(given):
                    # Without a snapshot, the next hook only takes longer.
                    with suppress(HostError, OSError):
                        leave_snapshot(host, bare_event(given.client, profile, deadline, None))
    except Exception as error:
        log.warning("The %s hook did nothing: %s", name, describe(error))
    finally:
        ending.send()
