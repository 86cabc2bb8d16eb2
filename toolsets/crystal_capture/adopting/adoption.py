"""One pass over a workspace's sources, which brings their records up to date.

What a person or an agent has changed in a record stays.
"""

import json
import logging
import re
import uuid
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from crystal_capture.adopting.ledger import Ledger, Sighting, ledger_file
from crystal_capture.adopting.pieces import Piece, digest_of_words, read_pieces, taken_fields
from crystal_capture.adopting.sources import Source, find_sources
from crystal_host import Context, Deadline, HostError, ToolError, describe, locked
from crystal_records import Record, Value, Vault, Where, Writer, record_path, strings
from crystal_records.importing.writing import Relinker, batches, writing
from crystal_records.model.adopted import ADOPTER, PERSONAL, file_of, is_client_memory
from crystal_records.model.where import ARCHIVED
from crystal_records.writing.succession import trashed

Outcome = Literal["new", "updated", "unchanged", "retired", "forgotten", "edited"]

# Part of every adopted id, so that two machines give the same text the same record.
_IDS = uuid.UUID("b0c1f5de-7a52-4c0b-8f1e-3d6a92c47e10")
# Short, because a session's start can stop waiting only between two batches.
_BATCH_LENGTH = 50
_SECONDS_AT_START = 1.5
_REMOVED = "its source was removed"
_VERDICT_KEYS = ("status", "validity", "rejected_reason", "superseded_by")

MAX_RECORDS = 100_000
MIN_SHARED_WORDS = 0.6
# Comparing words takes a step for each pair, so it is left out after a wholesale change.
MAX_PAIRS = 40_000

_AGENTS = (ADOPTER, "import:markdown", "import:basic-memory")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adopted:
    """What became of one record."""

    places: list[str]
    outcome: Outcome
    path: str


@dataclass
class KnownRecord:
    """A record that adopting or `vault import` made. It may have been forgotten since."""

    id: str
    record: Record | None
    """None if it was purged, or deleted by hand."""

    is_live: bool
    sighting: Sighting | None

    @property
    def is_adopted(self) -> bool:
        return bool(self.sighting or (self.record and "adopted_from" in self.record.fields))


@dataclass(frozen=True)
class _Target:
    """A piece, with the id and the path that its record has or will have."""

    piece: Piece
    id: str
    path: str
    old: KnownRecord | None = None


def adopt_changes(context: Context) -> str | None:
    """A pass as a session starts. Returns what the user should be told, if anything."""
    # The briefing must still get its turn.
    patience = Deadline(_SECONDS_AT_START, parent=context.deadline)
    try:
        vault = Vault(context)
        if not vault.catch_up(_SECONDS_AT_START / 2):
            return None
        adoption = Adoption(vault, asked=False)
        adoption.run(patience=patience)
    except (HostError, OSError) as error:
        log.warning("The adopted files were not followed this time: %s", describe(error))
        return None
    if count := sum(result.outcome == "edited" for result in adoption.results):
        return (
            f"Tell the user: the source of {count} edited record(s) in crystal-host has changed. "
            "The edits were kept, and `crystal-host adopt` says more."
        )
    return None


