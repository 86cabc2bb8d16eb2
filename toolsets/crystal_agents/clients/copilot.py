"""GitHub Copilot CLI."""

from pathlib import Path

from crystal_agents.client import Client, Files, named_by

CLIENT = Client(
    "copilot",
    program="copilot",
    folder=lambda: named_by("COPILOT_HOME") or Path.home() / ".copilot",
    user=lambda folder: Files(folder / "mcp-config.json"),
    project=None,
)
