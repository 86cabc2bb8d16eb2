"""Which files a sync handles, and one side's version of such a file.

They are records, cards, claims and mirrored memory notes. This package calls them "ours".
Paths in this module are relative to the vault's root.
"""

import hashlib
import json
import re
import uuid
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from crystal_host.util.stamps import short_hash
from crystal_records.backend import TRASH
from crystal_records.markdown.document import Document
from crystal_records.markdown.frontmatter import Unusable, Value, parse_time
from crystal_records.markdown.splices import wikilink
from crystal_records.model.adopted import is_personal
from crystal_records.model.files import is_index_note
from crystal_records.model.names import record_path
from crystal_records.model.record import (
    CODE_KEYS,
    UPDATED_BY,
    USER_NAMESPACE,
    Record,
    kind_of_folder,
)
from crystal_records.projects import claims
from crystal_records.storage.folder.disk import STATE
from crystal_records.storage.folder.index_notes import DASHBOARD_PATH
from crystal_records.storage.folder.scan import is_visible

NOTES = ".memory-notes/"

# These keys hold no prose, so a difference in them is settled without a conflict copy.
BOOKKEEPING = (
    *("updated", "created", "revision", "read", "visibility", "superseded_by"),
    *("read_at", "in_progress_at", "finished_at", "canceled_at", "withdrawn", UPDATED_BY),
    *CODE_KEYS,
)

# Copies of other kinds become notes. Otherwise agents would claim a handoff twice, do a task twice,
# or take the copy of a snapshot for the latest one.
_COPIED_AS_IS = ("decision", "assumption", "risk")

_NOTE = re.compile(re.escape(NOTES) + r"[a-z0-9-]{1,64}_?\.md", re.IGNORECASE | re.ASCII)
_CARD = re.compile(r"[^/]+/_companion/[^/]+\.md")
_CLAIM = re.compile(re.escape(claims.FOLDER) + r"[^/]+\.md")
_OUR_NAME = re.compile(r"/\d{4}-\d\d-\d\d-[a-z0-9-]+-[0-9a-f]{8}(_conflict-\w+)*\.md$")
_OUR_KEY = re.compile(rb"^agent-written: true", re.MULTILINE)
_CARD_SUFFIX = re.compile(r"(-[0-9a-f]{8})?\.md$")


def is_note(path: str) -> bool:
    return bool(_NOTE.fullmatch(path))


def is_claim(path: str) -> bool:
    return bool(_CLAIM.fullmatch(path))


def is_our_place(path: str) -> bool:
    fits = kind_of_folder(path) or _CARD.fullmatch(path) or is_claim(path)
    return (bool(fits) and is_visible(path) and "\\" not in path) or is_note(path)


def is_ours(path: str, data: bytes) -> bool:
    """Whether this is a record or card, even a broken one.

    The folder alone does not tell: a person may keep notes of their own in one named `task`.
    """
    if not is_our_place(path):
        return False
    if is_note(path) or is_claim(path) or _OUR_NAME.search(path) or _OUR_KEY.search(data):
        return True
    with suppress(Unusable):
        fields = Document.parse(data).fields
        return {"id", "kind", "namespace"} <= fields.keys() or fields.get("kind") == "companion"
    return False


def needs_reading(path: str) -> bool:
    """Whether `is_ours` or `is_local` needs this file's content to decide."""
    folder = path.partition("/")[0]
    return is_our_place(path) or path == f"{folder}/{folder}.md"


def is_local(path: str, data: bytes) -> bool:
    """Whether each machine keeps its own version of this file, even if someone committed it."""
    hidden = f"{path.lower()}/".startswith((f"{STATE}/", TRASH))
    return hidden or path == DASHBOARD_PATH or is_index_note(path, data)


