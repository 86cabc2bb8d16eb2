"""Companion cards: two short texts for each namespace that are replaced whole."""

import os
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime

from crystal_host import ToolError
from crystal_records.local.scan import read_document
from crystal_records.markdown.document import render
from crystal_records.model.names import folder_of
from crystal_records.vault import Vault


def read_card(vault: Vault, namespace: str, card: str) -> str:
    document = read_document(vault.root, card_path(vault, namespace, card))
    return document.body.strip() if document and document.fields.get("kind") == "companion" else ""


def write_cards(vault: Vault, namespace: str, cards: Mapping[str, str]) -> None:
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
            if os.path.lexists(vault.root / path):
                old = read_document(vault.root, path)
                if old is None or old.fields.get("kind") != "companion":
                    raise ToolError(
                        f"{path} is not a companion card. Move it. Nothing was written."
                    )
                before = (vault.root / path).read_bytes()
            fields = {"kind": "companion", "namespace": namespace}
            data = render(
                {**fields, "updated": datetime.now(UTC), "agent-written": True}, f"{text}\n"
            )
            writer.put(path, before, data)


def card_path(vault: Vault, namespace: str, card: str) -> str:
    """Where namespaces share a folder, the second to write a card gets a name of its own."""
    stem = f"{folder_of(namespace)}/_companion/{card.replace('_', '-')}"
    own = f"{stem}-{zlib.crc32(namespace.encode()):08x}.md"
    shared = read_document(vault.root, f"{stem}.md")
    taken = shared and shared.fields.get("namespace", namespace) != namespace
    return own if taken or (vault.root / own).exists() else f"{stem}.md"
