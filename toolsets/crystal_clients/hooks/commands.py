"""The `hook` commands, and `brief`. A session waits for a hook, so it is quick and cannot fail."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import wraps
from typing import Any, NoReturn, TextIO
from urllib.parse import unquote

import click

from crystal_agents.client import EVENTS, TOKEN_ENV
from crystal_agents.hook_input import (
    GIVE_UP_SECONDS,
    UNNAMED_CLIENT,
    json_on_stdin,
    parse_hook_input,
)
from crystal_clients.hooks.events import Answer
from crystal_history.full_host import Profile, bare_event, briefing_for, leave_snapshot
from crystal_history.snapshot import has_quick_path
from crystal_host import (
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

log = logging.getLogger(__name__)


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