@dataclass(frozen=True)
class Version:
    """A file as one side has it, and what it says. Each part is parsed when it is first needed."""

    path: str
    data: bytes

    @cached_property
    def document(self) -> Document | None:
        with suppress(Unusable):
            return Document.parse(self.data)
        return None

    @cached_property
    def record(self) -> Record | None:
        with suppress(Unusable):
            return Record.of(self.path, self.document, 0) if self.document else None
        return None

    @cached_property
    def card_namespace(self) -> str | None:
        fields = self.document.fields if self.document else {}
        return str(fields.get("namespace", "")) if fields.get("kind") == "companion" else None

    @property
    def namespace(self) -> str:
        """Empty for a file that is neither a record, a card nor a claim."""
        if self.document and is_claim(self.path):
            return str(self.document.fields.get("namespace", ""))
        return self.record.namespace if self.record else self.card_namespace or ""

    @property
    def card_text(self) -> str | None:
        return self.document.body if self.document and self.card_namespace is not None else None

    @cached_property
    def identity(self) -> str | None:
        """What stays the same when the file is renamed."""
        if self.card_namespace is not None:
            return f"card {self.card_namespace} {_CARD_SUFFIX.sub('', self.path)}"
        return f"record {self.record.id}" if self.record else None

    @property
    def key(self) -> str:
        return self.identity or self.path

    @property
    def encoding(self) -> str:
        return self.document.encoding if self.document else "utf-8"

    @property
    def text_digest(self) -> str:
        """A hash of what was written in the record, without the vault's bookkeeping."""
        if not (record := self.record):
            return ""
        fields = {key: value for key, value in record.fields.items() if key not in BOOKKEEPING}
        text = json.dumps([fields, record.content.splitlines()], sort_keys=True)
        return short_hash(text, 12)

    @property
    def is_hidden(self) -> bool:
        """Whether another machine withdrew it, and nobody here has changed it."""
        if not (self.record and self.private and (mark := self.record.text("withdrawn"))):
            return False
        return mark == f"{self.record.revision}-{self.text_digest}"

    def hidden(self, is_edited: bool) -> bytes | None:
        """This record as it stays here once it is withdrawn. None if it needs no change."""
        if not (self.document and self.record) or self.private:
            return None
        # A user-wide or personal record was taken back by `--no-personal`, and stays in use.
        if self.namespace == USER_NAMESPACE or is_personal(self.record):
            return None
        mark = None if is_edited else f"{self.record.revision}-{self.text_digest}"
        with suppress(Unusable):
            return self.document.edited({"visibility": "private", "withdrawn": mark})
        return None

    @property
    def updated(self) -> datetime:
        written = self.document.fields.get("updated") if self.document else None
        return parse_time(str(written)) or datetime.fromtimestamp(0, UTC)

    @property
    def private(self) -> bool:
        return bool(self.record and self.record.private)

    @property
    def spare_path(self) -> str:
        """The path to use if its own is taken. For a card, `read_card` also looks there."""
        if self.card_namespace is not None and not re.search(r"-[0-9a-f]{8}\.md$", self.path):
            return f"{self.path[:-3]}-{zlib.crc32(self.card_namespace.encode()):08x}.md"
        return self._numbered_path

    @property
    def _numbered_path(self) -> str:
        stem, digest = self.path[:-3], short_hash(self.data, 8)
        if is_note(self.path):
            # A note's name has at most 64 characters, and no underscore.
            return f"{stem[: len(NOTES) + 46].rstrip('_')}-conflict-{digest}.md"
        return f"{stem}_conflict-{digest}.md"

    def marked_like(self, former: "Version", keeps_private: bool) -> bytes:
        """This file, made private or read if that version of the same record is."""
        now, was = self.record, former.record
        if not (self.document and now and was and now.id == was.id):
            return self.data
        marks: dict[str, Value] = {}
        if keeps_private and was.private and not now.private:
            marks["visibility"] = "private"
        # A handoff that only superseding closed was never taken.
        if now.pending and not was.pending and was.text("closed_by") != "superseding":
            marks["read"] = True
        with suppress(Unusable):
            return self.document.edited(marks) if marks else self.data
        return self.data

    def as_copy(self, original: str, private: bool) -> "Version":
        """This version as a separate record, which comes out the same on every machine.

        If it cannot be made into a record, its bytes are kept under a new name.
        """
        record, document, namespace = self.record, self.document, self.namespace
        if document and namespace:
            copy_id = str(uuid.UUID(bytes=hashlib.sha256(self.data).digest()[:16], version=4))
            kind = record.kind if record and record.kind in _COPIED_AS_IS else "note"
            name = record.title if record else f"Card {self.path.rpartition('/')[2][:-3]}"
            title = f"{name} (conflicting copy)"
            changes: dict[str, Value] = {
                "id": copy_id,
                "kind": kind,
                "title": title,
                "tags": ["sync-conflict"],
                "conflict_of": wikilink(original),
                **dict.fromkeys(("code", "supersedes", "superseded_by", "withdrawn")),
                **({"visibility": "private"} if private else {}),
            }
            created = record.created if record else self.updated
            with suppress(Unusable):
                path = record_path(namespace, kind, title, created, copy_id)
                copy = Version(path, document.edited(changes))
                if copy.record:
                    return copy
        return Version(self._numbered_path, self.data)


def versions_of(files: Mapping[str, bytes]) -> list[Version]:
    return [Version(path, data) for path, data in files.items()]
