"""What clients run of ours: commands as words or as lines for a shell, and the hooks with them."""

import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crystal_agents import scripts
from crystal_agents.client import ENTRY, TOKEN_ENV, Client
from crystal_agents.editing import SettingsFile
from crystal_agents.settings import dig
from crystal_clients.tools import TOOL_NAME
from crystal_history.full_host import all_handlers
from crystal_host import Host, ServerLink

HOOKS = "hooks"
_WHAT_RUNS = {"command", "server", "tool", "input"}
_PROGRAM = re.compile(r"(?i)(.*[/\\])?crystal-host(\.exe)?")
# `_EXPANDING` holds the characters that a shell acts on even inside double quotes. `_NEEDS_QUOTES`
# matches a run of those, or the text from any other special character up to the next of those.
_EXPANDING = '$`"\u201c-\u201e'
_NEEDS_QUOTES = re.compile(rf"(?P<expanding>[{_EXPANDING}]+)|[^\w/:.-][^{_EXPANDING}]*")
_OPERATOR = re.compile(r"[;&|<>()]+")


def own_command() -> list[str]:
    """An absolute command for this installation. PATH may lead to another, so it is not used."""
    name = "crystal-host.exe" if sys.platform == "win32" else "crystal-host"
    schemes = [sysconfig.get_default_scheme()]
    user = sysconfig.get_preferred_scheme("user")
    if Path(__file__).is_relative_to(sysconfig.get_path("purelib", user)):
        schemes.insert(0, user)
    for scheme in schemes:
        script = Path(sysconfig.get_path("scripts", scheme), name)
        if script.is_file() and os.access(script, os.X_OK):
            return [str(script)]
    # Without -P, a project's own modules would shadow ours.
    return [os.path.abspath(sys.executable), "-P", "-m", "crystal_host"]


def command_hook(client: Client, event: str, options: Sequence[str]) -> dict[str, Any]:
    return {"type": "command", "command": hook_line(client, event, options)}


def tool_hook(client: Client, event: str) -> dict[str, Any]:
    fields = ("session_id", "transcript_path", "cwd", *client.tool_hooks[event])
    passed = {field.rpartition(".")[2]: f"${{{field}}}" for field in fields}
    arguments = {"event": event, "client": client.name, **passed}
    return {"type": "mcp_tool", "server": ENTRY, "tool": TOOL_NAME, "input": arguments}


def hook_line(client: Client, event: str, options: Sequence[str]) -> str:
    words = [*own_command(), "hook", event, "--client", client.name, *options]
    if sys.platform == "win32" and not client.powershell:
        return any_windows_shell_line(words)
    return shell_line(words, powershell=sys.platform == "win32")


def shell_line(words: Sequence[str], powershell: bool) -> str:
    if not powershell:
        return shlex.join(words)
    # PowerShell also ends a string at a typographic quote.
    quoted = (re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) for word in words)
    return "& " + " ".join(f"'{word}'" for word in quoted)


def any_windows_shell_line(words: Sequence[str]) -> str:
    """A line that Git Bash and PowerShell read alike.

    Claude Code uses whichever it finds. Its `args` would need no shell, but Cursor and VS Code
    run the same hook from `command` alone.
    """

    def quoted(part: re.Match[str]) -> str:
        return f"'{part[0]}'" if part["expanding"] else f'"{part[0]}"'

    # A path's start stays bare: to PowerShell, a word that opens with a quote is not a command.
    return " ".join(_NEEDS_QUOTES.sub(quoted, word.replace("\\", "/")) for word in words)


def hook_event(hook: object) -> str | None:
    """Our name for its event, if a hook calls our tool, or runs our command and nothing else."""
    if isinstance(hook, dict) and (hook.get("server"), hook.get("tool")) == (ENTRY, TOOL_NAME):
        return str(dig(hook, ["input"], dict).get("event"))
    return next(iter(_hook_words(hook)), None)


def hook_server(hook: object) -> ServerLink | None:
    """The server that a hook of ours asks. None if it uses the local home."""
    url, token_env = (take_option(_hook_words(hook), name)[0] for name in ("--url", "--token-env"))
    return ServerLink(url, token_env or TOKEN_ENV) if url else None


def _hook_words(hook: object) -> list[str]:
    """The words after `hook`, if it runs our command and nothing else."""
    if not (isinstance(hook, dict) and isinstance(line := hook.get("command"), str)):
        return []
    lexer = shlex.shlex(line.removeprefix("& "), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = own_arguments(list(lexer)) or []
    except ValueError:
        return []
    return words[1:] if words[:1] == ["hook"] and not any(map(_OPERATOR.fullmatch, words)) else []


def own_arguments(command: Sequence[str]) -> list[str] | None:
    """The words after the program, if that is some installation of ours."""
    program, *words = command or [""]
    if _PROGRAM.fullmatch(program):
        return words
    words = words[1:] if words[:1] == ["-P"] else words
    return words[2:] if words[:2] == ["-m", "crystal_host"] else None


def take_option(words: Sequence[str], name: str) -> tuple[str | None, list[str]]:
    """An option's last value, and the words without that option."""
    value, others, remaining = None, [], iter(words)
    for word in remaining:
        if word == name:
            value = next(remaining, None)
        elif word.startswith(f"{name}="):
            value = word.partition("=")[2]
        else:
            others.append(word)
    return value, others


# Our hooks among a client's own: finding, adding and removing them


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