class Adoption:
    """When it is not `asked` for, a pass applies only what has changed in this workspace.

    So two checkouts that differ do not take turns at rewriting a record.
    """

    def __init__(self, vault: Vault, asked: bool) -> None:
        self._vault, self._asked = vault, asked
        context, checkout = vault.context, vault.checkout
        self._ledger = Ledger.read(context.host)
        if self._ledger.vault != vault.backend.place_of():
            self._ledger = Ledger(vault.backend.place_of())
        places = (place for seen in self._ledger.sightings.values() for place in seen.places)
        self.search = find_sources(context.workspace, checkout, list(map(file_of, places)))
        self.trusted = context.trusted
        # Unasked, files count only on the default branch and on the one that was followed last.
        self._follows_files = True
        if checkout:
            self.search.watch(checkout.git_dir / "HEAD")
            followed = {self._ledger.branch, checkout.default_branch} - {""}
            self._follows_files = asked or checkout.branch in followed
            if self._follows_files:
                self._ledger.branch = checkout.branch
        reads_files = self.trusted and self._follows_files
        sources = self.search.sources.values()
        wanted = [source for source in sources if reads_files or source.form == "memory"]
        self._pieces, self.skipped = read_pieces(context.workspace, self.search, wanted)
        self.results: list[Adopted] = []

    def run(self, dry_run: bool = False, patience: Deadline | None = None) -> None:
        """If `patience` runs out, what was written stays and the next pass does the rest."""
        host = self._vault.context.host
        lock = ledger_file(host).with_suffix(".lock")
        with nullcontext() if dry_run else locked(lock, patience):
            known = known_records(self._vault, self._ledger.sightings)
            matched = match(self._pieces, known)
            kept = {old.id for old in matched.values()}
            self._retire([old for old in known if old.id not in kept], dry_run)
            self._write(self._targets(matched, known), dry_run, patience or Deadline())
            if not dry_run:
                replace(self._ledger, trusted=self.trusted, stamps=self.search.stamps).write(host)

    def _targets(self, matched: dict[int, KnownRecord], known: list[KnownRecord]) -> list[_Target]:
        namespace, taken = self._vault.namespace(), {old.id for old in known}
        targets = []
        for number, piece in enumerate(self._pieces):
            if old := matched.get(number):
                targets.append(_Target(piece, old.id, old.record.path if old.record else "", old))
                continue
            key, item = uuid.uuid5(_IDS, json.dumps([namespace, piece.places[0]])), piece.item
            while str(key) in taken:
                key = uuid.uuid5(key, piece.text_digest)
            taken.add(str(key))
            path = record_path(namespace, item.kind, item.title, item.created, str(key))
            targets.append(_Target(piece, str(key), path))
        return targets

    def _write(self, targets: list[_Target], dry_run: bool, patience: Deadline) -> None:
        # A link to a file leads to its first section.
        linked = {target.piece.source.name: target for target in targets[::-1] if target.path}
        relinker = Relinker([(target.piece.item, target.path) for target in linked.values()])
        for batch in batches(targets, length=_BATCH_LENGTH):
            patience.check()
            with writing(self._vault, dry_run) as writer:
                for target in batch:
                    piece = target.piece
                    try:
                        outcome = self._apply(writer, target, relinker)
                    except ToolError as reason:
                        self.skipped[piece.source.name] = str(reason)
                        continue
                    self.results.append(Adopted(piece.places, outcome, target.path))
                    sighting = Sighting(piece.places, piece.text_digest, piece.version)
                    self._ledger.sightings[target.id] = sighting

    def _apply(self, writer: Writer, target: _Target, relinker: Relinker) -> Outcome:
        piece, old = target.piece, target.old
        if old and not old.is_live:
            return "forgotten"
        if not self._asked and old and old.sighting and old.sighting.version == piece.version:
            return "unchanged"
        if record := writer.load(target.id):
            return _update(writer, piece, record, relinker)
        if old:
            return "forgotten"
        _create(writer, target, self._vault.namespace(), relinker)
        return "new"

    def _retire(self, unmatched: list[KnownRecord], dry_run: bool) -> None:
        """Retire only records whose source this workspace had. Others may have the rest."""
        with writing(self._vault, dry_run) as writer:
            for old in unmatched:
                seen = old.sighting
                if seen is None or not (seen.version or self._asked):
                    continue
                if not (reason := self._why_gone(seen)):
                    continue
                seen.version = ""
                record = writer.load(old.id)
                if record is None or record.status == ARCHIVED or record.text("retired"):
                    continue
                if reason == _REMOVED and _is_edited(record):
                    self.results.append(Adopted(seen.places, "edited", record.path))
                    continue
                # Archived and not forgotten, so that it can return with its source.
                writer.update(record, {"status": ARCHIVED, "retired": reason})
                self.results.append(Adopted(seen.places, "retired", record.path))

    def _why_gone(self, seen: Sighting) -> str | None:
        """None if its source could not be looked at this time."""
        files = set(map(file_of, seen.places))
        if not all(map(is_client_memory, files)):
            if not self.trusted:
                return "its workspace is not trusted"
            if not self._follows_files:
                return None
        return None if files & self.skipped.keys() else _REMOVED


