"""What a client tells a hook on standard input."""

import json
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crystal_clients.client import Client
from crystal_clients.known import CLIENTS
from crystal_host import decode_text

INPUT_SECONDS = 0.5
# The input may hold the user's whole prompt.
MAX_INPUT_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class HookInput:
    client: str
    client_event: str
    """The client's name for the event, which an answer must repeat."""
    folder: Path | None
    session: str


def hook_format_of(client_name: str) -> Client:
    """A client that we do not know is taken to follow Claude Code, as most do."""
    return CLIENTS.get(client_name, CLIENTS["claude-code"])


def read_hook_input(client_name: str, event: str) -> HookInput:
    """`client_name` is whom the hook was installed for. Another client may be running it."""
    given = _json_on_stdin()
    folder = given.get("cwd")
    for other in CLIENTS.values():
        if other.workspace_in_hook and (named := other.workspace_in_hook(given)) is not None:
            client_name, folder = other.name, named or os.environ.get("CLAUDE_PROJECT_DIR")
    client = hook_format_of(client_name)
    # Release 0.1 registered every client's hook under SessionStart, and those still run.
    is_own = event in client.events and given.get("hook_event_name") == client.events[event]
    return HookInput(
        client_name,
        client.events[event] if is_own else "SessionStart",
        Path(folder) if isinstance(folder, str) and os.path.isdir(folder) else None,
        str(given.get("session_id") or ""),
    )


def _json_on_stdin() -> dict[str, Any]:
    """The client may send nothing, or never close the pipe."""
    found: dict[str, Any] = {}

    def read() -> None:
        data = b""
        with suppress(OSError):
            while len(data) < MAX_INPUT_BYTES and (chunk := os.read(0, 1024 * 1024)):
                data += chunk
                with suppress(ValueError, RecursionError):
                    value = json.loads(decode_text(data)[0])
                    found.update(value if isinstance(value, dict) else {})
                    return

    if not os.isatty(0):
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        reader.join(INPUT_SECONDS)
    return dict(found)
