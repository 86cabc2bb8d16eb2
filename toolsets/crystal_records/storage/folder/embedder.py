"""Embedding a folder's records, in the order of their rows."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crystal_host import Deadline, LockBusy, locked
from crystal_records.backend import Meaning, Progress
from crystal_records.search.reading import to_embed
from crystal_records.storage.folder.database import Database, DatabaseLost, locked_if_possible
from crystal_records.storage.indexing.embedding import TURN_SECONDS, BaseEmbedder

if TYPE_CHECKING:
    from concurrent.futures import Future

    from crystal_records.storage.folder.vectors import Shortlister, Vectors
    from crystal_records.storage.indexing.embedding_model import Model


class Embedder(BaseEmbedder):
    def __init__(
        self,
        model_name: str,
        home: Path,
        cache: Path,
        index: Database,
        is_complete: Callable[[int], bool],
    ) -> None:
        super().__init__(model_name, home)
        self._cache, self._index, self._is_complete = cache, index, is_complete
        self._vectors: Vectors | None = None
        self._generations = (0, 0)
        self._done = 0
        self._shortlister: Shortlister | None = None

    def embed_new(self, deadline: Deadline, progress: Progress | None = None) -> None:
        model = self._loaded_model()
        total = self._left() if progress else 0
        while deadline.remaining() and (rows := self._next_rows()):
            try:
                with locked_if_possible(self._cache / "lock", deadline):
                    self._take_turn(model, rows)
            except DatabaseLost:
                continue
            if progress:
                progress(total - self._left(), total)

    def not_embedded(self) -> int:
        digests = self._digests()
        known = self._vectors.signs(digests) if self._vectors else {}
        return sum(digest not in known for digest in digests)

    def drop_unused(self) -> None:
        if self._vectors:
            # Under the lock, or a vector made after the index was read would be dropped for good.
            with suppress(LockBusy, DatabaseLost), locked(self._cache / "lock"):
                digests = self._digests()
                # An index that another process has just begun anew lacks records that exist.
                if self._is_complete(self._index.generation()):
                    self._vectors.keep_only(digests)

    def is_behind(self, namespaces: Sequence[str]) -> bool:
        return self._shortlister is None or self._shortlister.is_behind(namespaces)

    def close(self) -> None:
        if self._vectors:
            self._vectors.database.close()

    def _meaning_of(
        self, question: Future[Any], namespaces: Sequence[str], deadline: Deadline
    ) -> Meaning:
        from crystal_records.storage.folder.vectors import EmbeddedQuestion, Shortlister

        assert self._vectors
        self._notice_rebuilds()
        shortlister = self._shortlister or Shortlister(self._index, self._vectors)
        self._shortlister = shortlister
        return EmbeddedQuestion(question, self._vectors, shortlister, namespaces)

    def _prepare_for(self, model: Model) -> None:
        from crystal_records.storage.folder.vectors import Vectors

        self._vectors = Vectors(self._cache / model.fingerprint)

    def _has_work(self) -> bool:
        return bool(self._left())

    def _digests(self) -> list[int]:
        return [digest for (digest,) in self._index.rows("SELECT digest FROM records")]

    def _left(self) -> int:
        self._notice_rebuilds()
        return int(self._index.rows("SELECT count(*) FROM records WHERE n > ?", [self._done])[0][0])

    def _notice_rebuilds(self) -> None:
        if self._vectors is None:
            return
        now = self._index.generation(), self._vectors.database.generation()
        if now != self._generations:
            self._generations, self._done, self._shortlister = now, 0, None

    def _next_rows(self) -> list[tuple[int, int]]:
        self._notice_rebuilds()
        sql = "SELECT n, digest FROM records WHERE n > ? ORDER BY n LIMIT 500"
        return self._index.rows(sql, [self._done])

    def _take_turn(self, model: Model, rows: list[tuple[int, int]]) -> None:
        assert self._vectors
        generations, stop = self._generations, time.monotonic() + TURN_SECONDS
        known = set(self._vectors.signs(digest for _, digest in rows))
        for n, digest in rows:
            if digest not in known:
                for title, content in self._index.rows(
                    "SELECT title, content FROM texts JOIN records USING (n) "
                    "WHERE n = ? AND digest = ?",
                    [n, digest],
                ):
                    self._vectors.add(digest, model.embed(to_embed(title, content)))
                    known.add(digest)
            if generations == self._generations:
                self._done = n
            if time.monotonic() > stop:
                return
