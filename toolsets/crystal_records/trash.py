"""Forgetting records by moving them to the vault's `.trash`, and bringing them back."""

from crystal_host import ToolError
from crystal_records.local.scan import read_document, walk
from crystal_records.markdown.yaml_text import Unusable
from crystal_records.model.names import folder_of
from crystal_records.model.record import Record, kind_of_folder
from crystal_records.vault import Vault

TRASH = ".trash/"


def forget(vault: Vault, key: str) -> Record | None:
    with vault.writing() as writer:
        record = writer.load(key)
        if record and record.kind == "receipt":
            raise ToolError("receipts are immutable and cannot be forgotten.")
        if record:
            vault.store.disk.move(record.path, TRASH + record.path, vault.context.deadline)
            vault.store.wrote([record.path])
        return record


def restore(vault: Vault, key: str) -> Record | None:
    with vault.writing() as writer:
        if live := writer.load(key):
            raise ToolError(f"That record is not in the trash. It is at {live.path}.")
        paths = [path for path, _ in walk(vault.root, TRASH) if path.lower().endswith(".md")]
        # Names that hold the id come first, so a large trash is seldom read.
        paths.sort(key=lambda p: (key[:8] not in p, -(vault.root / p).lstat().st_ctime_ns))
        for path in paths:
            record = _trashed(vault, path)
            if record and key.lower() in (record.id.lower(), record.code.lower()):
                vault.store.wrote(
                    [vault.store.disk.move(path, record.path, vault.context.deadline)]
                )
                return record
        return None


def _trashed(vault: Vault, path: str) -> Record | None:
    """The record in a trashed file, with the path where it belongs."""
    document = read_document(vault.root, path)
    if document is None:
        return None
    home = path.removeprefix(TRASH)
    if not kind_of_folder(home):
        # Obsidian's own trash keeps no folders.
        namespace, kind = (str(document.fields.get(key)) for key in ("namespace", "kind"))
        home = f"{folder_of(namespace)}/{kind.lower()}/{home.rpartition('/')[2]}"
    try:
        record = Record.of(home, document, 0)
    except Unusable:
        return None
    return record if vault.shows(record) else None
