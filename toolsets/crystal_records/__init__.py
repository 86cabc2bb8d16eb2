"""The record store under the vault, handoff and session sets: Markdown files and their index."""

from crystal_records import arguments, replies
from crystal_records.cards import read_card, write_cards
from crystal_records.queries import Where
from crystal_records.ranking import Hit
from crystal_records.record import KINDS, Kind, Record
from crystal_records.settings import Endpoint, Settings
from crystal_records.store import open_store
from crystal_records.tasks import ACTIVE, Status
from crystal_records.times import parse_time, show_time
from crystal_records.trash import forget, restore
from crystal_records.vault import Vault
from crystal_records.writer import Writer
from crystal_records.yaml_text import Value

__all__ = [
    "ACTIVE",
    "KINDS",
    "Endpoint",
    "Hit",
    "Kind",
    "Record",
    "Settings",
    "Status",
    "Value",
    "Vault",
    "Where",
    "Writer",
    "arguments",
    "forget",
    "open_store",
    "parse_time",
    "read_card",
    "replies",
    "restore",
    "show_time",
    "write_cards",
]
