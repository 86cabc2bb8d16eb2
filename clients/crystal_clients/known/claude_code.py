"""Claude Code."""

from pathlib import Path

from crystal_clients.client import Client, Files, Http
from crystal_clients.folders import named_by


def _user_files(folder: Path) -> Files:
    servers = (named_by("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"
    return Files(servers, folder / "settings.json")


CLIENT = Client(
    "claude-code",
    program="claude",
    folder=lambda: named_by("CLAUDE_CONFIG_DIR") or Path.home() / ".claude",
    user=_user_files,
    project=lambda root: Files(root / ".mcp.json", root / ".claude/settings.local.json"),
    stdio_keys={"type": "stdio"},
    http=Http({"type": "http"}),
    events={"session-start": "SessionStart"},
    hook_keys={"timeout": 10},
    project_note="Claude Code asks you to approve a project's server when it starts.",
)