# Writing a piece to its record


def _create(writer: Writer, target: _Target, namespace: str, relinker: Relinker) -> None:
    piece, item = target.piece, target.piece.item
    content = _content(piece, target.path, relinker)
    fields: dict[str, Value] = {"id": target.id, "agent": ADOPTER, "tags": item.fields["tags"]}
    fields["importance"] = _importance(piece.source)
    fields |= _origin(piece) | _wording(piece, content) | _verdict(piece, target.path, relinker)
    writer.create(namespace, item.kind, fields, content, created=item.created)


def _update(writer: Writer, piece: Piece, record: Record, relinker: Relinker) -> Outcome:
    content, fields = _content(piece, record.path, relinker), _origin(piece)
    wording, verdict = _wording(piece, content), _verdict(piece, record.path, relinker)
    is_same_source = record.text("import_digest") == piece.item.digest
    keeps_edit = _is_edited(record) and record.content != content
    was_imported = "adopted_from" not in record.fields
    if keeps_edit:
        # `vault import` made it, if it has no digest. Whether it was edited since is unknown.
        fields["adopted_digest"] = record.text("adopted_digest") or wording["adopted_digest"]
    else:
        fields |= wording
        if _is_edited(record) and not was_imported:
            # Its title may be all that was edited.
            fields["title"] = record.title
    if verdict and verdict["source_status"] != record.text("source_status"):
        fields |= verdict
    if record.text("retired"):
        fields |= {"retired": None, "status": verdict.get("status")}
    changed = {key: value for key, value in fields.items() if strings(value) != record.items(key)}
    is_rewritten = not keeps_edit and content != record.content
    if changed or is_rewritten:
        writer.update(record, changed, content if is_rewritten else None)
    if keeps_edit and not is_same_source:
        return "edited"
    return "updated" if changed or is_rewritten else "unchanged"


def _is_edited(record: Record) -> bool:
    if digest := record.text("adopted_digest"):
        return digest != _digest(record.title, record.content)
    # Taking the digest out of an adopted record is how a person gives up an edit.
    return "adopted_from" not in record.fields


def _importance(source: Source) -> int:
    """An agent chose to save a memory. Rules in a folder mostly concern a part of the project."""
    if source.form == "memory":
        return 3
    is_general = "/" not in source.name.removeprefix(".claude/").removeprefix(".github/")
    return 2 if is_general or source.form == "decision" else 1


def _content(piece: Piece, path: str, relinker: Relinker) -> str:
    return relinker.rewritten(piece.item.content, piece.item, path).strip()


def _origin(piece: Piece) -> dict[str, Value]:
    fields: dict[str, Value] = {"adopted_from": piece.places, "loaded_by": sorted(piece.loaded_by)}
    fields[PERSONAL] = "true" if piece.source.is_personal else None
    if str(piece.item.fields.get("visibility")).lower() == "private":
        fields["visibility"] = "private"
    return fields


def _wording(piece: Piece, content: str) -> dict[str, Value]:
    item = piece.item
    digests = {"import_digest": item.digest, "adopted_digest": _digest(item.title, content)}
    return {"title": item.title, **taken_fields(item), **digests}


def _verdict(piece: Piece, path: str, relinker: Relinker) -> dict[str, Value]:
    """Whether an ADR still holds."""
    given = piece.item.fields
    if piece.source.form != "decision":
        return {}
    fields: dict[str, Value] = {key: given.get(key) for key in _VERDICT_KEYS}
    fields["validity"] = fields["validity"] or "valid"
    if isinstance(successor := fields["superseded_by"], str):
        fields["superseded_by"] = relinker.rewritten(successor, piece.item, path)
    said = dict.fromkeys(text for key in _VERDICT_KEYS for text in strings(given.get(key)))
    return fields | {"source_status": "; ".join(said).replace("[[", "").replace("]]", "")}


