"""Codex: its settings and where its transcripts ("rollouts") are."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crystal_agents.client import ENTRY, Client, Files, Http, Instructions, Shell, Transcripts
from crystal_agents.settings import (
    OffSwitch,
    Rules,
    Settings,
    Verdict,
    deciding_file,
    dig,
    named_by,
    read_settings,
)

if TYPE_CHECKING:
    from crystal_agents.editing import SettingsFile
    from crystal_host import Tool

_SERVER = ("mcp_servers", ENTRY)
_SETTING_NAMES: dict[Verdict, str] = {
    "ask": "`approval_mode` or `default_tools_approval_mode`",
    "deny": "`disabled_tools` or `enabled_tools`",
}

MAX_COMMAND_CHARS = 4000
# Patterns are compiled on first use, since every hook imports this module.
_PATCHED = r"(?m)^\*\*\* (?:Add File|Update File|Move to): (.+)"
_SHELL_WORD = r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'"`;&|<>()=]+)"""


def _folder() -> Path:
    return named_by("CODEX_HOME") or Path.home() / ".codex"


def _named_files(tool_input: Mapping[str, Any]) -> list[str]:
    """An edit is a patch. A read is a shell command, any word of which may name a file."""
    command = str(tool_input.get("command", ""))
    if patched := re.findall(_PATCHED, command):
        return [path.strip() for path in patched]
    return ["".join(groups) for groups in re.findall(_SHELL_WORD, command[:MAX_COMMAND_CHARS])]


def _files(folder: Path) -> Files:
    return Files(folder / "config.toml", hooks=folder / "hooks.json", rules=folder / "config.toml")


def _default(tool: Tool) -> Verdict:
    rules = tool.rules
    return "allow" if rules.read_only or not (rules.destructive or rules.open_world) else "ask"


def _verdict(files: Sequence[Settings], tool: Tool) -> Verdict | None:
    """A project's keys replace the user's, and a tool's own mode replaces the server's."""
    server: dict[str, Any] = {}
    mode = None
    for settings in files:
        server |= dig(settings, _SERVER, dict)
        mode = dig(settings, (*_SERVER, "tools", tool.name), dict).get("approval_mode", mode)
    left_out = "enabled_tools" in server and tool.name not in dig(server, ["enabled_tools"], list)
    if left_out or tool.name in dig(server, ["disabled_tools"], list):
        return "deny"
    if mode == "auto":
        return _default(tool)
    if (mode := mode or server.get("default_tools_approval_mode", "auto")) == "auto":
        return None
    return "allow" if mode == "approve" or (mode == "writes" and tool.rules.read_only) else "ask"


def _add(file: SettingsFile, tool: str) -> None:
    file.get((*_SERVER, "tools", tool), dict)
    file.put((*_SERVER, "tools", tool, "approval_mode"), "approve")


def _remove(file: SettingsFile, tool: str) -> None:
    if dig(file.value, (*_SERVER, "tools", tool), dict).get("approval_mode") == "approve":
        file.remove((*_SERVER, "tools", tool, "approval_mode"))


def _off_switches(files: Mapping[Path, Settings], workspace: Path) -> Iterator[OffSwitch]:
    # `codex_hooks` is the older name, and counts only where the newer is not set.
    is_renamed = any("hooks" in dig(settings, ["features"], dict) for settings in files.values())
    feature = "hooks" if is_renamed else "codex_hooks"
    if deciding := deciding_file(files, ("features", feature), False):
        yield OffSwitch("hook", f"features.{feature}", deciding, "Set it to true.")
    for path, settings in files.items():
        for key, state in dig(settings, ("hooks", "state"), dict).items():
            if isinstance(state, dict) and state.get("enabled") is False and _is_our_hook(key):
                yield OffSwitch("hook", "hooks.state", path, "Enable it with /hooks in Codex.")


def _is_our_hook(key: str) -> bool:
    """Codex names a hook by its file, its event, and its two positions in that event's list."""
    with suppress(ValueError, LookupError, TypeError):
        file, event, group, position = key.rsplit(":", 3)
        groups = read_settings(Path(file))["hooks"][event.title().replace("_", "")]
        return bool(re.search("crystal[-_]host", str(groups[int(group)]["hooks"][int(position)])))
    return False


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    # A resumed session stays in the folder of its first day, so no day can be left out.
    for pattern in ("sessions/*/*/*/rollout-*", "archived_sessions/rollout-*"):
        for path in _folder().glob(pattern):
            # While a session is resumed, it may be there both plain and compressed.
            is_compressed = path.name.endswith(".jsonl.zst") and not path.with_suffix("").exists()
            if path.suffix == ".jsonl" or is_compressed:
                yield path


CLIENT = Client(
    "codex",
    program="codex",
    folder=_folder,
    user=_files,
    project=lambda root: _files(root / ".codex"),
    servers_key="mcp_servers",
    # With `required`, Codex does not start at all while the server is moved or down.
    dropped_keys=("required",),
    http=Http(headers_key="http_headers", token_key="bearer_token_env_var"),
    events={
        "session-start": "SessionStart",
        "prompt": "UserPromptSubmit",
        "file-touch": "PostToolUse",
        "command-done": "PostToolUse",
        "turn-end": "Stop",
        "before-compaction": "PreCompact",
    },
    file_tools="^(apply_patch|Bash)$",
    shell=Shell("^Bash$", lambda given: (str(given.get("tool_response", "")), None)),
    own_tools="mcp__crystal[-_]host__",
    named_files=_named_files,
    # A hook fails if it names a field that the input lacks, such as `agent_id`.
    tool_hooks={
        "prompt": ["prompt"],
        "file-touch": ["tool_input.command"],
        "command-done": ["tool_input.command", "tool_response"],
        "turn-end": [],
    },
    hook_keys={"timeout": 10},
    context_size=lambda text: len(text.encode("utf-8", "replace")),
    powershell=True,
    rules=Rules(_verdict, _add, _remove, _SETTING_NAMES, _default),
    off_switches=_off_switches,
    # No memory folder: it keeps one for all projects, which would leak into each.
    instructions=Instructions(
        ["AGENTS.override.md"],
        loads_agents_md=lambda workspace, beside: "agents.override.md" not in beside,
    ),
    transcripts=Transcripts(_candidates),
    hook_note="Codex skips a new or changed hook until you trust it: run /hooks in Codex.",
    project_note="Codex reads a project's settings only if you trust the project.",
)
