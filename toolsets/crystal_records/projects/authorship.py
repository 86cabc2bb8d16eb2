"""Telling whether a record was saved in this repository, where no claim says so."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from crystal_host import Context, fingerprints, recent_calls
from crystal_host.util import git
from crystal_records.backend import Backend
from crystal_records.markdown.frontmatter import parse_time
from crystal_records.model.names import microseconds
from crystal_records.model.reach import SESSIONS_PREFIX, project_namespace
from crystal_records.model.record import SESSION_TYPE, Record
from crystal_records.model.where import Where
from crystal_records.projects.claims import DEFAULT, PREFIX, Claim, Tally, are_related, values
from crystal_records.staleness import source
from crystal_records.staleness.checkout import COMMIT, Checkout
from crystal_records.staleness.evidence import parse_all

GIT_SECONDS = 10
MAX_CALLS = 100_000
SAMPLE_OF_NAMESAKE, SAMPLE_OF_OTHERS, SAMPLE_OF_FILES = 500, 20, 50

_DEFAULT_BRANCHES = ("main", "master")


def samples(
    backends: Iterable[Backend], namesakes: Collection[str], claimed: Iterable[str]
) -> dict[str, list[Record]]:
    """The newest records and sessions of each namespace that this repository may have written to.

    Those are the ones of its names, and the unclaimed ones, since it may have had another name.
    """
    passed_over = set(claimed)
    found: dict[str, list[Record]] = {}
    for backend in backends:
        for stored_as in backend.ask(lambda index: index.namespaces()):
            name = stored_as.removeprefix(SESSIONS_PREFIX)
            if name in namesakes or name == DEFAULT:
                found.setdefault(name, []).extend(newest(backend, stored_as, SAMPLE_OF_NAMESAKE))
            elif name.startswith(PREFIX) and name not in passed_over:
                # An agent can save to any namespace by naming it. That does not make it its own.
                for record in newest(backend, stored_as, SAMPLE_OF_OTHERS):
                    named = project_namespace(record.text("git_repo"))
                    if named == name or record.type == SESSION_TYPE:
                        found.setdefault(name, []).append(record)
    return found


def newest(backend: Backend, namespace: str, limit: int) -> list[Record]:
    where = Where(namespace, private=True)
    return backend.ask(lambda index: index.listed(where, "newest", limit, 0))


class Authorship:
    def __init__(self, context: Context, checkout: Checkout, claims: Sequence[Claim] = ()) -> None:
        self._places, self._checkout = context.host.places, checkout
        own = fingerprints(self._places, checkout.root)
        claimed = (claim.fingerprints for claim in claims if are_related(claim.fingerprints, own))
        # A history that was rewritten has had other first commits.
        self._roots = values(set(own).union(*claimed), "root")
        self._fingerprints = [*own, *(f"root:{commit}" for commit in self._roots)]
        self._claimed_at = {claim.namespace: claim.created for claim in reversed(claims)}
        self._folders: dict[str, bool | None] = {}

    def tallies(self, sampled: dict[str, list[Record]]) -> dict[str, Tally]:
        verdicts = iter(self.verdicts([record for some in sampled.values() for record in some]))
        found = {}
        for namespace, records in sampled.items():
            own = [next(verdicts) for _ in records]
            # What was saved since the claim is the claimant's, and shows no mixing.
            older = [v for v, r in zip(own, records, strict=True) if self.predates_claims(r)]
            sure = [
                (_saved_at(record), bool(verdict))
                for verdict, record in zip(own, records, strict=True)
                if verdict or self.is_from_namesake(record)
            ]
            came_later = bool(sure) and not min(sure)[1]
            files = [self._has_files(record) for record in records[:SAMPLE_OF_FILES]]
            is_alike = files.count(True) > files.count(False)
            found[namespace] = Tally(own.count(True), older.count(False), is_alike, came_later)
        return found

    def verdicts(self, records: Sequence[Record]) -> list[bool | None]:
        """For each record, whether it was saved in this repository. None if nothing tells."""
        try:
            known = self._known(set(filter(None, map(_commit_of, records))))
        except git.NoAnswer:
            known = None
        return [self._judged(record, known) for record in records]

    def is_from_namesake(self, record: Record) -> bool:
        """Whether it was saved in the folder of another repository, which is the surest sign."""
        return self._is_our_folder(self.folder_of(record)) is False

    def predates_claims(self, record: Record) -> bool:
        claimed_at = self._claimed_at.get(record.namespace.removeprefix(SESSIONS_PREFIX))
        return claimed_at is None or _saved_at(record) < claimed_at

    def folder_of(self, record: Record) -> str:
        """Where on this machine the record was saved, as far as a session or the log says."""
        if record.type == SESSION_TYPE:
            return record.text("folder")
        saved = _saved_at(record)
        calls = self._calls_by_second.get(int(saved), ())
        folders = {folder for start, end, folder in calls if start <= saved <= end}
        return folders.pop() if len(folders) == 1 else ""

    def _judged(self, record: Record, known: set[str] | None) -> bool | None:
        if record.namespace.removeprefix(SESSIONS_PREFIX) == DEFAULT:
            # Release 0.2 saved here until `git init`. What came later was meant for `default`.
            is_earlier = _saved_at(record) < self._cloned_at
            return (is_earlier and self._is_our_folder(self.folder_of(record))) or None
        if known is None:
            return self._is_our_folder(self.folder_of(record))
        if _commit_of(record) in known:
            return True
        has_files = self._has_files(record)
        if has_files and self._checkout.is_shallow:
            return True
        by_folder = self._is_our_folder(self.folder_of(record))
        # A record that is older than our clone may be that of the folder's earlier repository.
        is_ours_to_tell = _saved_at(record) >= self._cloned_at or self.predates_claims(record)
        if by_folder is False or (by_folder and is_ours_to_tell):
            return by_folder
        if not _commit_of(record):
            return None
        # A side branch's commits vanish in a squash, but those of the default branch stay.
        branch = record.text("git_branch") or record.text("branch")
        if branch in _DEFAULT_BRANCHES and not (self._checkout.is_shallow or has_files):
            return False
        return False if has_files is False else None

    def _has_files(self, record: Record) -> bool | None:
        """True if a file that it cites is here unchanged, and False if all are missing."""
        evidence = parse_all(record.items("evidence"))
        files = [(source.read(self._checkout, item.path), item.digest) for item in evidence]
        if any(file and file.digest == digest for file, digest in files):
            return True
        return False if files and not any(file for file, _ in files) else None

    def _is_our_folder(self, folder: str) -> bool | None:
        if folder not in self._folders:
            is_there = bool(folder) and Path(folder).is_dir()
            theirs = fingerprints(self._places, Path(folder)) if is_there else []
            # An agent in a repository of another name may have saved for this one on purpose.
            is_namesake = values(set(theirs).intersection(self._fingerprints), "name")
            is_ours = are_related(theirs, self._fingerprints)
            self._folders[folder] = is_ours or (False if is_namesake else None)
        return self._folders[folder]

    def _known(self, commits: set[str]) -> set[str]:
        """Commits of our own history. A fetch or a subtree also brings in those of others."""
        found: set[str] = set()
        is_whole = self._roots and not self._checkout.is_shallow
        walk = ("--first-parent", "--topo-order", "--reverse") if is_whole else ("--no-walk",)
        until, wanted = time.monotonic() + GIT_SECONDS, sorted(commits)
        # In pieces, since Windows limits the length of a command.
        for start in range(0, len(wanted), 500):
            some = wanted[start : start + 500]
            listing = ("rev-list", "--parents", "--ignore-missing", *walk, *some, "--")
            for line in git.run(self._checkout.root, until, *listing).splitlines():
                commit, _, parents = line.partition(" ")
                if not is_whole or commit in self._roots or parents[:12] in found:
                    found.add(commit[:12])
        return found

    @cached_property
    def _cloned_at(self) -> float:
        with suppress(OSError):
            return (self._checkout.common_dir / "description").stat().st_mtime
        return 0

    @cached_property
    def _calls_by_second(self) -> dict[int, list[tuple[float, float, str]]]:
        """The start, end and workspace of each logged call, under each second that it lasted."""
        found: dict[int, list[tuple[float, float, str]]] = {}
        for call in recent_calls(self._places, MAX_CALLS):
            if call.outcome == "ok" and not call.token and (ended := parse_time(call.time)):
                end = (ended + timedelta(milliseconds=1)).timestamp()
                start = end - call.duration_ms / 1000 - 0.002
                for second in range(int(start), int(end) + 1):
                    found.setdefault(second, []).append((start, end, call.workspace))
        return found


def _saved_at(record: Record) -> float:
    return microseconds(record.id, record.created) / 10**6


def _commit_of(record: Record) -> str:
    commit = record.text("commit" if record.type == SESSION_TYPE else "git_commit")
    return commit[:12] if COMMIT.fullmatch(commit) and len(commit) >= 12 else ""
