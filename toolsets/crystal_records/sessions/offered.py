"""Which memories each session has been told: one small log for each, under the home's state.

A line is a word and a record's id. Losing a log only means that a memory may be told again.
"""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crystal_host import Host, make_dirs

KEEP_SECONDS = 30 * 24 * 60 * 60

_OFFERED, _BRIEFED, _COMPACTED = "offered", "briefed", "compacted"


class Offered:
    """`session_id` is the client's own."""

    def __init__(self, host: Host, session_id: str) -> None:
        name = hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32]
        self.path = host.places.state / "offered" / name

    def ids(self) -> list[str]:
        """Every memory that the session was offered unasked, in order."""
        return list(dict.fromkeys(key for word, key in self._lines() if word == _OFFERED))

    def in_context(self) -> dict[str, bool]:
        """What the model was told since its last compaction, and whether each came unasked."""
        told: dict[str, bool] = {}
        for word, key in self._lines():
            if word == _COMPACTED:
                told.clear()
            else:
                told[key] = told.get(key, False) or word == _OFFERED
        return told

    def add(self, ids: Iterable[str]) -> None:
        self._append(f"{_OFFERED} {key}" for key in ids)

    def add_briefed(self, ids: Iterable[str]) -> None:
        self._append(f"{_BRIEFED} {key}" for key in ids)

    def note_compaction(self) -> None:
        self._append([_COMPACTED])

    def _lines(self) -> list[tuple[str, str]]:
        try:
            lines = self.path.read_text("utf-8", "replace").splitlines()
        except FileNotFoundError:
            return []
        return [(word, key) for word, _, key in (line.partition(" ") for line in lines) if word]

    def _append(self, lines: Iterable[str]) -> None:
        if not self.path.exists():
            make_dirs(self.path.parent)
            _remove_old(self.path.parent)
        # The line end comes first, so that a line torn by a crash spoils no other.
        data = "".join(f"\n{line}" for line in lines).encode(errors="replace")
        with open(
            self.path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as log:
            log.write(data)


def _remove_old(folder: Path) -> None:
    for log in folder.iterdir():
        with suppress(OSError):
            if time.time() - log.stat().st_mtime > KEEP_SECONDS:
                log.unlink()
