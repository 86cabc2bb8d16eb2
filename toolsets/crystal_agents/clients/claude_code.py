"""Claude Code: its settings, its memory and where its transcripts are."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from crystal_agents.client import ENTRY, Client, Files, Http, Instructions, Shell, Transcripts
from crystal_agents.settings import (
    OffSwitch,
    Rules,
    Settings,
    Verdict,
    dig,
    hooks_switch,
    is_within,
    named_by,
    read_settings,
)

if TYPE_CHECKING:
    from crystal_agents.editing import SettingsFile
    from crystal_host import Tool

_SERVER = f"mcp__{ENTRY}"
_ALLOW = ("permissions", "allow")

# A longer folder name is cut here and given a hash.
_LONGEST_SLUG = 200


def _folder() -> Path:
    return named_by("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"


def _state_file() -> Path:
    return (named_by("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"


def _user_files(folder: Path) -> Files:
    return Files(_state_file(), hooks=folder / "settings.json", rules=folder / "settings.json")


def _project_files(root: Path) -> Files:
    local, shared = root / ".claude/settings.local.json", root / ".claude/settings.json"
    return Files(root / ".mcp.json", hooks=local, rules=local, other_rules=(shared,))


def _verdict(files: Sequence[Settings], tool: Tool) -> Verdict | None:
    """Whichever file they are in, deny beats ask, and ask beats allow."""
    verdicts: tuple[Verdict, ...] = ("deny", "ask", "allow")
    for verdict in verdicts:
        for settings in files:
            for rule in map(str, dig(settings, ("permissions", verdict), list)):
                # It ignores an allow rule whose wildcard could match another server.
                counts = verdict != "allow" or rule.startswith(f"{_SERVER}__")
                if rule == _SERVER or (counts and fnmatchcase(f"{_SERVER}__{tool.name}", rule)):
                    return verdict
    return None


def _add(file: SettingsFile, tool: str) -> None:
    file.put(_ALLOW, [*(file.get(_ALLOW, list) or ()), f"{_SERVER}__{tool}"])


def _remove(file: SettingsFile, tool: str) -> None:
    rules = list(dig(file.value, _ALLOW, list))
    if (rule := f"{_SERVER}__{tool}") in rules:
        rules.remove(rule)
        file.put_list(_ALLOW, rules)


def _project_key(workspace: Path) -> str:
    """The folder under which it keeps a project's choices: that of the main checkout."""
    for folder in (workspace, *workspace.parents):
        if (git := folder / ".git").is_file():
            link = git.read_text("utf-8", "replace").removeprefix("gitdir:").strip()
            main, is_worktree, _ = link.partition("/.git/worktrees/")
            return ((folder / main).resolve() if is_worktree else folder).as_posix()
        if git.is_dir():
            return folder.as_posix()
    return workspace.as_posix()


def _off_switches(files: Mapping[Path, Settings], workspace: Path) -> Iterator[OffSwitch]:
    state, remove = _state_file(), f'Remove "{ENTRY}" from that list.'
    project = dig(read_settings(state), ("projects", _project_key(workspace)), dict)
    if ENTRY in dig(project, ["disabledMcpServers"], list):
        yield OffSwitch(
            "server", "disabledMcpServers", state, "Enable it with /mcp in Claude Code."
        )
    ours, allow_lists = {"serverName": ENTRY}, {}
    for file, settings in {**files, state: project}.items():
        if ENTRY in dig(settings, ["disabledMcpjsonServers"], list):
            yield OffSwitch("server", "disabledMcpjsonServers", file, remove, only_project=True)
        if ours in dig(settings, ["deniedMcpServers"], list):
            yield OffSwitch("server", "deniedMcpServers", file, remove)
        if "allowedMcpServers" in settings:
            allow_lists[file] = dig(settings, ["allowedMcpServers"], list)
    # The lists add up. A rule by command or URL may well be meant for us.
    allowed = [rule for rules in allow_lists.values() for rule in rules]
    if ours not in allowed and all(isinstance(r, dict) and "serverName" in r for r in allowed):
        for file in allow_lists:
            fix = f'Add {{"serverName": "{ENTRY}"}} to that list.'
            yield OffSwitch("server", "allowedMcpServers", file, fix)
    yield from hooks_switch(files, workspace)


