"""Claude Desktop."""

import sys
from pathlib import Path

from crystal_agents.client import Client, Files
from crystal_agents.settings import application_folder, named_by

SETTINGS = "claude_desktop_config.json"


def _folder() -> Path:
    usual = application_folder("Claude")
    if sys.platform != "win32":
        return usual
    # Windows gives the store's build a private copy of %APPDATA%. A file there hides the usual
    # one, which the application reads only while it has none of its own.
    packages = (named_by("LOCALAPPDATA") or Path.home() / "AppData" / "Local") / "Packages"
    private = [found / "LocalCache/Roaming/Claude" for found in sorted(packages.glob("Claude_*"))]
    folders = [*private, usual]
    return next((folder for folder in folders if (folder / SETTINGS).exists()), folders[0])


CLIENT = Client(
    "claude-desktop",
    program=None,
    folder=_folder,
    user=lambda folder: Files(folder / SETTINGS),
    starts_in_project=False,
)