def _digest(title: str, content: str) -> str:
    return digest_of_words(f"{title}\0{content}")


# Telling which record a piece already has, though it was edited, renamed or moved


def known_records(vault: Vault, sightings: dict[str, Sighting]) -> list[KnownRecord]:
    namespace = vault.namespace()
    live = {
        record.id: record
        for agent in _AGENTS
        for record in vault.newest(Where(namespace, agent=agent, private=True), MAX_RECORDS)
    }
    live |= {key: record for key in sightings.keys() - live.keys() if (record := vault.get(key))}
    forgotten = {
        record.id: record
        for record in (found.record for found in trashed(vault.backend))
        if vault.is_in(record, namespace) and record.agent in _AGENTS
    }
    return [
        KnownRecord(key, live.get(key) or forgotten.get(key), key in live, sightings.get(key))
        for key in dict.fromkeys([*sightings, *live, *forgotten])
    ]


def match(pieces: list[Piece], known: list[KnownRecord]) -> dict[int, KnownRecord]:
    """The record of each piece that has one, by the piece's position. Surest signs first."""
    matched: dict[int, KnownRecord] = {}
    free = {old.id: old for old in known}

    def pair_by(
        of_piece: Callable[[Piece], Iterable[object]],
        of_known: Callable[[KnownRecord], Iterable[object]],
    ) -> None:
        """Pair the pieces and records that are still free and have a sign in common."""
        having: dict[object, list[str]] = {}
        for old in free.values():
            for sign in of_known(old):
                having.setdefault(sign, []).append(old.id)
        for number, piece in enumerate(pieces):
            for key in (key for sign in of_piece(piece) for key in having.get(sign, ())):
                if number not in matched and key in free:
                    matched[number] = free.pop(key)

    pair_by(
        lambda piece: [(place, piece.text_digest) for place in piece.places],
        lambda known: [(place, text) for place in _places(known) for text in _text_digests(known)],
    )
    pair_by(lambda piece: [piece.text_digest], _text_digests)
    pair_by(lambda piece: piece.places, _places)
    pair_by(
        lambda piece: [piece.item.digest, (piece.source.path.name, piece.item.title)], _import_signs
    )
    unmatched = {number: piece for number, piece in enumerate(pieces) if number not in matched}
    for number, key in _most_alike(unmatched, list(free.values())):
        if number not in matched and key in free:
            matched[number] = free.pop(key)
    return matched


def _places(known: KnownRecord) -> list[str]:
    sighted = known.sighting.places if known.sighting else []
    return [*sighted, *(known.record.items("adopted_from") if known.record else ())]


def _text_digests(known: KnownRecord) -> list[str]:
    texts = [known.sighting.text] if known.sighting else []
    if known.record and known.is_adopted:
        texts.append(digest_of_words(known.record.content))
    return texts


def _import_signs(known: KnownRecord) -> list[object]:
    if known.is_adopted or known.record is None:
        return []
    file = known.record.text("imported_from").rpartition("/")[2]
    return [known.record.text("import_digest"), (file, known.record.title)]


def _most_alike(pieces: dict[int, Piece], known: list[KnownRecord]) -> list[tuple[int, str]]:
    """Pair reworded pieces with their records, among those that this workspace has had."""
    records = [old.record for old in known if old.record and old.sighting]
    if len(pieces) * len(records) > MAX_PAIRS:
        return []
    earlier = [(record, _words(record.content)) for record in records]
    pairs = []
    for number, piece in pieces.items():
        words = _words(piece.item.content)
        for record, old_words in earlier:
            share = len(words & old_words) / max(len(words | old_words), 1)
            if share >= MIN_SHARED_WORDS and record.kind == piece.item.kind:
                pairs.append((share, number, record.id))
    return [(number, key) for _, number, key in sorted(pairs, reverse=True)]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
