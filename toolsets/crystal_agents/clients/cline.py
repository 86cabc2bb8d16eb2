"""Cline's command-line program."""

from collections.abc import Collection
from pathlib import Path

from crystal_agents.client import Client, Files, Transcripts, named_by


def _candidates(folders: Collection[Path]) -> list[Path]:
    data = named_by("CLINE_DATA_DIR") or CLIENT.folder() / "data"
    sessions = named_by("CLINE_SESSION_DATA_DIR") or data / "sessions"
    return [one / f"{one.name}.messages.json" for one in sessions.glob("*/")]


CLIENT = Client(
    "cline",
    program="cline",
    folder=lambda: named_by("CLINE_DIR") or Path.home() / ".cline",
    user=lambda folder: Files(folder / "data" / "settings" / "cline_mcp_settings.json"),
    project=None,
    transcripts=Transcripts(_candidates, "cline"),
)
