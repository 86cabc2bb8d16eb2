"""VS Code. It has no hook of ours, but runs Claude Code's."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from crystal_agents.client import Client, Files, Http, Instructions, Transcripts
from crystal_agents.settings import (
    OffSwitch,
    Settings,
    application_folder,
    is_within,
    read_settings,
    small_file,
)


def _workspace(hook_input: Mapping[str, Any]) -> str | None:
    # Claude Code's input has neither key. Earlier versions of VS Code sent the second.
    if "timestamp" not in hook_input and "hookEventName" not in hook_input:
        return None
    folder = hook_input.get("cwd")
    return folder if isinstance(folder, str) else ""


def folder_of(storage: Path) -> str:
    """The folder whose chats are in `storage`. Empty for a remote one, or a set of several."""
    from urllib.parse import unquote  # Most hooks do without it.

    try:
        uri = json.loads(small_file(storage / "workspace.json"))["folder"]
        local = re.fullmatch(r"file://(?:/(?=\w:)|(?=/))(.+)", unquote(uri))
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return local[1] if local else ""


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    for chats in application_folder("Code").glob("User/workspaceStorage/*/chatSessions"):
        if is_within(folder_of(chats.parent), folders):
            yield from chats.glob("*.jsonl")
            # A session of an older version goes on in a log of the same name.
            yield from (
                old for old in chats.glob("*.json") if not old.with_suffix(".jsonl").exists()
            )


def _off_switches(files: Mapping[Path, Settings], workspace: Path) -> Iterator[OffSwitch]:
    path = application_folder("Code") / "User" / "settings.json"
    if read_settings(path).get("chat.mcp.access") in ("none", "registry"):
        yield OffSwitch("server", "chat.mcp.access", path, 'Set it to "all".')


CLIENT = Client(
    "vscode",
    program="code",
    folder=lambda: application_folder("Code"),
    user=lambda folder: Files(folder / "User" / "mcp.json"),
    project=lambda root: Files(root / ".vscode" / "mcp.json"),
    servers_key="servers",
    stdio_keys={"type": "stdio"},
    http=Http({"type": "http"}, variable="${env:%s}"),
    # The client drops what a prompt hook answers.
    events={"session-start": "SessionStart", "file-touch": "PostToolUse"},
    workspace_in_hook=_workspace,
    off_switches=_off_switches,
    instructions=Instructions(
        [".github/copilot-instructions.md"],
        [".github/instructions"],
        loads_agents_md=lambda workspace, beside: True,
    ),
    transcripts=Transcripts(_candidates),
    mcp_names=["Visual Studio Code"],
    starts_in_project=False,
)
