"""Cline's command-line program.

Its hook files can tell the model nothing before its first tool call, so a plugin runs our hooks.
"""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from crystal_agents.client import (
    ENTRY,
    Client,
    Files,
    Instructions,
    Shell,
    Transcripts,
    path_arguments,
)
from crystal_agents.settings import OffSwitch, Settings, dig, named_by


def _folder() -> Path:
    return named_by("CLINE_DIR") or Path.home() / ".cline"


def _data_folder() -> Path:
    return named_by("CLINE_DATA_DIR") or _folder() / "data"


def _user_files(folder: Path) -> Files:
    usual = _data_folder() / "settings" / "cline_mcp_settings.json"
    servers = named_by("CLINE_MCP_SETTINGS_PATH") or usual
    return Files(servers, folder / "plugins" / f"{ENTRY}.js", other_rules=(servers,))


def _off_switches(files: Mapping[Path, Settings], workspace: Path) -> Iterator[OffSwitch]:
    for path, settings in files.items():
        if dig(settings, ("mcpServers", ENTRY), dict).get("disabled") is True:
            yield OffSwitch("server", "disabled", path, "Remove that from our entry.")


def _named_files(tool_input: Mapping[str, Any]) -> list[str]:
    requests = [tool_input, *dig(tool_input, ["files"], list)]
    return [path for one in requests if isinstance(one, dict) for path in path_arguments(one)]


def _sessions_folder() -> Path:
    return named_by("CLINE_SESSION_DATA_DIR") or _data_folder() / "sessions"


def _transcript_of(session: str) -> Path:
    return _sessions_folder() / session / f"{session}.messages.json"


def _candidates(folders: Collection[Path]) -> list[Path]:
    return [_transcript_of(one.name) for one in _sessions_folder().glob("*/")]


CLIENT = Client(
    "cline",
    program="cline",
    folder=_folder,
    user=_user_files,
    events={
        "session-start": "SessionStart",
        "prompt": "beforeRun",
        "file-touch": "afterTool",
        "command-done": "afterTool",
        "turn-end": "afterRun",
    },
    file_tools="^(read_files|editor)$",
    named_files=_named_files,
    shell=Shell("^run_commands$"),
    transcript_of=_transcript_of,
    script="cline.js",
    powershell=True,
    without_rules="It runs every tool unasked, unless you start it with `--auto-approve false`.",
    off_switches=_off_switches,
    hook_after_compaction=False,
    instructions=Instructions(
        [".clinerules"], [".clinerules"], loads_agents_md=lambda workspace, beside: True
    ),
    transcripts=Transcripts(_candidates),
)
