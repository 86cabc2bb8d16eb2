"""The `hook` commands, and `brief`. A session waits for a hook, so it is quick and cannot fail."""

import gc
import hashlib
import json
import logging
import os
import sys
import threading
import time
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal, NoReturn, TextIO

import click

from crystal_clients.hooks.input import HookInput, hook_format_of, read_hook_input
from crystal_clients.known import CLIENTS
from crystal_host import (
    Caller,
    ClientEvent,
    Deadline,
    EventHandler,
    Host,
    describe,
    echo,
    make_dirs,
    open_host,
    pass_host,
    place_options,
    profile_option,
)

GIVE_UP_SECONDS = 4
RESUMED_AFTER_SECONDS = 8 * 60 * 60

Profile = Literal["core", "full"]

log = logging.getLogger(__name__)


@click.command()
@click.option("--client", default="cli", help="Put this agent's handoffs first.")
@profile_option
@pass_host
def brief(host: Host, client: str, profile: Profile) -> None:
    """Print the briefing that an agent starting here is given."""
    event = _event(client, profile, Deadline())
    for handler in _handlers(host, "session-start"):
        if text := handler.handle(host, event):
            echo(text)


@click.group()
def hook() -> None:
    """Commands that clients run. `install` sets them up."""


def _add_command(event: str) -> None:
    @hook.command(event)
    @click.option("--client", default="unknown", help="The client's name, such as claude-code.")
    @profile_option
    @place_options
    def command(client: str, profile: Profile) -> None:
        """Read the client's JSON from standard input, and answer as a hook. Never fails."""
        _run(event, client, profile)


for _name in {event for client in CLIENTS.values() for event in client.events}:
    _add_command(_name)


class _Answer:
    """What the handlers have said. It is sent once they are done, or when time is up."""

    def __init__(self, stdout: TextIO) -> None:
        self.client_event = "SessionStart"
        self.texts: list[str] = []
        self._stdout = stdout
        self._sending = threading.Lock()

    def send(self) -> NoReturn:
        self._sending.acquire()
        with suppress(OSError):
            if text := "\n\n".join(filter(None, self.texts)):
                output = {"hookEventName": self.client_event, "additionalContext": text}
                print(json.dumps({"hookSpecificOutput": output}), file=self._stdout, flush=True)
        # At once, whatever a stuck thread or an open database would rather do.
        os._exit(0)


def _run(name: str, client: str, profile: Profile) -> NoReturn:
    answer, deadline = _Answer(sys.stdout), Deadline(GIVE_UP_SECONDS + 0.5)
    # The process ends in a moment, so collecting garbage would only cost time.
    gc.disable()
    threading.Timer(GIVE_UP_SECONDS, answer.send).start()
    try:
        with redirect_stdout(sys.stderr):
            given = read_hook_input(client, name)
            answer.client_event = given.client_event
            host = open_host(click.get_current_context(), near=given.folder)
            if not (name == "session-start" and _has_started_before(host, given)):
                event = _event(given.client, profile, deadline)
                _collect(host, _handlers(host, name), event, answer)
    except Exception as error:
        log.warning("The %s hook did nothing: %s", name, describe(error))
    finally:
        answer.send()


def _event(client_name: str, profile: Profile, deadline: Deadline) -> ClientEvent:
    # The user installed this hook, and nobody could answer a question from it.
    caller = Caller(client_name, approval="client", profile=profile)
    client = hook_format_of(client_name)
    return ClientEvent(caller, client.context_room, client.context_size, deadline)


def _handlers(host: Host, name: str) -> list[EventHandler]:
    declared = chain.from_iterable(host.plugins.each("crystal_client_events"))
    return [handler for handler in declared if handler.event == name]


def _collect(host: Host, handlers: list[EventHandler], event: ClientEvent, answer: _Answer) -> None:
    """Each handler gets the room that those before it left. One that fails spoils no other."""
    answer.texts = [handler.if_late for handler in handlers]
    for number, handler in enumerate(handlers):
        try:
            text = handler.handle(host, event) or ""
        except Exception as error:
            text = ""
            log.warning("A %s hook failed: %s", handler.event, describe(error))
        answer.texts[number] = text
        event = replace(event, room=event.room - event.size(f"{text}\n\n"))


def _has_started_before(host: Host, given: HookInput) -> bool:
    """Where each prompt stands in for a session's start, only the first counts.

    A session that was idle for hours starts anew, since its briefing has aged.
    """
    if given.client_event == "SessionStart" or not given.session:
        return False
    folder = host.places.state / "started"
    mark = folder / hashlib.sha256(given.session.encode(errors="replace")).hexdigest()[:32]
    with suppress(OSError):
        make_dirs(folder)
        _remove_idle(folder)
        started = mark.exists()
        mark.touch(0o600)
        return started
    return False


def _remove_idle(folder: Path) -> None:
    for mark in folder.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - mark.stat().st_mtime > RESUMED_AFTER_SECONDS:
                mark.unlink()
