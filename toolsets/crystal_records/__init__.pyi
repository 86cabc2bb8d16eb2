# Where each public name lives. Type checkers read this, and so does `__init__.py`.

from . import arguments, history, replies
from .backend import TRASH
from .cards import read_card, write_cards
from .markdown.document import MAX_BYTES, Document
from .markdown.frontmatter import Unusable, Value, iso_time, parse_time, show_time
from .markdown.links import link_targets, markdown_parser
from .markdown.splices import wikilink
from .model.names import link_key, record_path
from .model.record import ACTIVE, KINDS, Kind, Record, Status, strings, tidy
from .model.where import Where, current, marks
from .search.scoring import Hit
from .settings import Endpoint, Settings
from .storage.folder.disk import read_document
from .storage.folder.scan import walk
from .storage.opening import open_store
from .tasks import update_task
from .vault import REDACTED, Vault, forget, restore
from .writing.writer import Writer

__all__ = [
    "ACTIVE",
    "KINDS",
    "MAX_BYTES",
    "REDACTED",
    "TRASH",
    "Document",
    "Endpoint",
    "Hit",
    "Kind",
    "Record",
    "Settings",
    "Status",
    "Unusable",
    "Value",
    "Vault",
    "Where",
    "Writer",
    "arguments",
    "current",
    "forget",
    "history",
    "iso_time",
    "link_key",
    "link_targets",
    "markdown_parser",
    "marks",
    "open_store",
    "parse_time",
    "read_card",
    "read_document",
    "record_path",
    "replies",
    "restore",
    "show_time",
    "strings",
    "tidy",
    "update_task",
    "walk",
    "wikilink",
    "write_cards",
]
