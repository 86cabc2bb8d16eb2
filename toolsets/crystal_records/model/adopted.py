"""Records that `adopt` copied from files, which some clients load by themselves."""

from crystal_records.model.handoffs import Recipients
from crystal_records.model.record import Record

ADOPTER = "adopt"
"""The `agent` of such a record."""

ADOPTION_KEYS = ("adopted_from", "adopted_digest", "loaded_by", "retired", "source_status")


def is_loaded_by(record: Record, client: str) -> bool:
    """Whether this client has the record's text already, so that telling it would waste room."""
    names = Recipients.reaching("vscode" if client.startswith("Visual Studio Code") else client)
    return any(loader in names for loader in record.items("loaded_by"))
