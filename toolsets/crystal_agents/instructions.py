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
    # We cannot set this client up, but its files are worth adopting.
    "windsurf": Instructions([".windsurfrules"], [".windsurf/rules"]),
}
FILES = dict.fromkeys(file for known in INSTRUCTIONS.values() for file in known.files)
RULE_FOLDERS = dict.fromkeys(path for known in INSTRUCTIONS.values() for path in known.rule_folders)
FOLLOW_IMPORTS = {name for name, known in INSTRUCTIONS.items() if known.follows_imports}


def is_instructions(name: str) -> bool:
    return _is_agents_md(name) or bool(_owners(name))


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
        return _owners(name)
    folder = name[: -len(AGENTS_MD)].lower()
    others = (other.lower() for other in names)
    beside = {other.removeprefix(folder) for other in others if other.startswith(folder)}
    return {
        client for client, known in INSTRUCTIONS.items() if known.loads_agents_md(workspace, beside)
    }


def _is_agents_md(name: str) -> bool:
    return name.rpartition("/")[2].lower() == AGENTS_MD.lower()


def _owners(name: str) -> set[str]:
    """The clients that this is a file of, at any depth of the workspace."""
    path = f"/{name.lower()}"
    files = {file for file in FILES if path.endswith(f"/{file.lower()}")}
    folders = set() if files else {folder for folder in RULE_FOLDERS if f"/{folder}/" in path}
    return {
        client
        for client, known in INSTRUCTIONS.items()
        if files.intersection(known.files) or folders.intersection(known.rule_folders)
    }
