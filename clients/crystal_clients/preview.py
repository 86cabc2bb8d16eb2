"""What `--dry-run` prints: a diff of our own part of a file, whose lines could hold secrets."""

from collections.abc import Sequence
from typing import Any

from crystal_clients.changes import Change
from crystal_clients.client import ENTRY
from crystal_clients.files.document import Document
from crystal_clients.hook_settings import HOOKS, our_hooks

_SHOWN = ("type", "command", "args", "required", "timeout")


def diff(change: Change, document: Document) -> str:
    import difflib

    old = document.show(_our_part(change, document.original)).splitlines()
    new = document.show(_our_part(change, document.value)).splitlines()
    if document.path == change.files.rules:
        old += [f"(allow {name})" for name in change.no_longer_allowed]
        old += [
            f"(ask before {name})"
            for name in change.receipt.prompted
            if name not in change.prompted
        ]
        new += [f"(allow {name})" for name in change.newly_allowed]
        new += [f"(ask before {name})" for name in change.newly_prompted]
    name = str(document.path)
    return "\n".join(difflib.unified_diff(old, new, name, name, n=100, lineterm=""))


def _our_part(change: Change, settings: dict[str, Any]) -> dict[str, Any]:
    part: dict[str, Any] = {}
    servers = settings.get(change.client.servers_key)
    if isinstance(servers, dict) and ENTRY in servers:
        part[change.client.servers_key] = {ENTRY: _masked(servers[ENTRY], change.url_keys)}
    for event, hooks in our_hooks(settings).items():
        part.setdefault(HOOKS, {})[event] = [{HOOKS: [_masked(hook, {}) for hook in hooks]}]
    return part


def _masked(found: object, ours: object, shown: Sequence[str] = _SHOWN) -> object:
    # A URL or a header is shown only if we wrote it: another may hold a token.
    if not (isinstance(found, dict) and isinstance(ours, dict)):
        return found if found == ours else "..."
    return {
        key: found[key] if key in shown else _masked(found[key], ours.get(key), ())
        for key in sorted(found)
    }
