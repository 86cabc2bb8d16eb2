"""OpenCode. Its hooks are JavaScript, so a plugin of ours runs them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from crystal_agents.client import ENTRY, Client, Files, Http, Instructions, Shell, Transcripts
from crystal_agents.settings import (
    Prompts,
    Rules,
    Settings,
    Verdict,
    dig,
    named_by,
    read_settings,
    xdg_config,
)

if TYPE_CHECKING:
    from crystal_agents.editing import SettingsFile
    from crystal_host import Tool

_ACTIONS: dict[str, Verdict] = {"allow": "allow", "ask": "ask", "deny": "deny"}


def _files(folder: Path, plugins: str = "plugins") -> Files:
    """OpenCode reads both files. Use the one that has our entry, or else the one that wins."""
    used, other = folder / "opencode.json", folder / "opencode.jsonc"
    if other.exists() and (_has_entry(other) or not _has_entry(used)):
        used, other = other, used
    plugin = folder / plugins / f"{ENTRY}.js"
    return Files(used, plugin, rules=used, other_rules=(other,), other_servers=(other,))


def _has_entry(path: Path) -> bool:
    return ENTRY in dig(read_settings(path), ["mcp"], dict)


def _full_name(tool: str) -> str:
    return f"{ENTRY}_{re.sub(r'[^A-Za-z0-9_-]', '_', tool)}"


def _verdict(files: Sequence[Settings], tool: Tool) -> Verdict | None:
    """The last rule that matches decides."""
    verdict = None
    for settings in files:
        switches = dig(settings, ["tools"], dict)
        rules = [(pattern, "allow" if on else "deny") for pattern, on in switches.items()]
        if isinstance(everything := settings.get("permission"), str):
            rules.append(("*", everything))
        rules += dig(settings, ["permission"], dict).items()
        for pattern, action in rules:
            if fnmatchcase(_full_name(tool.name), pattern):
                # A rule may be a table by argument, where an MCP call matches only "*".
                word = action.get("*") if isinstance(action, dict) else action
                verdict = _ACTIONS.get(str(word), verdict)
    return verdict


def _add(action: Verdict, file: SettingsFile, tool: str) -> None:
    file.get(["permission"], dict)
    file.put(["permission", _full_name(tool)], action)


def _remove(action: Verdict, file: SettingsFile, tool: str) -> None:
    if dig(file.value, ["permission"], dict).get(_full_name(tool)) == action:
        file.remove(["permission", _full_name(tool)])


def _databases(folders: Collection[Path] = ()) -> list[Path]:
    """The usual one first. Each other channel of releases has its own."""
    data = (named_by("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "opencode"
    return [data / (os.environ.get("OPENCODE_DB") or "opencode.db"), *data.glob("opencode-*.db")]


CLIENT = Client(
    "opencode",
    program="opencode",
    folder=lambda: xdg_config() / "opencode",
    user=_files,
    project=partial(_files, plugins=".opencode/plugins"),
    servers_key="mcp",
    stdio_keys={"type": "local"},
    command_is_list=True,
    http=Http({"type": "remote", "oauth": False}, variable="{env:%s}"),
    events={
        "session-start": "chat.message",
        "prompt": "chat.message",
        "file-touch": "tool.execute.after",
        "command-done": "tool.execute.after",
        "turn-end": "session.idle",
    },
    file_tools="^(read|edit|write)$",
    shell=Shell("^bash$"),
    own_tools=f"{ENTRY}_",
    transcript_of=lambda session: _databases()[0] / session,
    script="opencode.js",
    powershell=True,
    hook_after_compaction=False,
    instructions=Instructions(loads_agents_md=lambda workspace, beside: True),
    rules=Rules(
        _verdict,
        partial(_add, "allow"),
        partial(_remove, "allow"),
        {"ask": "`permission`", "deny": "`permission` or `tools`"},
        default=lambda tool: "allow",
        # One by one: a wildcard of ours could come after a person's deny rule, and so undo it.
        prompts=Prompts(
            partial(_add, "ask"),
            partial(_remove, "ask"),
            "To be asked, run `setup` or `install --allow` again, or put "
            f'"{ENTRY}_*": "ask" first in its "permission" setting.',
        ),
    ),
    transcripts=Transcripts(shared_files=_databases),
)
