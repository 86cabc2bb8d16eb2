"""Codex."""

from pathlib import Path

from crystal_clients.client import Client, Files, Http
from crystal_clients.folders import named_by


def _files(folder: Path) -> Files:
    return Files(folder / "config.toml", folder / "hooks.json")


CLIENT = Client(
    "codex",
    program="codex",
    folder=lambda: named_by("CODEX_HOME") or Path.home() / ".codex",
    user=_files,
    project=lambda root: _files(root / ".codex"),
    servers_key="mcp_servers",
    # With `required`, Codex does not start at all while the server is moved or down.
    dropped_keys=("required",),
    http=Http(headers_key="http_headers", token_key="bearer_token_env_var"),
    events={"session-start": "SessionStart"},
    hook_keys={"timeout": 10},
    context_size=lambda text: len(text.encode("utf-8", "replace")),
    powershell=True,
    hook_note="Codex skips a new or changed hook until you trust it: run /hooks in Codex.",
    project_note="Codex reads a project's settings only if you trust the project.",
)
