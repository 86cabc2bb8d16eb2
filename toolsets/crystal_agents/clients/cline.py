"""Cline's command-line program."""

from pathlib import Path

from crystal_agents.client import Client, Files, named_by

CLIENT = Client(
    "cline",
    program="cline",
    folder=lambda: named_by("CLINE_DIR") or Path.home() / ".cline",
    user=lambda folder: Files(folder / "data" / "settings" / "cline_mcp_settings.json"),
    project=None,
)
