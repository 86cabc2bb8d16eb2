"""Our hooks among a client's own: finding, adding and removing them."""

from collections.abc import Mapping
from typing import Any

from crystal_agents import scripts
from crystal_agents.client import Client
from crystal_agents.editing import SettingsFile
from crystal_clients.launch import hook_event, hook_server
from crystal_history.full_host import all_handlers
from crystal_host import Host, ServerLink

HOOKS = "hooks"
_WHAT_RUNS = {"command", "server", "tool", "input"}


def wanted_events(host: Host, client: Client, capture: bool) -> list[str]:
    """The events that get a hook. Of those that are one event to the client, the first does."""
    asked = _asked_events(host, capture)
    firsts: dict[tuple[str, bool], str] = {}
    wanted = set()
    for ours, theirs in client.events.items():
        first = firsts.setdefault((theirs, ours == "command-done"), ours)
        if ours in asked:
            wanted.add(first)
    return [ours for ours in client.events if ours in wanted]


def has_capture_hooks(host: Host, settings: Mapping[str, Any]) -> bool:
    only_for_capture = _asked_events(host, capture=True) - _asked_events(host, capture=False)
    return not only_for_capture.isdisjoint(hooked_events(settings))


def _asked_events(host: Host, capture: bool) -> set[str]:
    return {handler.event for handler in all_handlers(host) if capture or not handler.needs_capture}


def hooked_events(settings: Mapping[str, Any]) -> set[str | None]:
    """Our names for the events that have a hook of ours."""
    return {hook_event(hook) for hooks in our_hooks(settings).values() for hook in hooks}


def hooked_servers(settings: Mapping[str, Any]) -> set[ServerLink | None]:
    """The servers that our hooks ask. None stands for the local home."""
    return {hook_server(hook) for hooks in our_hooks(settings).values() for hook in hooks}


def our_hooks(settings: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Our hooks, by the client's name for their event."""
    events = settings.get(HOOKS)
    found = {
        event: [hook for group in groups for hook in _hooks_in(group) if hook_event(hook)]
        for event, groups in (events.items() if isinstance(events, dict) else ())
        if isinstance(groups, list)
    }
    return {event: hooks for event, hooks in found.items() if hooks}


def set_hooks(file: SettingsFile, client: Client, wanted: Mapping[str, dict[str, Any]]) -> None:
    """Leave exactly these hooks of ours: for each of our events, the keys that say what runs."""
    file.get((HOOKS, client.events["session-start"]), list)  # Raises if it is anything else.
    file_tools = _file_tools(client, wanted.get("file-touch"))
    present = our_hooks(file.value)
    # A group's matcher may serve the person's hooks too, so ours moves to a group of its own.
    # Both hooks of this event move, which keeps them in order.
    misplaced = [
        hook
        for hook in present.get(client.events["file-touch"], ())
        if hook_event(hook) in ("file-touch", "command-done")
        and _file_tools(client, hook) != file_tools
    ]
    kept = []
    matchers = {"file-touch": file_tools, "command-done": client.shell and client.shell.tools}
    for event, name in [(ours, name) for ours in wanted for name in client.hook_points(ours)]:
        keys = wanted[event]
        ours = [hook for hook in present.get(name, ()) if hook_event(hook) == event]
        if not (ours := [hook for hook in ours if hook not in misplaced]):
            # A hook that moves to another of the client's events takes the person's keys along.
            moved = (old for olds in present.values() for old in olds if hook_event(old) == event)
            ours = [{**keys, **client.hook_keys, **next(moved, {})}]
            matcher = {"matcher": matchers[event]} if event in matchers else {}
            if client.shell and name == client.shell.failure_event:
                tools = filter(None, (client.shell.tools, client.shell.lookup_tools))
                matcher = {"matcher": "|".join(tools)}
            groups = file.get((HOOKS, name), list) or []
            file.put((HOOKS, name), [*groups, {**matcher, HOOKS: ours[:]}])
        for hook in ours:
            for key in _WHAT_RUNS - keys.keys():
                hook.pop(key, None)
            hook.update(keys)
        kept += ours
    for name, hooks in present.items():
        if surplus := [hook for hook in hooks if not any(hook is other for other in kept)]:
            _remove(file, name, surplus)
    if client.script and wanted:
        file.value[scripts.SCRIPT] = scripts.source(client.script)
    elif client.script:
        file.value.clear()


def _file_tools(client: Client, hook: object) -> str:
    """A server over HTTP cannot see the checkout, so the hook also follows its tools."""
    return (
        f"^({client.file_tools}|{client.own_tools}.*)$" if hook_server(hook) else client.file_tools
    )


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
