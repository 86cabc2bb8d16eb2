"""Standing permission to run one tool in one workspace without asking."""

from crystal_host.home.places import Places
from crystal_host.util.textfiles import read_json, update_json


class Grants:
    """One workspace's entries in the home's `grants.json`: tool name to fingerprint."""

    def __init__(self, places: Places) -> None:
        self._lock = places.lock_file
        self._file = places.state / "grants.json"
        self._key = str(places.workspace)

    def all(self) -> dict[str, str]:
        granted = read_json(self._file).get(self._key)
        return granted if isinstance(granted, dict) else {}

    def add(self, tool: str, fingerprint: str) -> None:
        with update_json(self._file, self._lock) as grants:
            grants[self._key] = self.all() | {tool: fingerprint}

    def revoke(self, tool: str) -> bool:
        """Remove a grant, and say whether there was one."""
        with update_json(self._file, self._lock) as grants:
            granted = self.all()
            if granted.pop(tool, None) is None:
                return False
            grants[self._key] = granted
            return True
