"""Gemini CLI."""

from pathlib import Path

from crystal_clients.client import Client, Files, Http
from crystal_clients.folders import named_by


def _files(folder: Path) -> Files:
    return Files(folder / "settings.json", folder / "settings.json")


CLIENT = Client(
    "gemini",
    program="gemini",
    folder=lambda: (named_by("GEMINI_CLI_HOME") or Path.home()) / ".gemini",
    user=_files,
    project=lambda root: _files(root / ".gemini"),
    # It fills in variables as it loads settings, before it filters token-like names.
    http=Http({"type": "http"}),
    # SessionStart's context goes in front of a `-p` prompt, and `--resume` then drops them both.
    events={"session-start": "BeforeAgent"},
    hook_keys={"timeout": 10_000},
    powershell=True,
    note="Gemini CLI starts servers only in folders that you trust.",
)
