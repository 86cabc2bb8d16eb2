"""Finding any client's transcripts, and reading them as events.

Every session's start looks for them, so this opens few files.
"""

import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import islice, tee
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from crystal_agents.clients import CLIENT_NAMES, all_clients, client_named
from crystal_agents.events import (
    Activity,
    CallEnded,
    Checkpoint,
    Cursor,
    Edit,
    Event,
    Message,
    Problem,
    Restart,
    Transcript,
    TurnState,
    Unreadable,
)
from crystal_agents.settings import is_within, small_file
from crystal_host.home.repository import common_dir, git_root, is_below_any

MAX_HELD_BYTES = 16 * 2**20


class Candidate(NamedTuple):
    modified: float
    client: str
    path: Path
    listed: Transcript | None = None
    """Set for a session in a shared file. A file of its own has not been opened yet."""


def read(source: Transcript, cursor: Cursor, last_bytes: int | None = None) -> Iterator[Event]:
    """The events after `cursor`, with a `Checkpoint` first and then at short intervals.

    Private text is taken out, also where it is repeated. With `last_bytes`, it skips to that
    far from the end. Raises OSError.
    """
    if not (module := _reader_module(source.client)):
        return
    found = module.Reader.read(source, cursor, last_bytes)
    if source.events is not None and source.size <= MAX_HELD_BYTES and not (cursor or last_bytes):
        found = source.events or _filling(source.events, found)
    yield from _outside(source.excluded, found) if source.excluded else found


def _outside(folders: list[str], found: Iterable[Event]) -> Iterator[Event]:
    """A session may move into an excluded folder, or edit a file there from elsewhere."""
    is_excluded = cache(lambda path: os.path.isabs(path) and is_below_any(path, folders))
    is_inside = False
    for event in found:
        if isinstance(event, Activity) and event.folder:
            is_inside = is_excluded(event.folder)
        is_left_out = is_inside or (isinstance(event, Edit) and is_excluded(event.path))
        if not is_left_out or isinstance(event, Checkpoint | Restart | CallEnded | TurnState):
            yield event


def _filling(held: list[Event], events: Iterator[Event]) -> Iterator[Event]:
    """`held` stays empty if the reading fails or is given up."""
    events, copy = tee(events)
    yield from events
    held.extend(copy)


def transcripts_in(
    workspace: Path, since: float, is_wanted: Callable[[Candidate], bool] = bool
) -> Iterator[Transcript]:
    """Those of sessions in or below `workspace` that changed since then, newest first.

    The same folder in the repository's other worktrees counts too. A file is opened only when the
    caller comes to it and it `is_wanted`, so stopping early saves the rest.
    """
    folders = _counterparts(workspace)
    for found in _candidates(folders, since):
        if not is_wanted(found):
            continue
        transcript = found.listed or transcript_at(found.client, found.path)
        if transcript and is_within(transcript.folder, folders):
            yield transcript


def unreadable_transcripts(workspace: Path, since: float) -> list[tuple[str, Path, str]]:
    """The files that `transcripts_in` passes over unread, each with its client and the reason."""
    folders = _counterparts(workspace)
    missed = [
        (client, path, "it names no folder")
        for _, client, path, listed in _candidates(folders, since)
        if not (listed or transcript_at(client, path, subagents=True))
        and _is_missed(client, path, folders)
    ]
    for client, file in _shared_files(folders, since):
        try:
            _listing(client, file, "")
        except (OSError, ValueError, Unreadable) as error:
            missed.append((client, file, getattr(error, "strerror", None) or str(error)))
    return missed


def transcript_at(client: str, path: Path | str, *, subagents: bool = False) -> Transcript | None:
    """None if the client has no reader, or the file is missing or does not yet name its folder.

    Without `subagents`, None for a subagent's too. Raises TimeoutError for a locked database.
    """
    path, module = Path(path), _reader_module(client)
    if os.path.isfile(path.parent):
        sessions = _sessions_in(client, path.parent, path.name)
        wanted = (one for one in sessions if one.path == path and (subagents or not one.parent))
        return next(wanted, None)
    try:
        status = path.stat()
        if not (module and stat.S_ISREG(status.st_mode) and hasattr(module, "header")):
            return None
        folder, session, parent = module.header(path)
    except (OSError, ValueError, Unreadable):
        return None
    if not folder or (parent and not subagents):
        return None
    return Transcript(client, path, status.st_size, status.st_mtime, folder, session, parent)


def transcript_folders() -> tuple[Path, ...]:
    """The folders of the clients whose transcripts we read."""
    return tuple(client.folder() for client in all_clients() if client.transcripts)


def _counterparts(workspace: Path) -> set[Path]:
    """Both spellings of the workspace, and its place in each worktree of its repository."""
    real = workspace.resolve()
    folders = {workspace.absolute(), real}
    if root := git_root(real):
        common = common_dir(root)
        tops = [common.parent] if common.name == ".git" else []
        for link in common.glob("worktrees/*/gitdir"):
            if target := os.fsdecode(small_file(link)).strip():
                tops.append(Path(os.path.normpath(link.parent / target)).parent)
        folders.update(top / real.relative_to(root) for top in tops)
    return folders


def _candidates(folders: set[Path], since: float) -> list[Candidate]:
    changed = [
        Candidate(modified, client.name, path)
        for client in all_clients()
        if client.transcripts
        for path in client.transcripts.candidates(folders)
        if (modified := _modified(path)) >= since
    ]
    changed += [
        Candidate(one.modified, client, one.path, one)
        for client, file in _shared_files(folders, since)
        for one in _sessions_in(client, file)
        if one.modified >= since and not one.parent and is_within(one.folder, folders)
    ]
    return sorted(changed, key=lambda found: found[:3], reverse=True)


def _shared_files(folders: set[Path], since: float) -> list[tuple[str, Path]]:
    return [
        (client.name, file)
        for client in all_clients()
        if client.transcripts
        for file in client.transcripts.shared_files(folders)
        # A database's latest changes are in the file beside it.
        if os.path.isfile(file) and max(_modified(file), _modified(Path(f"{file}-wal"))) >= since
    ]


def _sessions_in(client: str, file: Path, name: str = "") -> list[Transcript]:
    try:
        return _listing(client, file, name)
    except TimeoutError:
        if name:
            raise  # Or a session whose database is locked would pass for deleted.
        return []
    except (OSError, ValueError, Unreadable):
        return []


def _listing(client: str, file: Path, name: str) -> list[Transcript]:
    sessions_in = getattr(_reader_module(client), "sessions_in", None)
    return list(sessions_in(file, name)) if sessions_in else []


def _is_missed(client: str, path: Path, folders: set[Path]) -> bool:
    """Not if it is another folder's, or if the client has written only bookkeeping to it."""
    # Slow to import, and a session's start seldom has a transcript to read.
    from crystal_agents.json_lines import opened

    if not path.is_file():
        return False
    try:
        with opened(path) as file:
            head = file.read(2**16).decode(errors="replace")
        if "cwd" in head and not any(json.dumps(str(f))[1:-1] in head for f in folders):
            return False
        found = islice(read(Transcript(client, path, 0, 0, folder=""), {}), 100)
        return any(isinstance(event, Problem | Message) for event in found)
    except OSError:
        return True


def _reader_module(client: str) -> ModuleType | None:
    if client in CLIENT_NAMES and client_named(client).transcripts:
        return import_module(f"crystal_agents.readers.{client.replace('-', '_')}")
    return None


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return -1
