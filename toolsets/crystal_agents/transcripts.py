"""Finding any client's transcripts, and reading them as events.

Every session's start looks for them, so this opens few files.
"""

import stat
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from crystal_agents.clients import CLIENT_NAMES, all_clients, client_named
from crystal_agents.events import Cursor, Event, Transcript
from crystal_agents.json_lines import Unreadable

__all__ = ["Transcript", "read", "transcript_at", "transcript_folders", "transcripts_in"]


def read(source: Transcript, cursor: Cursor, last_bytes: int | None = None) -> Iterator[Event]:
    """The events after `cursor`, with a `Checkpoint` first and after each record.

    With `last_bytes`, it skips to that far from the end. Raises OSError.
    """
    if module := _reader_module(source.client):
        yield from module.Reader.read(source, cursor, last_bytes)


def transcripts_in(workspace: Path, since: float) -> Iterator[Transcript]:
    """Those of sessions in or below `workspace` that changed since then, newest first.

    A file is opened only when the caller comes to it, so stopping early saves the rest.
    """
    spellings = {workspace.absolute(), workspace.resolve()}
    changed = {
        (modified, client.name, path)
        for client in all_clients()
        if client.transcripts
        for spelling in spellings
        for path in client.transcripts.candidates(spelling)
        if (modified := _modified(path)) >= since
    }
    for _, client, path in sorted(changed, reverse=True):
        transcript = transcript_at(client, path)
        if transcript and any(map(Path(transcript.folder).is_relative_to, spellings)):
            yield transcript


def transcript_at(client: str, path: Path | str, *, subagents: bool = False) -> Transcript | None:
    """None if the client has no reader, or the file is missing or does not yet name its folder.

    Without `subagents`, None for a subagent's too.
    """
    path, module = Path(path), _reader_module(client)
    try:
        status = path.stat()
        if not (module and stat.S_ISREG(status.st_mode)):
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


def _reader_module(client: str) -> ModuleType | None:
    transcripts = client_named(client).transcripts if client in CLIENT_NAMES else None
    return import_module(f"crystal_agents.readers.{transcripts.reader}") if transcripts else None


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return -1
