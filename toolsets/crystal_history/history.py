"""The history as one call sees it.

A session is shown only while its summary may be, so capture's exclusions and expiry hold here too.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from crystal_history.conversation import Entry, conversation_file, entries_in, entry_at
from crystal_history.index import Index, Place, index_file, open_index
from crystal_host import Context
from crystal_records import Record, Vault
from crystal_records.model.where import retirement
from crystal_records.sessions.session import Session
from crystal_records.sessions.store import Sessions

if TYPE_CHECKING:
    from crystal_history.fixes import Fixes

# `setup` does not ask with --url, or once history was declined.
TURN_ON = (
    "`crystal-host setup` offers it. If that does not ask, "
    "run `crystal-host config set settings.vault.capture.history true`."
)


class History:
    def __init__(self, context: Context) -> None:
        """`context` has the vault's data."""
        self.context, self.vault = context, Vault(context)
        self.sessions = Sessions(self.vault)
        self.folder = context.data_dir / "history"
        self._settings = context.settings.capture
        self._shown: dict[str, Session | None] = {}
        self._conversations: dict[str, list[Entry]] = {}

    @property
    def is_kept(self) -> bool:
        """Whether sessions are added. It never leaves this machine, so no remote caller has one."""
        is_wanted = self._settings.enabled and self._settings.history
        return bool(is_wanted) and not self.context.caller.remote

    @property
    def exists(self) -> bool:
        return self.is_kept or (self.folder.is_dir() and not self.context.caller.remote)

    @cached_property
    def own_namespaces(self) -> list[str]:
        """Those of the workspace."""
        namespace = self.vault.namespace()
        return [namespace, *self.vault.projects.also_in(namespace)]

    def index(self) -> AbstractContextManager[Index]:
        return open_index(index_file(self.context.host.places.home))

    def file_of(self, record_id: str) -> Path:
        return conversation_file(self.folder, record_id)

    def entry_at(self, record_id: str, place: Place) -> Entry | None:
        return entry_at(self.file_of(record_id), place.offset)

    def session(self, record_id: str) -> Session | None:
        """Its summary, if the session may be shown."""
        if record_id not in self._shown:
            session = self.sessions.get(record_id)
            is_hidden = session and (session.record.private or retirement(session.record))
            is_shown = session and not is_hidden and self.sessions.is_shown(session)
            self._shown[record_id] = session if is_shown else None
        return self._shown[record_id]

    def session_here(self, record_id: str) -> Session | None:
        """Likewise, if it is still the workspace's. It may have been moved since it was indexed."""
        session = self.session(record_id)
        return session if session and session.namespace in self.own_namespaces else None

    def shown_in(self, namespaces: Sequence[str]) -> dict[str, Session]:
        """All of them, by their ids. It reads no file, so it is quicker than asking for each."""
        shown = {one.id: one for name in namespaces for one in self.sessions.latest(name)}
        self._shown |= shown
        return shown

    def conversation(self, record_id: str) -> list[Entry]:
        if record_id not in self._conversations:
            is_shown = self.exists and self.session(record_id)
            self._conversations[record_id] = entries_in(self.file_of(record_id)) if is_shown else []
        return self._conversations[record_id]

    @contextmanager
    def fixes(self) -> Iterator["Fixes"]:
        """The workspace's, as far as they are indexed."""
        from crystal_history.fixes import Fixes  # A session's start does without it.

        def summary_of(record_id: str) -> Record | None:
            session = self.session_here(record_id)
            return session.record if session else None

        with self.index() as index:
            yield Fixes(index, self.folder, self.own_namespaces, summary_of, self.context.workspace)
