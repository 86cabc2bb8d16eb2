"""Finding the files in which a workspace and its clients keep what they know."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from crystal_agents.clients import all_clients
from crystal_agents.instructions import (
    AGENTS_MD,
    FILES,
    OTHERS_CODE,
    RULE_FOLDERS,
    is_instructions,
    loaders_of,
)
from crystal_history.snapshot import Stamps, stamps_of
from crystal_host.util import git
from crystal_records.importing.items import ADR_FOLDERS, SUFFIXES, number_in
from crystal_records.staleness.checkout import Checkout

MAX_FILES = 1000
GIT_SECONDS = 2

Form = Literal["instructions", "decision", "memory"]

_DECISION_FOLDERS = ("adr", "doc/adr", "docs/adr", "docs/adrs", "docs/decisions")
_TEXT_SUFFIXES = (*SUFFIXES, ".mdc", ".cursorrules", ".windsurfrules", ".clinerules")


@dataclass
class Source:
    name: str
    """Its path in the workspace, or the likes of `claude-code:memory/style.md`."""

    path: Path
    form: Form
    loaded_by: set[str]
    within: Path
    """The folder that a link may not lead out of."""

    is_personal: bool = False


@dataclass
class Search:
    """What was found, and the stamps of every place at which a change would matter."""

    sources: dict[str, Source] = field(default_factory=dict)
    stamps: Stamps = field(default_factory=dict)

    def watch(self, *paths: Path) -> None:
        # The first stamp stays, so a file that changes while we read it is read again next time.
        self.stamps |= stamps_of(path for path in paths if str(path) not in self.stamps)

    def add(self, source: Source) -> None:
        self.watch(source.path)
        self.sources.setdefault(source.name, source)

    def files_in(self, folder: Path) -> Iterator[Path]:
        self.watch(folder)
        for parent, _, names in os.walk(folder):
            self.watch(Path(parent))
            yield from (Path(parent, name) for name in sorted(names) if is_text(name))


def find_sources(workspace: Path, checkout: Checkout | None, earlier: list[str]) -> Search:
    """`earlier` names the files of the last search, which still count if git gives no answer."""
    search = Search()
    _add_client_memory(search, workspace, checkout)
    search.watch(*(workspace / name for name in (*FILES, AGENTS_MD)))
    names = {*os.listdir(workspace), *earlier, *_tracked(workspace, checkout)}
    for folder in (".claude", ".github"):
        with suppress(OSError):
            names |= {f"{folder}/{name}" for name in os.listdir(workspace / folder)}
    for folder in (*RULE_FOLDERS, *_DECISION_FOLDERS):
        if real(workspace / folder).is_relative_to(workspace):
            found = search.files_in(workspace / folder)
            names |= {path.relative_to(workspace).as_posix() for path in found}
    texts = sorted(filter(is_text, names), key=lambda name: (name.count("/"), name))
    files = [name for name in texts if _is_worth_adopting(name) and _is_file(workspace / name)]
    for name in files:
        path = workspace / name
        if is_instructions(name):
            loaded_by = loaders_of(name, workspace, files)
            search.add(Source(name, path, "instructions", loaded_by, workspace))
        else:
            search.add(Source(name, path, "decision", set(), workspace))
            search.watch(path.parent)
    return search


def is_text(name: str) -> bool:
    return name.lower().endswith(_TEXT_SUFFIXES)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_worth_adopting(name: str) -> bool:
    *parents, file = name.lower().split("/")
    if OTHERS_CODE.intersection(parents):
        return False
    is_filed = ADR_FOLDERS.intersection(parents) and number_in(file) is not None
    is_decision = (is_filed or re.match(r"adr[-_ ]?\d", file)) and "template" not in file
    return bool(is_decision) or is_instructions(name)


def _is_file(path: Path) -> bool:
    """A broken link counts, so that it is reported."""
    return os.path.lexists(path) and not os.path.isdir(path)


def _tracked(workspace: Path, checkout: Checkout | None) -> list[str]:
    if checkout is None:
        return []
    prefix = "".join(f"{part}/" for part in workspace.relative_to(checkout.root).parts)
    try:
        names = git.names(checkout.root, time.monotonic() + GIT_SECONDS, "ls-files", "-z")
    except git.NoAnswer:
        return []
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _add_client_memory(search: Search, workspace: Path, checkout: Checkout | None) -> None:
    git_folder = real(checkout.common_dir) if checkout else None
    main_checkout = git_folder.parent if git_folder and git_folder.name == ".git" else workspace
    for client in all_clients():
        if index := client.instructions.memory_index:
            search.watch(client.folder() / index)
        if not (folder := client.instructions.memory_folder(workspace, main_checkout)):
            continue
        for path in search.files_in(folder):
            inner = path.relative_to(folder).as_posix()
            # Gemini CLI keeps drafts that nobody has accepted in `.inbox`, and skills beside them.
            if not inner.startswith((".", "skills/")):
                name = f"{client.name}:memory/{inner}"
                search.add(Source(name, path, "memory", {client.name}, real(folder)))
