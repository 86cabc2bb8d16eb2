"""Qwen Code."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from crystal_agents.client import ENTRY, Client, Files, Http, Instructions, Shell, Transcripts
from crystal_agents.clients import claude_code
from crystal_agents.settings import OffSwitch, Settings, dig, hooks_switch, named_by


def _folder() -> Path:
    return named_by("QWEN_HOME") or Path.home() / ".qwen"


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    slugs = tuple(re.sub("[^A-Za-z0-9]", "-", str(folder)).lower() for folder in folders)
    for project in (named_by("QWEN_RUNTIME_DIR") or _folder()).glob("projects/*/"):
        if project.name.lower().startswith(slugs):
            yield from project.glob("chats/*.jsonl")


def _files(folder: Path) -> Files:
    settings = folder / "settings.json"
    return Files(settings, hooks=settings, rules=settings)


def shell_result(report: str) -> tuple[str, bool] | None:
    """What a command printed, and whether it failed. None if it has no exit code."""
    if not (end := re.search(r"\nError: .*\nExit Code: (-?\d{1,10})\nSignal: ", report)):
        return None
    printed = report[: end.start()].partition("\nOutput: ")[2]
    return printed.removesuffix("(empty)"), end[1] != "0"


def _shell_outcome(given: Mapping[str, Any]) -> tuple[str, bool]:
    report = str(given.get("error") or dig(given, ["tool_response"], dict).get("llmContent", ""))
    return shell_result(report) or ("", False)


def _off_switches(files: Mapping[Path, Settings], workspace: Path) -> Iterator[OffSwitch]:
    for path, settings in files.items():
        allowed, excluded = (
            [fnmatchcase(ENTRY, str(pattern)) for pattern in dig(settings, ("mcp", key), list)]
            for key in ("allowed", "excluded")
        )
        if allowed and not any(allowed):
            yield OffSwitch("server", "mcp.allowed", path, f'Add "{ENTRY}" to that list.')
        if any(excluded):
            yield OffSwitch("server", "mcp.excluded", path, f'Remove "{ENTRY}" from that list.')
    yield from hooks_switch(files, workspace)


CLIENT = Client(
    "qwen",
    program="qwen",
    folder=_folder,
    user=_files,
    project=lambda root: _files(root / ".qwen"),
    # Otherwise the model has to search for our tools before it can call them.
    stdio_keys={"alwaysLoadTools": True},
    bare_variables=True,
    http=Http({"alwaysLoadTools": True}, url_key="httpUrl"),
    events=claude_code.CLIENT.events,
    file_tools="^(read_file|edit|write_file)$",
    shell=Shell("^run_shell_command$", _shell_outcome, "PostToolUseFailure"),
    own_tools=f"mcp__{ENTRY}__",
    prompts_between_tools=True,
    hook_keys={"timeout": 10},
    rules=claude_code.CLIENT.rules,
    off_switches=_off_switches,
    instructions=Instructions(
        ["QWEN.md"], follows_imports=True, loads_agents_md=lambda workspace, beside: True
    ),
    transcripts=Transcripts(_candidates),
)
