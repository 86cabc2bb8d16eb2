"""Keeping sessions: in a store of their own on this machine, in the vault, or on a server."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from crystal_host import Host, ServerLink, atomic_write, short_hash
from crystal_records.access import Access
from crystal_records.backend import Backend, Change, Index
from crystal_records.markdown.frontmatter import Value
from crystal_records.model.reach import SESSIONS_PREFIX
from crystal_records.model.record import SESSION_TYPE, Record
from crystal_records.model.where import Where, current
from crystal_records.search.scoring import Hit
from crystal_records.sessions import body
from crystal_records.sessions.session import Session, digest_of
from crystal_records.storage.opening import has_session_store, session_store
from crystal_records.vault import Vault
from crystal_records.writing.moving import Move, records_in
from crystal_records.writing.writer import Writer, operation


@dataclass
class SessionStore:
    """Where sessions are kept: the local store or the vault, with either backend."""

    access: Access
    is_shared: bool

    @property
    def backend(self) -> Backend:
        return self.access.backend

    def get(self, key: str) -> Session | None:
        found = self.access.read(key)
        is_session = found and found[0].type == SESSION_TYPE
        return Session(found[0], self.is_shared) if found and is_session else None

    def listed(self, where: Where, written_since: float = 0) -> list[Session]:
        allowed = self.access.allowed(where)

        def written_lately(index: Index) -> list[Record]:
            records: list[Record] = []
            # The first page is small, since usually little has been written.
            while page := index.listed(allowed, "changed", len(records) + 1, len(records)):
                records += page
                if page[-1].modified_ns < written_since * 10**9:
                    break
            return records

        return [Session(record, self.is_shared) for record in self.backend.ask(written_lately)]

    def count(self, where: Where) -> int:
        allowed = self.access.allowed(where)
        return sum(self.backend.ask(lambda index: index.count_by_type(allowed)).values())

    def search(self, where: Where, query: str, limit: int) -> list[tuple[Session, Hit]]:
        # Ranking is slow to import, and a session's start never searches.
        from crystal_records.search import ranking

        allowed = self.access.allowed(where)
        hits = self.backend.ask(lambda index: ranking.rank(index, allowed, query, limit))
        return [(Session(hit.record, self.is_shared), hit) for hit in hits]

    def namespaces(self) -> list[str]:
        names = self.access.namespaces()
        return [
            name.removeprefix(SESSIONS_PREFIX) for name in names if name.startswith(SESSIONS_PREFIX)
        ]

    def writing(self) -> AbstractContextManager[Writer]:
        return operation(self, reads=False)


class Sessions:
    """The sessions that one call may see. A `namespace` here is the workspace's own."""

    def __init__(self, vault: Vault) -> None:
        self._context, self._settings = vault.context, vault.settings.capture
        self._vault, self._shared = vault, SessionStore(vault.access, is_shared=True)

    @property
    def kept_since(self) -> datetime:
        return datetime.now(UTC) - timedelta(days=self._settings.keep_days)

    def is_shown(self, session: Session) -> bool:
        """Its file may outlast its time, and its folder may have been excluded since."""
        return not (session.has_expired(self.kept_since) or self._settings.excludes(session.folder))

    def namespaces(self) -> list[str]:
        return sorted({name for store in self._stores() for name in store.namespaces()})

    def latest(self, namespace: str, *, since: datetime | None = None) -> list[Session]:
        """The last active first."""
        kept = self.with_excluded(namespace, since=since)
        return [session for session in kept if not self._settings.excludes(session.folder)]

    def with_excluded(
        self, namespace: str, *, branch: str | None = None, since: datetime | None = None
    ) -> list[Session]:
        """Also those of excluded folders, which a person must be able to find and forget."""
        where = sessions_in([namespace]).but(branch=branch)
        found: dict[str, Session] = {}
        for store in self._stores():
            # The index cannot order by activity, but a record is written after its session acts.
            for session in store.listed(where, since.timestamp() if since else 0):
                found.setdefault(session.id, session)
        recent = (s for s in found.values() if not since or s.last_active >= since)
        kept = (session for session in recent if not session.has_expired(self.kept_since))
        return sorted(kept, key=lambda s: (s.last_active, s.started), reverse=True)

    def search(
        self, namespaces: Sequence[str], query: str, limit: int
    ) -> list[tuple[Session, Hit]]:
        """The sessions that match closely, by their words, best first."""
        found: dict[str, tuple[Session, Hit]] = {}
        for store in self._stores() if namespaces else ():
            for session, hit in store.search(sessions_in(namespaces), query, limit):
                if not hit.weak and session.has_work and self.is_shown(session):
                    found.setdefault(session.id, (session, hit))
        best = sorted(found.values(), key=lambda pair: (pair[1].exact, pair[1].score), reverse=True)
        return best[:limit]

    def count(self, namespaces: Sequence[str]) -> int:
        return sum(store.count(sessions_in(namespaces)) for store in self._stores() if namespaces)

    def written_since(self, modified_ns: int) -> list[Session]:
        """Those of any namespace whose record was written later, by capture or by hand."""
        if not (names := self.namespaces()):
            return []
        found = (store.listed(sessions_in(names), modified_ns / 10**9) for store in self._stores())
        return [s for some in found for s in some if s.record.modified_ns > modified_ns]

    def get(self, key: str) -> Session | None:
        """The session with this id or short code."""
        return next(filter(None, (store.get(key) for store in self._stores())), None)

    def has_file(self, path: str) -> bool:
        """Whether a record's file is still there, even if it cannot be used."""
        return any(store.backend.exists(path) for store in self._stores())

    def is_deleted(self, record_id: str, path: str) -> bool:
        """Whether the record that was saved at `path` is gone, and not merely renamed."""
        return not (self.has_file(path) or self.get(record_id))

    def save(
        self,
        namespace: str,
        started: datetime,
        fields: Mapping[str, Value],
        parts: body.Parts,
        parts_before: body.Parts,
    ) -> Session:
        """Add or update the session whose id is in `fields`, keeping what a person has edited.

        A session that began unshared stays so.
        """
        key, namespace = str(fields["id"]), self._vault.claim(namespace)
        is_shared = self._settings.share and not (self._has_local() and self._local.get(key))
        with (self._shared if is_shared else self._local).writing() as writer:
            old = writer.load(key)
            is_edited = old is not None and Session(old, is_shared).is_edited
            if old is None:
                record = _create(writer, namespace, started, fields, body.joined(parts))
            else:
                kept = {"id", "title"} if is_edited else {"id"}
                if is_edited and not parts_before:
                    # With the bookmark lost, what was edited out cannot be told from what is new.
                    kept |= {"changed_files", "unfinished_command"}
                changed = {name: fields[name] for name in fields.keys() - kept}
                record = writer.update(old, changed, _updated(old, is_edited, parts_before, parts))
            if not is_edited:
                record = writer.update(record, {"captured": digest_of(record)})
        return Session(record, is_shared)

    def receive(
        self, namespace: str, started: datetime, fields: Mapping[str, Value], content: str
    ) -> Record:
        """Add or replace a session that was captured on another machine."""
        namespace = self._vault.claim(namespace)
        with self._shared.writing() as writer:
            if old := writer.load(str(fields["id"])):
                return writer.update(old, fields, content)
            return _create(writer, namespace, started, fields, content)

    def forget(self, keys: Sequence[str]) -> None:
        """Delete sessions for good."""
        for store in self._stores():
            if not (ids := [session.id for session in map(store.get, keys) if session]):
                continue
            with store.writing() as writer:
                for record, data in filter(None, map(store.access.read, ids)):
                    writer.changes[record.path] = Change(record.path, data, None)
            store.backend.erase_traces(ids)

    def move(self, source: str, target: str, ids: Container[str] | None = None) -> int:
        """Move a namespace's sessions to another, or only those with these ids."""
        count = 0
        for store in self._stores():
            records = records_in(store.backend, SESSIONS_PREFIX + source)
            if paths := [record.path for record in records if ids is None or record.id in ids]:
                with store.writing() as writer:
                    Move(writer, SESSIONS_PREFIX + target).stage(paths)
            count += len(paths)
        return count

    def rebuild_index(self) -> None:
        """That of the unshared sessions."""
        if self._has_local():
            self._local.backend.rebuild()
            self._local.backend.erase_traces([])

    def expired_here(self, cutoff: datetime) -> list[str]:
        """The ids of the unshared sessions that have expired."""
        if not (self._has_local() and (names := self._local.namespaces())):
            return []
        everything = sessions_in(names).but(current=False, private=True, not_statuses=())
        begun_before = everything.but(created_within=(date(1970, 1, 1), cutoff.date()))
        return [old.id for old in self._local.listed(begun_before) if old.has_expired(cutoff)]

    def _stores(self) -> list[SessionStore]:
        return [self._local, self._shared] if self._has_local() else [self._shared]

    def _has_local(self) -> bool:
        return has_session_store(self._context)

    @cached_property
    def _local(self) -> SessionStore:
        backend = session_store(self._context)
        return SessionStore(Access(self._context, backend, self._vault.projects), is_shared=False)


