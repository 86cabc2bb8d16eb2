"""Cursor. It has no hook of ours, but runs Claude Code's."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from crystal_agents.client import Client, Files, Http, Instructions, Transcripts
from crystal_agents.settings import application_folder, named_by


def _workspace(hook_input: Mapping[str, Any]) -> str | None:
    if not isinstance(roots := hook_input.get("workspace_roots"), list):
        return None
    first = next((root for root in roots if isinstance(root, str)), "")
    # A Windows folder may come as the path of a URL, such as /c:/work.
    return re.sub(r"^/(?=[A-Za-z]:)", "", first)


def database_file() -> Path:
    return application_folder("Cursor") / "User" / "globalStorage" / "state.vscdb"


def slug(folder: Path) -> str:
    """Cursor's name for a project, in lower case."""
    return re.sub("[^a-z0-9]+", "-", str(folder).lower()).strip("-")


def _candidates(folders: Collection[Path]) -> Iterator[Path]:
    slugs = tuple(f"{slug(folder)}-" for folder in folders)
    for project in (named_by("CURSOR_CONFIG_DIR") or CLIENT.folder()).glob("projects/*/"):
        if f"{project.name.lower()}-".startswith(slugs):
            yield from project.glob("agent-transcripts/*.jsonl")
            yield from project.glob("agent-transcripts/*/*.jsonl")


CLIENT = Client(
    "cursor",
    program="cursor",
    folder=lambda: Path.home() / ".cursor",
    user=lambda folder: Files(folder / "mcp.json"),
    project=lambda root: Files(root / ".cursor" / "mcp.json"),
    stdio_keys={"type": "stdio"},
    http=Http(variable="${env:%s}"),
    # The client drops what a prompt hook answers.
    events={"session-start": "SessionStart", "file-touch": "PostToolUse"},
    workspace_in_hook=_workspace,
    instructions=Instructions(
        [".cursorrules"], [".cursor/rules"], loads_agents_md=lambda workspace, beside: True
    ),
    starts_in_project=False,
    transcripts=Transcripts(_candidates, shared_files=lambda folders: [database_file()]),
)
