"""Comparing a question's embedding with the records'."""

import threading
from array import array
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crystal_records.local.index.database import Database, DatabaseLost
from crystal_records.local.index.vectors import Vectors, sign_bits
from crystal_records.model.record import Record

SHORTLIST = 400
PAGE = 2000


class Shortlister:
    """One namespace's sign bits, in memory: 48 bytes a passage with the default model.

    Records are embedded in row order, so one row number says how much has been loaded.
    Rows that have since gone stay here, and are dropped when the index is asked about them.
    """

    def __init__(self, index: Database, vectors: Vectors, namespace: str) -> None:
        self.behind = False
        self._index, self._vectors, self._namespace = index, vectors, namespace
        self._lock = threading.Lock()
        self._bits, self._owners = bytearray(), array("q")

    def nearest(self, question: NDArray[np.float32]) -> list[int]:
        wanted = sign_bits(question[None]).view(np.uint64)[0]
        with self._lock:
            with suppress(DatabaseLost):
                self._load(wanted.nbytes)
            if not self._owners:
                return []
            columns = np.frombuffer(self._bits, np.uint64).reshape(-1, len(wanted)).T
            distances = np.zeros(len(self._owners), np.uint16)
            for column, word in zip(columns, wanted, strict=True):
                distances += np.bitwise_count(column ^ word)
            # While a view of them exists, the bytes cannot grow.
            del columns, column
            closest = np.argsort(distances, kind="stable")[:SHORTLIST]
            return list(dict.fromkeys(self._owners[row] for row in closest.tolist()))

    def _load(self, width: int) -> None:
        self.behind = True
        while rows := self._index.rows(
            "SELECT n, digest FROM records WHERE n > ? AND +namespace = ? ORDER BY n LIMIT ?",
            [self._owners[-1] if self._owners else 0, self._namespace, PAGE],
        ):
            signs = self._vectors.signs(digest for _, digest in rows)
            for n, digest in rows:
                if digest not in signs:
                    return
                self._bits += signs[digest]
                self._owners.extend([n] * (len(signs[digest]) // width))
        self.behind = False


@dataclass(frozen=True)
class EmbeddedQuestion:
    """One question's embedding, which may still be in the making."""

    embedding: Future[NDArray[np.float32]]
    vectors: Vectors
    shortlister: Shortlister

    @property
    def vector(self) -> NDArray[np.float32]:
        return self.embedding.result()

    def nearest(self) -> list[int]:
        """Row numbers of records that may be close, roughly best first."""
        return self.shortlister.nearest(self.vector)

    def similarities(self, records: Mapping[int, Record]) -> dict[int, list[float]]:
        """The cosine of each passage, for the records that have been embedded."""
        digests = {n: record.digest for n, record in records.items()}
        try:
            found = self.vectors.get(digests.values())
        except DatabaseLost:
            self.shortlister.behind = True
            return {}
        vector = self.vector
        return {n: (found[d] @ vector).tolist() for n, d in digests.items() if d in found}