def _create(
    writer: Writer, namespace: str, started: datetime, fields: Mapping[str, Value], content: str
) -> Record:
    # The title quotes a request, which a person could never edit out of the file's name.
    typed = {**fields, "title": fields["agent"], "memory_type": SESSION_TYPE}
    record = writer.create(SESSIONS_PREFIX + namespace, "note", typed, content, created=started)
    return writer.update(record, {"title": fields["title"]})


def sessions_in(namespaces: Sequence[str]) -> Where:
    first, *others = (SESSIONS_PREFIX + name for name in namespaces)
    return current(first, also_in=others, types=[SESSION_TYPE])


def _updated(old: Record, is_edited: bool, before: body.Parts, parts: body.Parts) -> str:
    content = body.joined(parts)
    if not is_edited and body.EDITED_OUT not in content:
        return content
    edited = body.split(old.content)
    before = before or body.without_later_turns(parts, edited)
    return body.joined(body.merged(before, edited, parts))


class Sent(NamedTuple):
    """A session's copy on a server. This machine keeps one small file for each."""

    record_id: str
    record_path: str
    digest: str
    """Of what was last sent."""

    server_code: str
    url: str
    token_env: str
    repo: str

    @property
    def server(self) -> ServerLink:
        return ServerLink(self.url, self.token_env, self.repo)

    def keep(self, host: Host) -> None:
        atomic_write(self._file(host), json.dumps(self._asdict()).encode())

    def drop(self, host: Host) -> None:
        self._file(host).unlink(missing_ok=True)

    def _file(self, host: Host) -> Path:
        name = short_hash(ascii([self.url, self.server_code]))
        return _sent_folder(host) / f"{name}.json"


def all_sent(host: Host) -> Iterator[Sent]:
    for file in _sent_folder(host).glob("*.json"):
        with suppress(OSError, ValueError, TypeError):
            yield Sent(**json.loads(file.read_bytes()))


def _sent_folder(host: Host) -> Path:
    return host.places.state / "capture" / "sent"
