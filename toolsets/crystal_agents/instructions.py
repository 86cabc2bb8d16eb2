"""Which files of a project the clients load into a session by themselves."""

import re
from collections.abc import Collection
from pathlib import Path

from crystal_agents.client import Instructions
from crystal_agents.clients import all_clients

AGENTS_MD = "AGENTS.md"
NOTES_FOLDER = ".crystal/data/tools/memory/notes"
IMPORT = re.compile(r"(?<!\S)@([^\s`@]+\.md)\b", re.IGNORECASE)
OTHERS_CODE = {"node_modules", "vendor", "third_party", ".git"}

INSTRUCTIONS = {client.name: client.instructions for client in all_clients()} | {
    # We cannot set these clients up, but their files are worth adopting.
    "windsurf": Instructions([".windsurfrules"], [".windsurf/rules"]),
    "cline": Instructions([".clinerules"], [".clinerules"]),
}
FILES = {file: name for name, known in INSTRUCTIONS.items() for file in known.files}
RULE_FOLDERS = {path: name for name, known in INSTRUCTIONS.items() for path in known.rule_folders}
FOLLOW_IMPORTS = {name for name, known in INSTRUCTIONS.items() if known.follows_imports}


def is_instructions(name: str) -> bool:
    return _is_agents_md(name) or _owner(name) is not None


def is_project_instructions(name: str) -> bool:
    """Leaves out other projects' files, and whatever in a folder of rules is not text."""
    *folders, file = name.lower().split("/")
    # Below the top, a name in lower case is a page about agents: `docs/agents.md`.
    if folders and name.endswith(("/agents.md", "/claude.md", "/gemini.md")):
        return False
    is_text = file.endswith((".md", ".mdc", "rules"))
    return is_text and is_instructions(name) and not OTHERS_CODE.intersection(folders)


def loaders_of(name: str, workspace: Path, names: Collection[str]) -> set[str]:
    """The clients that load a file. `names` holds the paths of all of the instruction files."""
    if not _is_agents_md(name):
        owner = _owner(name)
        return {owner} if owner else set()
    folder = name[: -len(AGENTS_MD)].lower()
    others = (other.lower() for other in names)
    beside = {other.removeprefix(folder) for other in others if other.startswith(folder)}
    return {
        client for client, known in INSTRUCTIONS.items() if known.loads_agents_md(workspace, beside)
    }


def _is_agents_md(name: str) -> bool:
    return name.rpartition("/")[2].lower() == AGENTS_MD.lower()


def _owner(name: str) -> str | None:
    """The client that this is a file of, at any depth of the workspace."""
    path = f"/{name.lower()}"
    for file, client in FILES.items():
        if path.endswith(f"/{file.lower()}"):
            return client
    return next((client for folder, client in RULE_FOLDERS.items() if f"/{folder}/" in path), None)
