"""Companion cards: two short texts for each namespace that are replaced whole."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from crystal_host import ToolError
from crystal_records.markdown.document import Document, render
from crystal_records.markdown.frontmatter import Unusable, Value
from crystal_records.model.names import folder_of
from crystal_records.model.record import UPDATED_BY
from crystal_records.vault import Vault


def read_card(vault: Vault, namespace: str, card: str) -> str:
    for name in vault.access.meant_by(namespace):
        if document := _card(vault, card_path(vault, name, card)):
            return document.body.strip()
    return ""


def write_cards(vault: Vault, namespace: str, cards: Mapping[str, str]) -> None:
    vault.access.check_writable(namespace)
    limit = vault.settings.companion.max_chars
    with vault.writing(reads=False) as writer:
        for card, given in cards.items():
            text, path = vault.redact(given), card_path(vault, namespace, card)
            if len(text) > limit:
                raise ToolError(
                    f"{card} is {len(text)} characters, over the {limit} character limit: "
                    "compact it and retry. Nothing was written."
                )
            before = None
            if vault.backend.exists(path):
                if _card(vault, path) is None:
                    raise ToolError(
                        f"{path} is not a companion card. Move it. Nothing was written."
                    )
                before, _ = vault.backend.read(path) or (None, 0)
            fields: dict[str, Value] = {
                "kind": "companion",
                "namespace": namespace,
                UPDATED_BY: vault.access.reach.token,
                "updated": datetime.now(UTC),
                "agent-written": True,
            }
            writer.put(path, before, render(fields, f"{text}\n"))


def card_path(vault: Vault, namespace: str, card: str) -> str:
    """Where namespaces share a folder, the second to write a card gets a name of its own."""
    stem = f"{folder_of(namespace)}/_companion/{card.replace('_', '-')}"
    own = f"{stem}-{zlib.crc32(namespace.encode()):08x}.md"
    shared = _document(vault, f"{stem}.md")
    taken = shared and shared.fields.get("namespace", namespace) != namespace
    if vault.access.reach.repos:
        # The name must not tell whether another namespace has a card in this folder.
        taken = not shared or shared.fields.get("namespace") != namespace
    return own if taken or vault.backend.exists(own) else f"{stem}.md"


def _card(vault: Vault, path: str) -> Document | None:
    document = _document(vault, path)
    if document is None or document.fields.get("kind") != "companion":
        return None
    declared = str(document.fields.get("namespace", ""))
    return document if vault.access.reach.covers_file(path, declared) else None


def _document(vault: Vault, path: str) -> Document | None:
    with suppress(OSError, Unusable):
        if stored := vault.backend.read(path):
            return Document.parse(stored[0])
    return None
