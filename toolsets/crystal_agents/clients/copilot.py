"""GitHub Copilot CLI."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from crystal_agents.client import ENTRY, Client, Files, Http, Instructions, Shell, Transcripts
from crystal_agents.settings import OffSwitch, Settings, dig, hooks_switch, named_by


def _folder() -> Path:
    return named_by("COPILOT_HOME") or Path.home() / ".copilot"


def _user_files(folder: Path) -> Files:
    # Not the folder `hooks`, whose files VS Code runs too.
    settings = folder / "settings.json"
    return Files(folder / "mcp-config.json", hooks=settings, other_rules=(settings,))


def shell_result(report: str) -> tuple[str, bool] | None:
    """What a command printed, and whether it failed. None while it is still running."""
    end = re.search(r"\n?<[^<>\n]{0,100}exit code (-?\d{1,10})>\s*\Z", report)
    return (report[: end.start()], end[1] != "0") if end else None


def _shell_outcome(given: Mapping[str, Any]) -> tuple[str, bool]:
    report = str(dig(given, ["tool_result"], dict).get("text_result_for_llm", ""))
    return shell_result(report) or (report, False)


def _transcript_of(session: str) -> Path:
    return _folder() / "session-state" / session / "events.jsonl"


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    return _folder().glob("session-state/*/events.jsonl")


def _off_switches(files: Mapping[Path, Settings], workspace: Path) -> Iterator[OffSwitch]:
    for path, settings in files.items():
        if ENTRY in dig(settings, ["disabledMcpServers"], list):
            yield OffSwitch("server", "disabledMcpServers", path, f'Remove "{ENTRY}" from it.')
    yield from hooks_switch(files, workspace)


CLIENT = Client(
    "copilot",
    program="copilot",
    folder=_folder,
    user=_user_files,
    bare_variables=True,
    http=Http({"type": "http"}),
    # Spelled so, the events bring Claude Code's input and its names for the tools.
    events={
        "session-start": "SessionStart",
        "prompt": "UserPromptSubmit",
        "file-touch": "PostToolUse",
        "command-done": "PostToolUse",
        "turn-end": "Stop",
    },
    file_tools="Read|Edit|Write",
    shell=Shell("Bash", _shell_outcome),
    own_tools=f"{ENTRY}-",
    transcript_of=_transcript_of,
    nests_answer=False,
    hook_keys={"timeout": 10},
    powershell=True,
    # It keeps approvals for one folder at a time. A PermissionRequest hook could give them for
    # all, but would overrule the person's --deny-tool and their own hooks.
    without_rules="It asks before a tool saves anything. With -p, pass "
    f"--allow-tool='{ENTRY}(remember)', and likewise for other tools.",
    off_switches=_off_switches,
    hook_after_compaction=False,
    instructions=Instructions(
        [".github/copilot-instructions.md"],
        [".github/instructions"],
        loads_agents_md=lambda workspace, beside: True,
    ),
    transcripts=Transcripts(_candidates),
)
