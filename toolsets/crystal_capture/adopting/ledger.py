"""What this machine remembers of adopting a workspace. Each session's start reads it."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from crystal_history.snapshot import Stamps, stamps_of
from crystal_host import Context, Host, HostError, atomic_write, read_text, short_hash

_MAX_BYTES = 16 * 2**20


@dataclass
class Sighting:
    """A record's source, as this workspace last had it."""

    places: list[str]
    text: str
    """A digest of the text alone, which a move or a new heading does not change."""

    version: str
    """A digest of all that the record takes from it. Empty once the source is gone."""


@dataclass
class Ledger:
    vault: str = ""
    trusted: bool = False
    branch: str = ""
    """The branch whose files are followed, beside the default one."""

    stamps: Stamps = field(default_factory=dict)
    sightings: dict[str, Sighting] = field(default_factory=dict)
    """By the id of the record."""

    @classmethod
    def read(cls, host: Host) -> Self:
        """A damaged ledger counts as empty, since the records name their sources too."""
        try:
            written = json.loads(read_text(ledger_file(host), _MAX_BYTES))
            sightings = {key: Sighting(**value) for key, value in written["sightings"].items()}
            return cls(**written | {"sightings": sightings, "stamps": dict(written["stamps"])})
        except (HostError, OSError, TypeError, ValueError, KeyError, AttributeError):
            return cls()

    def write(self, host: Host) -> None:
        atomic_write(ledger_file(host), json.dumps(asdict(self)).encode())

    def is_current(self, context: Context) -> bool:
        unchanged = bool(self.stamps) and self.stamps == stamps_of(self.stamps)
        return unchanged and self.trusted == context.trusted


def ledger_file(host: Host) -> Path:
    name = short_hash(os.fsencode(host.places.workspace))
    return host.places.data_dir("vault") / "adopted" / f"{name}.json"
