"""Crystal Code, whose sessions we read. Its home is by default the same as ours."""

from pathlib import Path

from crystal_agents.client import Client, Transcripts
from crystal_agents.settings import named_by


def _sessions_folder() -> Path:
    return (named_by("CRYSTAL_HOME") or Path.home() / ".crystal") / "sessions"


CLIENT = Client(
    "crystal-code",
    # Its command is `crystal`, as is the compiler of the language of that name.
    program=None,
    folder=_sessions_folder,
    transcripts=Transcripts(lambda folders: _sessions_folder().glob("*.json")),
)
