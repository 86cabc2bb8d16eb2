"""What `check` finds in a workspace's own files, kept until the checkout changes.

The prompt hook loads this, so the check itself is imported only when it must run.
"""

import json
import os
import sys
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import crystal_host
from crystal_agents.instructions import (
    AGENTS_MD,
    FILES,
    FOLLOW_IMPORTS,
    IMPORT,
    NOTES_FOLDER,
    RULE_FOLDERS,
    loaders_of,
)
from crystal_host.errors import HostError
from crystal_host.util import git
from crystal_host.util.stamps import short_hash
from crystal_records.long_work import start_detached
from crystal_records.model.adopted import file_of, reaches
from crystal_records.model.record import Record
from crystal_records.staleness import source
from crystal_records.staleness.checkout import SECONDS, CallState, Checkout, stamp

HOOK_SECONDS, BACKGROUND_SECONDS = 0.3, 120


class DeadClaim(NamedTuple):
    file: str
    line: int
    digest: str
    """Of that line, to recognise its section. Empty for one that adopting rewrites."""

    name: str
    message: str

    def is_in(self, record: Record) -> bool:
        if not self.digest:
            return self.name in f"{record.title}\n{record.content}"
        return any(short_hash(line.strip()) == self.digest for line in record.content.split("\n"))


class Found(NamedTuple):
    state: str
    """A digest of the checkout as it was checked."""

    seconds: float
    claims: list[DeadClaim]
    loaders: dict[str, list[str]]
    """Each file that was read, with the clients that load it."""

    unchecked: dict[str, str]


