"""The ids of the lessons that a person turned down. The quick hook reads them too."""

import json
from pathlib import Path

from crystal_history.index import key_of
from crystal_host.errors import HostError


def id_of(key: int, owner: str) -> str:
    """A lesson's id. `owner` is its namespace or session, so that a no holds only there."""
    return f"{key_of(owner, str(key)) % 16**8:08x}"


def dismissals_file(history_folder: Path) -> Path:
    return history_folder.with_name("dismissed-lessons.json")


def dismissed_ids(history_folder: Path) -> set[str]:
    file = dismissals_file(history_folder)
    try:
        return set(map(str, json.loads(file.read_bytes())))
    except FileNotFoundError:
        return set()
    except (ValueError, TypeError) as error:
        raise HostError(f"{file} is damaged. Mend or delete it.") from error
