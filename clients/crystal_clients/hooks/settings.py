"""Our hooks among a client's own: finding, adding and removing them."""

from collections.abc import Mapping
from typing import Any

from crystal_clients.client import Client
from crystal_clients.files.settings_file import SettingsFile
from crystal_clients.launch import hook_event
from crystal_host import Host

HOOKS = "hooks"


def wanted_events(host: Host, client: Client) -> list[str]:
    """The events that a plugin asks for and that the client has."""
    answers = host.plugins.each("crystal_client_events")
    asked = {handler.event for handlers in answers for handler in handlers}
    return [event for event in client.events if event in asked]


def our_hooks(settings: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Our hooks, by the client's name for their event."""
    events = settings.get(HOOKS)
    found = {
        event: [hook for group in groups for hook in _hooks_in(group) if hook_event(hook)]
        for event, groups in (events.items() if isinstance(events, dict) else ())
        if isinstance(groups, list)
    }
    return {event: hooks for event, hooks in found.items() if hooks}


def set_hooks(file: SettingsFile, client: Client, lines: Mapping[str, str]) -> None:
    """Leave exactly these hooks of ours: a command line for each of our events."""
    groups = {event: file.get((HOOKS, name), list) for event, name in client.events.items()}
    present = our_hooks(file.value)
    kept = []
    for event, line in lines.items():
        name = client.events[event]
        if not (ours := [hook for hook in present.get(name, ()) if hook_event(hook) == event]):
            # A hook that moves to another of the client's events takes the person's keys along.
            moved = (old for olds in present.values() for old in olds if hook_event(old) == event)
            ours = [{"type": "command", "command": line, **client.hook_keys, **next(moved, {})}]
            file.put((HOOKS, name), [*(groups[event] or ()), {HOOKS: ours[:]}])
        for hook in ours:
            hook["command"] = line
        kept += ours
    for name, hooks in present.items():
        if surplus := [hook for hook in hooks if not any(hook is wanted for wanted in kept)]:
            _remove(file, name, surplus)


def _remove(file: SettingsFile, event: str, surplus: list[dict[str, Any]]) -> None:
    groups = []
    for group in file.get((HOOKS, event), list):
        others = [hook for hook in _hooks_in(group) if hook not in surplus]
        if others == _hooks_in(group):
            groups.append(group)
        elif others:
            groups.append({**group, HOOKS: others})
    file.put_list((HOOKS, event), groups)


def _hooks_in(group: object) -> list[Any]:
    hooks = group.get(HOOKS) if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []
