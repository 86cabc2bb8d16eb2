"""Where each client keeps its own files for this user."""

import os
from pathlib import Path


def claude_code() -> Path:
    return _named_by("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"


def codex() -> Path:
    return _named_by("CODEX_HOME") or Path.home() / ".codex"


def gemini() -> Path:
    return (_named_by("GEMINI_CLI_HOME") or Path.home()) / ".gemini"


def _named_by(variable: str) -> Path | None:
    value = os.environ.get(variable, "").strip()
    return Path(value).expanduser().absolute() if value else None
