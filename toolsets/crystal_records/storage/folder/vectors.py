"""Passage vectors, and comparing a question's with them. This needs NumPy.

They are keyed by content and model, so that no text is ever embedded twice.
"""

import json
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crystal_records.storage.folder.database import Database, DatabaseLost
from crystal_records.storage.indexing.embedding import PASSAGES_VERSION, SHORTLIST

# `signs` has a table of its own because all of it is read, and `vectors` only here and there.
SCHEMA = """
CREATE TABLE signs (digest INTEGER PRIMARY KEY, bits BLOB);
CREATE TABLE vectors (digest INTEGER PRIMARY KEY, passages INTEGER, halves BLOB)
"""

# Every 16-bit float as a 32-bit one. Looking them up is twice as quick as converting them.
_WIDENED = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)

ROWS_AT_ONCE = 2000


class Vectors:
    def __init__(self, folder: Path) -> None:
        self.database = Database(folder, SCHEMA, PASSAGES_VERSION)

    def add(self, digest: int, vectors: NDArray[np.float32]) -> None:
        full = [digest, len(vectors), vectors.astype("<f2").tobytes()]
        signs = [digest, sign_bits(vectors).tobytes()]
        self.database.write(
            lambda db: (
                db.execute("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", full),
                db.execute("INSERT OR REPLACE INTO signs VALUES (?, ?)", signs),
            )
        )

    def signs(self, digests: Iterable[int]) -> dict[int, bytes]:
        sql = "SELECT digest, bits FROM signs WHERE digest IN (SELECT value FROM json_each(?))"
        return dict(self.database.rows(sql, [json.dumps(list(digests))]))

    def cosines(
        self, digests: Iterable[int], question: NDArray[np.float32]
    ) -> dict[int, list[float]]:
        """Those of each record's passages with the question."""
        rows = self.database.rows(
            "SELECT * FROM vectors WHERE digest IN (SELECT value FROM json_each(?))",
            [json.dumps(list(digests))],
        )
        stored = np.frombuffer(b"".join(halves for _, _, halves in rows), "<u2")
        vectors = _WIDENED.take(stored).reshape(-1, len(question))
        # Unlike `@`, this starts no threads, and a row's result does not depend on its place.
        cosines = iter(np.vecdot(vectors, question).tolist())
        return {digest: list(islice(cosines, passages)) for digest, passages, _ in rows}

    def keep_only(self, digests: Iterable[int]) -> None:
        kept = [json.dumps(list(digests))]
        unused = "WHERE digest NOT IN (SELECT value FROM json_each(?))"
        self.database.write(
            lambda db: [db.execute(f"DELETE FROM {t} {unused}", kept) for t in ("signs", "vectors")]
        )


class Shortlister:
    """Every passage's sign bits, in memory: 48 bytes each with the default model.

    Records are embedded in row order, so one row number says how much has been loaded.
    Rows that have since gone stay here, and are dropped when the index is asked about them.
    """

    def __init__(self, index: Database, vectors: Vectors) -> None:
        self.lost = False
        self._index, self._vectors = index, vectors
        self._lock = threading.Lock()
        self._last_row, self._stopped_short = 0, False
        # For each namespace and each 64 dimensions, a column: NumPy is quickest along those.
        self._columns: defaultdict[tuple[str, int], bytearray] = defaultdict(bytearray)
        self._owners: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))

    def nearest(self, question: NDArray[np.float32], namespaces: Sequence[str]) -> list[int]:
        wanted = sign_bits(question[None]).view(np.uint64)[0]
        with self._lock:
            try:
                self._load(len(wanted))
                self.lost = False
            except DatabaseLost:
                self.lost = True
            owners = np.frombuffer(b"".join(self._owners[name] for name in namespaces), np.int64)
            distances = np.concatenate([self._distances(name, wanted) for name in namespaces])
        # Only the closest are sorted.
        furthest = np.searchsorted(np.bincount(distances).cumsum(), SHORTLIST)
        close = np.flatnonzero(distances <= furthest)
        closest = close[np.lexsort((owners[close], distances[close]))[:SHORTLIST]]
        return list(dict.fromkeys(owners[closest].tolist()))

    def digests(self, rows: Sequence[int]) -> dict[int, int]:
        sql = "SELECT n, digest FROM records WHERE n IN (SELECT value FROM json_each(?))"
        return dict(self._index.rows(sql, [json.dumps(rows)]))

    def is_behind(self, namespaces: Sequence[str]) -> bool:
        if not self._stopped_short:
            return self.lost
        marks = ", ".join("?" * len(namespaces))
        sql = f"SELECT 1 FROM records WHERE n > ? AND +namespace IN ({marks}) LIMIT 1"
        with suppress(DatabaseLost):
            return self.lost or bool(self._index.rows(sql, [self._last_row, *namespaces]))
        return True

    def _distances(self, namespace: str, wanted: NDArray[np.uint64]) -> NDArray[np.uint16]:
        distances = np.zeros(len(self._owners[namespace]), np.uint16)
        for position, word in enumerate(wanted):
            column = np.frombuffer(self._columns[namespace, position], np.uint64)
            distances += np.bitwise_count(column ^ word)
        return distances

    def _load(self, width: int) -> None:
        sql = "SELECT n, digest, namespace FROM records WHERE n > ? ORDER BY n LIMIT ?"
        while rows := self._index.rows(sql, [self._last_row, ROWS_AT_ONCE]):
            signs = self._vectors.signs(digest for _, digest, _ in rows)
            for n, digest, namespace in rows:
                if digest not in signs:
                    self._stopped_short = True
                    return
                words = array("Q", signs[digest])
                for position in range(width):
                    self._columns[namespace, position].extend(words[position::width].tobytes())
                self._owners[namespace].extend([n] * (len(words) // width))
                self._last_row = n
        self._stopped_short = False


@dataclass(frozen=True)
class EmbeddedQuestion:
    """One question's embedding, which may still be in the making."""

    embedding: Future[NDArray[np.float32]]
    vectors: Vectors
    shortlister: Shortlister
    namespaces: Sequence[str]

    @property
    def vector(self) -> NDArray[np.float32]:
        return self.embedding.result()

    def nearest(self) -> list[int]:
        return self.shortlister.nearest(self.vector, self.namespaces)

    def similarities(self, rows: Sequence[int]) -> dict[int, list[float]]:
        digests = self.shortlister.digests(rows)
        try:
            found = self.vectors.cosines(digests.values(), self.vector)
        except DatabaseLost:
            self.shortlister.lost = True
            return {}
        return {n: found[digest] for n, digest in digests.items() if digest in found}


def sign_bits(vectors: NDArray[np.float32]) -> NDArray[np.uint8]:
    """One bit for each dimension, padded to whole 64-bit words: enough to shortlist by."""
    return np.packbits(np.pad(vectors > 0, ((0, 0), (0, -vectors.shape[1] % 64))), axis=1)
