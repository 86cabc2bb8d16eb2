"""The session-start hook. A session waits for it, so it is quick and it cannot fail."""

import json
import logging
import os
import sys
import threading
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import NoReturn

import click

from crystal_host import Caller, Host, HostError, decode_text, open_host
from crystal_records import Vault
from crystal_session.briefing import agent_context

INPUT_SECONDS = 0.5
CATCH_UP_SECONDS = 1.5
GIVE_UP_SECONDS = 4
MAX_INPUT_BYTES = 1024 * 1024

log = logging.getLogger(__name__)


def briefing_for(host: Host, client: str, catch_up_seconds: float | None) -> str:
    session = host.catalog().active.get("session")
    if session is None:
        raise HostError("The session set is not active. `crystal-host tools list` shows why.")
    context = host.context(session.data_name, Caller(client))
    Vault(context).catch_up(catch_up_seconds)
    # Called directly: going through the pipeline would first build every tool's schema.
    return agent_context(context).text


def session_start(client: str) -> NoReturn:
    stdout = sys.stdout

    def leave(briefing: str | None) -> NoReturn:
        with suppress(OSError):
            if briefing:
                output = {"hookEventName": "SessionStart", "additionalContext": briefing}
                print(json.dumps({"hookSpecificOutput": output}), file=stdout, flush=True)
        # At once, whatever a stuck thread or an open database would rather do.
        os._exit(0)

    late = "crystal-host could not prepare a briefing in time. Call agent-context to get it."
    threading.Timer(GIVE_UP_SECONDS, leave, [late]).start()
    try:
        with redirect_stdout(sys.stderr):
            host = open_host(click.get_current_context(), near=_working_folder())
            leave(briefing_for(host, client, CATCH_UP_SECONDS))
    except Exception as error:
        log.warning("No briefing: %s", error)
    finally:
        leave(None)


def _working_folder() -> Path | None:
    """The `cwd` of the client's JSON. The client may send none, or never close the pipe."""
    found: list[Path | None] = [None]

    def read() -> None:
        data = b""
        with suppress(OSError):
            while len(data) < MAX_INPUT_BYTES and (chunk := os.read(0, 65536)):
                data += chunk
                with suppress(ValueError, LookupError, TypeError, RecursionError):
                    folder = Path(json.loads(decode_text(data)[0])["cwd"])
                    found[0] = folder if folder.is_dir() else None
                    return

    if not os.isatty(0):
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        reader.join(INPUT_SECONDS)
    return found[0]
