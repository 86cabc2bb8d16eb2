"""What a tool that changes a record gives a caller in the same process, as `Result.value`."""

from dataclasses import dataclass
from enum import Enum, auto

from crystal_records.model.record import Record


@dataclass(frozen=True)
class Changed:
    record: Record
    redacted: bool = False


class Unchanged(Enum):
    """Why nothing was done. Over MCP these are ordinary replies, not errors."""

    NOT_FOUND = auto()
    REVISION_CONFLICT = auto()