def _loads_agents_md(workspace: Path, beside: Container[str]) -> bool:
    return "claude.md" not in beside and ".claude/claude.md" not in beside


def _memory_folder(workspace: Path, main_checkout: Path) -> Path:
    """It keeps one memory for a repository, under the name of its main worktree."""
    return _folder() / "projects" / _slug(main_checkout) / "memory"


def _slug(project: Path) -> str:
    return re.sub("[^A-Za-z0-9]", "-", str(project))


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    slugs = tuple(_slug(folder)[:_LONGEST_SLUG] for folder in folders)
    for project in (_folder() / "projects").glob("*/"):
        if project.name.startswith(slugs) or is_within(_sample_folder(project), folders):
            yield from project.glob("*.jsonl")


def _sample_folder(project: Path) -> str:
    """Where one of its sessions ran. The name does not tell if that was through a symlink."""
    with suppress(OSError, ValueError):
        for path in islice(filter(Path.is_file, project.glob("*.jsonl")), 5):
            with path.open("rb") as file:
                if found := re.search(rb'"cwd": ?("[^"]*")', file.read(2**14)):
                    return str(json.loads(found[1]))
    return ""


def lookup_error(error: str, path: str) -> str:
    """The error, with the name that was sought, if a tool found no such thing. Otherwise empty."""
    missing = re.search(r"(?:File|Path) does not exist|Unknown skill: [\w:-]+", error[:200])
    if missing and ":" not in missing[0]:
        return f"File does not exist: {PurePath(path).name}" if path else ""
    return missing[0] if missing else ""


def _shell_outcome(given: Mapping[str, Any]) -> tuple[str, bool]:
    if error := given.get("error"):
        # Without an exit code, it never ran or was interrupted.
        exit_code, _, output = str(error).partition("\n")
        path = str(dig(given, ["tool_input"], dict).get("file_path", ""))
        return output if exit_code.startswith("Exit code") else lookup_error(exit_code, path), True
    streams = map(dig(given, ["tool_response"], dict).get, ("stdout", "stderr"))
    return "\n".join(str(text) for text in streams if text), False


CLIENT = Client(
    "claude-code",
    program="claude",
    folder=_folder,
    user=_user_files,
    project=_project_files,
    stdio_keys={"type": "stdio"},
    http=Http({"type": "http"}),
    events={
        "session-start": "SessionStart",
        "prompt": "UserPromptSubmit",
        "file-touch": "PostToolUse",
        "command-done": "PostToolUse",
        "turn-end": "Stop",
        "before-compaction": "PreCompact",
    },
    file_tools="Read|Edit|MultiEdit|Write|NotebookEdit",
    shell=Shell("Bash|PowerShell", _shell_outcome, "PostToolUseFailure", "Read|Skill"),
    own_tools=f"{_SERVER}__",
    tool_hooks={
        "prompt": ["prompt"],
        "file-touch": ["agent_id", "tool_input.file_path", "tool_input.notebook_path"],
        "command-done": [
            "agent_id",
            "tool_input.command",
            "tool_input.file_path",
            "error",
            "tool_response.stdout",
            "tool_response.stderr",
        ],
        "turn-end": [],
    },
    hooks_also_run_by=("cursor", "vscode"),
    hook_keys={"timeout": 10},
    rules=Rules(
        _verdict, _add, _remove, {"ask": "`permissions.ask`", "deny": "`permissions.deny`"}
    ),
    off_switches=_off_switches,
    instructions=Instructions(
        ["CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md"],
        [".claude/rules"],
        follows_imports=True,
        loads_agents_md=_loads_agents_md,
        memory_folder=_memory_folder,
    ),
    transcripts=Transcripts(_candidates),
    project_note="Claude Code asks you to approve a project's server when it starts.",
)
