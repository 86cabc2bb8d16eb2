"""Which of a workspace's adopted files are one person's, and not the project's."""

import json
import posixpath
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from crystal_agents.instructions import IMPORT
from crystal_host import decode_text
from crystal_host.util import git
from crystal_records.model.adopted import file_of, has_personal_name
from crystal_records.staleness.checkout import Checkout

GIT_SECONDS = 2

_LOADED_WITHOUT_IMPORT = ("claude.md", "agents.md", "gemini.md")


def personal_files(workspace: Path, names: Collection[str]) -> set[str]:
    """Those that are named so or that git ignores, and what only they import.

    Raises NoAnswer if git cannot tell.
    """
    personal = set(filter(has_personal_name, names))
    targets = {name: (workspace / name).resolve() for name in names if (workspace / name).is_file()}
    ignored = _ignored(workspace, targets.values())
    personal |= {name for name, path in targets.items() if path in ignored}
    imported = _with_imports(personal, targets)
    imported = {name for name in imported if Path(name).name.lower() not in _LOADED_WITHOUT_IMPORT}
    if imported - personal:
        shared = {name: path for name, path in targets.items() if name not in personal}
        imported -= _with_imports(shared.keys() - imported, shared)
    return personal | imported


def personal_files_by_record(ledgers: Path) -> dict[str, set[str]]:
    """For the id of each record adopted here, the personal files of its workspace as it is now.

    A record does not say so itself if an older release adopted it, or its file was ignored later.
    """
    found: dict[str, set[str]] = {}
    for file in ledgers.glob("*.json"):
        with suppress(OSError, ValueError, TypeError, KeyError, StopIteration):
            ledger = json.loads(file.read_bytes())
            watched = [Path(path) for path in ledger["stamps"]]
            # Each workspace is watched for this name, before any of its subfolders.
            workspace = next(path.parent for path in watched if path.name == ".cursorrules")
            names = {file_of(at) for seen in ledger["sightings"].values() for at in seen["places"]}
            inside = (path for path in watched if path.is_relative_to(workspace))
            names |= {path.relative_to(workspace).as_posix() for path in inside}
            with suppress(git.NoAnswer):
                names = personal_files(workspace, names)
            for record_id in ledger["sightings"]:
                found[record_id] = found.get(record_id, set()) | names
    return found


def _ignored(workspace: Path, files: Collection[Path]) -> set[Path]:
    if not (checkout := Checkout.holding(workspace)):
        return set()
    root, until = checkout.root.resolve(), time.monotonic() + GIT_SECONDS
    inside = [str(path) for path in files if path.is_relative_to(root)]
    command = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *inside)
    return {root / name for name in git.names(root, until, *command)} if inside else set()


def _with_imports(names: Collection[str], files: dict[str, Path]) -> set[str]:
    found = list(names)
    for name in found:
        with suppress(KeyError, OSError, ValueError):
            for written in IMPORT.findall(decode_text(files[name].read_bytes())[0]):
                path = posixpath.normpath(posixpath.join(posixpath.dirname(name), written))
                target = (files[name].parent / written).resolve()
                found += [
                    other
                    for other, file in files.items()
                    if other not in found and (other == path or file == target)
                ]
    return set(found)
