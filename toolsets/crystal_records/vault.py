"""The vault as one call sees it. This is what the tool sets use."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from crystal_host import Context, Deadline, HostError, ToolError, redact
from crystal_records.local.index import graph, queries
from crystal_records.local.index.database import Database, DatabaseLost
from crystal_records.local.index.queries import Where
from crystal_records.local.scan import read_bytes
from crystal_records.local.store import open_store
from crystal_records.markdown.document import Document
from crystal_records.markdown.yaml_text import Unusable
from crystal_records.model.names import folder_of
from crystal_records.model.record import Record
from crystal_records.namespace import default_namespace
from crystal_records.search import candidates, ranking
from crystal_records.search.ranking import Hit
from crystal_records.settings import Settings
from crystal_records.writer import Writer

P = ParamSpec("P")
T = TypeVar("T")

# Clients give up on a call after about a minute.
INDEX_WAIT_SECONDS = 30
EMBED_SECONDS = 2

REDACTED = "Secrets were redacted before saving."

_WIKILINK = re.compile(r"\[\[([^\[\]|#]++)[^\[\]]*+\]\]")


class Vault:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.settings: Settings = context.settings
        self.store = context.use(open_store)
        self.root = self.store.root
        self.reaches_private = context.caller.remote is None or context.caller.remote.private
        self._redacted = False

    def namespace(self, given: str | None = None) -> str:
        return self.redact(given or default_namespace(self.context))

    def redact(self, text: str) -> str:
        clean = redact(text) if self.settings.redact_secrets else text
        self._redacted |= clean != text
        return clean

    def saved(self, reply: str) -> str:
        """A write's reply, which says so if anything was redacted."""
        return f"{reply}\n{REDACTED}" if self._redacted else reply

    def catch_up(
        self, seconds: float | None, progress: Callable[[int, int], None] | None = None
    ) -> bool:
        """Index what has changed, for at most `seconds`. Returns whether that was enough.

        After this, reading never waits; so if it returns False, say that answers may be partial.
        """
        done = self.store.catch_up(Deadline(seconds, parent=self.context.deadline), progress)
        self.store.caught_up[self.context.deadline] = done
        return done

    @property
    def is_partial(self) -> bool:
        """Whether this call chose to go on with an index that is not complete."""
        return self.store.caught_up.get(self.context.deadline) is False

    def rebuild(self, progress: Callable[[int, int], None] | None = None) -> None:
        """Make the index and the index notes anew from the files."""
        self.store.database.replace()
        self.catch_up(None, progress)
        self.store.notes_are_stale(map(folder_of, self.namespaces()))
        self.store.write_notes()

    def get(self, key: str) -> Record | None:
        """The record with this id or short code, read from its file."""
        found = self.read(key)
        return found[0] if found else None

    def read(self, key: str) -> tuple[Record, bytes] | None:
        """Like `get`, with the file's bytes."""
        for path in self._ask(queries.locate, key):
            with suppress(FileNotFoundError):
                try:
                    data, status = read_bytes(self.root, path)
                    record = Record.of(path, Document.parse(data), status.st_mtime_ns)
                except Unusable as reason:
                    if not self.reaches_private and self._may_be_private(path):
                        continue
                    raise ToolError(f"{path} cannot be used: {reason}. Mend the file.") from None
                if key.lower() in (record.id.lower(), record.code.lower()) and self.shows(record):
                    return record, data
        return None

    def at(self, path: str) -> Record | None:
        """The record in this file, as the index has it."""
        record = self._ask(queries.at, path)
        return record if record and self.shows(record) else None

    def shows(self, record: Record) -> bool:
        """Whether this call may have the record at all."""
        if record.kind in self._kinds_off():
            return False
        if self.reaches_private:
            return True
        is_archive = record.type == "task_archive"
        return not (
            record.private or (is_archive and self._ask(queries.copies_private, record.path))
        )

    def without_private_links(self, text: str, source: str) -> str:
        """A frontmatter value of the file `source`, as this call may see it."""

        def shown(link: re.Match[str]) -> str:
            hidden = self._ask(graph.leads_to_private, link[1].strip().removesuffix(".md"), source)
            return "(not shown)" if hidden else link[0]

        return text if self.reaches_private else _WIKILINK.sub(shown, text)

    def archives(self, task: Record) -> list[str]:
        return self._ask(queries.archives, task)

    def newest(self, where: Where, limit: int, offset: int = 0) -> list[Record]:
        return self._ask(queries.listed, self._allowed(where), queries.NEWEST, limit, offset)

    def most_important(self, where: Where, limit: int) -> list[Record]:
        return self._ask(queries.listed, self._allowed(where), queries.IMPORTANT, limit, 0)

    def most_urgent(self, where: Where, limit: int, offset: int = 0) -> list[Record]:
        """Tasks by status, then priority, then age."""
        return self._ask(queries.listed, self._allowed(where), queries.URGENT, limit, offset)

    def count_all(self) -> int:
        """The records of every namespace, private ones too."""
        return sum(self.count(Where(name, private=True)) for name in self.namespaces())

    def count_by_type(self, where: Where) -> dict[str, int]:
        return self._ask(queries.count_by_type, self._allowed(where))

    def count(self, where: Where) -> int:
        return self._ask(queries.count, self._allowed(where))

    def matching(
        self, where: Where, query: str, limit: int, offset: int = 0, still_typing: bool = False
    ) -> list[Record]:
        """Records that hold every word of the query, the last of which may be unfinished."""
        return self._ask(queries.matching, self._allowed(where), query, limit, offset, still_typing)

    def rank(self, where: Where, query: str, limit: int) -> list[Hit]:
        """The records that best answer a question, by its words alone."""
        return self._ask(ranking.rank, self._allowed(where), query, limit)[:limit]

    def recall(self, where: Where, query: str, limit: int) -> tuple[list[Hit], str | None]:
        """Like `rank`, by meaning too, and not cut at `limit`. Also says what held that back."""
        embedder, meaning, caveat = self.store.embedder, None, None
        if embedder:
            self._wait_for_index()
            if not self.context.host.serving and embedder.load(may_download=False):
                # A single command has no background, so it does a little of the work itself.
                with suppress(HostError):
                    embedder.embed_new(Deadline(EMBED_SECONDS))
            meaning = embedder.meaning(query, where.namespace)
        hits = self._ask(ranking.rank, self._allowed(where), query, limit, meaning)
        if embedder and embedder.failure:
            caveat = f"Matched by words only: {embedder.failure}. Run `crystal-host vault reindex`."
        elif embedder and (meaning.shortlister.behind if meaning else self.newest(where, 1)):
            caveat = "Some records matched by words only: embedding is still under way."
        return hits, caveat

    def similar(self, where: Where, title: str, content: str) -> Record | None:
        """A record much like this one. A server does not wait for its index to answer this."""
        if self.context.host.serving and not self.catch_up(1):
            del self.store.caught_up[self.context.deadline]
            return None
        return self._ask(candidates.similar, self._allowed(where), title, content)

    def links(self, record: Record) -> graph.Links:
        return self._ask(graph.links_of, self.root, record.path, self.reaches_private)

    def resolve(self, target: str, source: str) -> str | None:
        """The path that a link in the file `source` leads to."""
        return self._ask(graph.resolve, target, source)

    def issues(self) -> list[tuple[str, str]]:
        issues = self._ask(queries.issues, self._kinds_off())
        if self.reaches_private:
            return issues
        return [
            (path, reason.partition(" (also at ")[0])
            for path, reason in issues
            if not self._may_be_private(path)
        ]

    def namespaces(self) -> list[str]:
        return self._ask(queries.namespaces)

    @contextmanager
    def writing(self, *, reads: bool = True) -> Iterator[Writer]:
        """Lock the vault for one operation, and commit it if the block ends without an error.

        With `reads=False` the operation does not wait for the index, and must load nothing.
        """
        if reads:
            self._wait_for_index()
        with self.store.disk.lock(self.context.deadline) as undone:
            self.store.wrote(undone)
            writer = Writer(self)
            yield writer
            try:
                if writer.changes:
                    self.store.disk.commit(list(writer.changes.values()), self.context.deadline)
            finally:
                self.store.wrote(writer.changes)

    def _may_be_private(self, path: str) -> bool:
        """An unusable file's frontmatter cannot be trusted, so the word anywhere in it counts."""
        try:
            # Without zero bytes, UTF-16 reads as ASCII.
            return b"private" in read_bytes(self.root, path)[0].replace(b"\0", b"").lower()
        except (OSError, Unusable):
            return True

    def _kinds_off(self) -> tuple[str, ...]:
        return () if self.settings.features.receipts else ("receipt",)

    def _allowed(self, where: Where) -> Where:
        if not self.reaches_private:
            where = replace(where, private=False, copies_of_private=False)
        return replace(where, not_kinds=(*where.not_kinds, *self._kinds_off()))

    def _wait_for_index(self) -> None:
        tried = self.context.deadline in self.store.caught_up
        if not (tried or self.store.is_fresh or self.catch_up(INDEX_WAIT_SECONDS)):
            del self.store.caught_up[self.context.deadline]
            self.context.deadline.check()
            raise ToolError(
                f"The vault's index is still being built, with {self.store.files_left:,} files to "
                "go, so an answer would be incomplete. Try again shortly."
            )

    def _ask(
        self, query: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Query a complete index, rebuilding it first if it turns out to be lost."""
        database = self.store.database
        for _ in range(3):
            self._wait_for_index()
            generation = database.generation()
            # Another process may have replaced the index at any moment since it was checked.
            if self.is_partial or self.store.is_complete(generation):
                with suppress(DatabaseLost), database.snapshot():
                    answer = query(database, *args, **kwargs)
                    if generation == database.generation():
                        return answer
            self.store.caught_up.pop(self.context.deadline, None)
        raise DatabaseLost
