"""GitHub Copilot CLI."""

from collections.abc import Collection, Iterator
from pathlib import Path

from crystal_agents.client import Client, Files, Transcripts, named_by


def _folder() -> Path:
    return named_by("COPILOT_HOME") or Path.home() / ".copilot"


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    return _folder().glob("session-state/*/events.jsonl")


CLIENT = Client(
    "copilot",
    program="copilot",
    folder=_folder,
    user=lambda folder: Files(folder / "mcp-config.json"),
    project=None,
    transcripts=Transcripts(_candidates, "copilot"),
)