class DeadClaims:
    """One call's view. A check that needs more than `seconds` is finished in the background."""

    def __init__(self, checkout: Checkout, home: Path, seconds: float, state: CallState) -> None:
        self._checkout, self._home, self._seconds, self._call_state = checkout, home, seconds, state
        name = short_hash(os.fsencode(checkout.workspace))
        self._file = home / f"cache/dead-claims/{name}.json"

    @classmethod
    def of(cls, checkout: Checkout, context: "crystal_host.Context") -> Self:
        # Only a hook has so little time.
        seconds = HOOK_SECONDS if context.deadline.remaining() < 10 else SECONDS
        new = cls(checkout, context.host.places.home, seconds, context.state)
        shared: Self = context.state.setdefault(cls, new)
        return shared

    def marked(self, record: Record) -> Record:
        """An adopted record or a note, stale if its text makes a dead claim."""
        # If it was confirmed or published, its own evidence decides.
        if "adopted_from" not in record.fields or record.fields.keys() & {"git_commit", "evidence"}:
            return record
        files = {self._from_root(file_of(place)) for place in record.items("adopted_from")}
        for claim in self.found.claims:
            if claim.file in files and claim.is_in(record):
                return record.but(stale=claim.message.removesuffix("."))
        return record.but(was_compared=self._is_checked(files))

    def for_client(self, client: str) -> tuple[list[DeadClaim], bool]:
        """The dead claims in the files that it loads by itself, and whether those are all."""
        files = {file for file, names in self._loaders(self._own).items() if reaches(client, names)}
        if not files:
            return [], True
        files |= {file for file, names in self.found.loaders.items() if reaches(client, names)}
        claims = [claim for claim in self.found.claims if claim.file in files]
        claims.sort(key=lambda claim: claim.file.count("/"))
        return claims, self._is_checked(files)

    def _is_checked(self, files: set[str]) -> bool:
        return self.found.state == self._state and files.isdisjoint(self.found.unchecked)

    @cached_property
    def _own(self) -> list[str]:
        """The workspace's notes and main instruction files, also those that git ignores."""
        root, workspace = self._checkout.root, self._checkout.workspace
        paths = [workspace / name for name in (*FILES, AGENTS_MD)]
        for folder in (*RULE_FOLDERS, NOTES_FOLDER):
            paths += (workspace / folder).glob("*.md*")
        return sorted(path.relative_to(root).as_posix() for path in paths if stamp(path))

    @cached_property
    def _state(self) -> str | None:
        """None if git cannot say what has changed."""
        checkout = self._checkout
        changed = checkout.uncommitted(time.monotonic() + SECONDS / 2, self._call_state)
        if changed is None:
            return None
        stamps = [(name, stamp(checkout.root / name)) for name in changed + self._own]
        return short_hash(ascii([checkout.commit, checkout.is_shallow, stamps]))

    @cached_property
    def found(self) -> Found:
        """While a newer check is under way, the last one's claims are still worth telling."""
        found = Found("", 0, [], {}, {})
        with suppress(OSError, ValueError, TypeError):
            kept = Found(*json.loads(self._file.read_bytes()))
            found = kept._replace(claims=[DeadClaim(*claim) for claim in kept.claims])
        if self._state in (found.state, None):
            return found
        with suppress(git.NoAnswer):
            if found.seconds < self._seconds:
                return self.check()
        with suppress(OSError):
            start_detached(__name__, self._home, self._checkout.workspace)
        return found

    def check(self) -> Found:
        """Check now, and keep the result. Raises `NoAnswer` if the time is too short."""
        from crystal_records.staleness.dead_references import check

        # The state comes first, so that what changes meanwhile is checked again.
        state, start = self._state or "", time.monotonic()
        checkout = Checkout(self._checkout.root, self._checkout.workspace)
        report = check(checkout, None, self._seconds)
        if ignored := [name for name in self._own if self._real(name) not in report.files]:
            more = check(checkout, ignored, start + self._seconds - time.monotonic())
            report.files.extend(more.files)
            report.findings.extend(more.findings)
            report.unchecked.update(more.unchecked)
        if git.TOO_SLOW in report.unchecked.values() and self._seconds < BACKGROUND_SECONDS:
            raise git.NoAnswer(git.TOO_SLOW)
        claims = []
        for item in report.findings:
            line = "".join(self._text(item.file).split("\n")[item.line - 1 : item.line])
            is_rewritten = line.startswith("#") or "](" in line or crystal_host.redact(line) != line
            digest = "" if is_rewritten else short_hash(line.strip())
            message = crystal_host.redact(item.message)
            claims.append(DeadClaim(item.file, item.line, digest, item.name, message))
        loaders = self._loaders(list(dict.fromkeys(self._own + report.files)))
        found = Found(state, time.monotonic() - start, claims, loaders, report.unchecked)
        with suppress(OSError):
            crystal_host.atomic_write(self._file, json.dumps(found).encode())
        return found

    def _loaders(self, names: list[str]) -> dict[str, list[str]]:
        loaders: dict[str, list[str]] = {}
        waiting = [(name, loaders_of(name, self._checkout.workspace, names)) for name in names]
        for name, clients in waiting:
            known = loaders.setdefault(self._real(name), [])
            known += (new := sorted(clients.difference(known)))
            if following := FOLLOW_IMPORTS.intersection(new):
                for written in IMPORT.findall(self._text(name)):
                    imported = self._real(os.path.join(os.path.dirname(name), written))
                    waiting.append((imported, following))
        return loaders

    def _text(self, name: str) -> str:
        return file.text if (file := source.read(self._checkout, name)) else ""

    def _from_root(self, name: str) -> str:
        folder = self._checkout.workspace.relative_to(self._checkout.root)
        return self._real((folder / name).as_posix())

    def _real(self, name: str) -> str:
        return source.real_name(self._checkout, os.path.normpath(name).replace(os.sep, "/"))


if __name__ == "__main__" and (held := Checkout.holding(Path(sys.argv[2]))):
    background = DeadClaims(held, Path(sys.argv[1]), BACKGROUND_SECONDS, {})
    lock = background._file.with_suffix(".lock")
    with suppress(HostError), crystal_host.locked(lock, crystal_host.Deadline(1)):
        background.check()
