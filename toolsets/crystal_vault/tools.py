"""The set as the host loads it: its tools, settings and store."""

from crystal_records import Settings, open_store
from crystal_vault.companion import get_companion, update_companion
from crystal_vault.reading import (
    get_links,
    get_project_brief,
    list_issues,
    read_latest_context,
    read_record,
)
from crystal_vault.receipts import write_receipt
from crystal_vault.searching import list_contexts, search_memory
from crystal_vault.writing import (
    create_snapshot,
    forget_record,
    restore_record,
    save_context,
    save_memory,
    update_memory,
)

__all__ = [
    "Settings",
    "create_snapshot",
    "forget_record",
    "get_companion",
    "get_links",
    "get_project_brief",
    "list_contexts",
    "list_issues",
    "open_store",
    "read_latest_context",
    "read_record",
    "restore_record",
    "save_context",
    "save_memory",
    "search_memory",
    "update_companion",
    "update_memory",
    "write_receipt",
]
