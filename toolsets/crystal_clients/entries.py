"""What the settings of each client say about us, and about its other servers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from crystal_agents.client import ENTRY, Client, Files, SettingsScope
from crystal_agents.clients import all_clients, client_named, installable_names
from crystal_agents.editing import SettingsFile
from crystal_agents.settings import dig
from crystal_clients.address import shown_url
from crystal_clients.launch import (
    HOOKS,
    hook_event,
    hooked_events,
    hooked_servers,
    our_hooks,
    own_arguments,
    take_option,
)
from crystal_host import Host, HostError, ServerLink, describe, one_line

_VARIABLE = re.compile(r"\$?\{env:(\w+)\}")
_BARE_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")


@dataclass(frozen=True)
class InstalledEntry:
    """What one client's files say about us in one scope."""

    client: str
    scope: SettingsScope
    present: bool
    """Whether the client itself seems to be on this machine."""
    file: Path
    hook_file: Path | None
    """None where we have no hook for the client."""
    command: str | None = None
    """None when there is no entry, no usable one, or one with a URL."""
    args: tuple[str, ...] = ()
    home: str | None = None
    """The home that the command is given, by option or by variable."""
    enabled: bool = True
    url: str | None = None
    token_env: str | None = None
    """The variable that a URL entry takes its token from."""
    hook: bool = False
    hook_points: frozenset[tuple[str | None, str]] = frozenset()
    """Our name and the client's for the event of each hook of ours."""
    hooks_agree: bool = True
    """Whether every hook of ours asks the server that the entry names."""
    outdated: bool = False
    """Whether it has a key or a hook that only an earlier release wrote, or lacks a newer hook."""
    problem: str | None = None

    @property
    def link(self) -> ServerLink | None:
        return ServerLink(self.url, self.token_env or "") if self.url else None

    @property
    def own_arguments(self) -> list[str]:
        """The words after the program. Empty unless that is some installation of ours."""
        return own_arguments([self.command or "", *self.args]) or []

    def option(self, name: str) -> str | None:
        return take_option(self.args, name)[0]

    @property
    def profile(self) -> str:
        return "core" if (self.option("--profile") or "").lower() == "core" else "full"

    @property
    def install_command(self) -> str:
        flag = " --project" if self.scope == "project" else ""
        return f"crystal-host install {self.client}{flag}"


def installed_entries(host: Host) -> list[InstalledEntry]:
    """One for every client and each scope that it has, whether we are installed there or not."""
    found = []
    for client in all_clients():
        seen = []
        for scope in get_args(SettingsScope):
            files = client.files(scope, host.places.workspace)
            # In the user's own folder, both scopes can be the same file.
            if files and files.servers not in seen:
                seen.append(files.servers)
                found.append(inspect_entry(client, scope, files))
    return found


def inspect_entry(client: Client, scope: SettingsScope, files: Files) -> InstalledEntry:
    found = InstalledEntry(client.name, scope, client.is_present(), files.servers, files.hooks)
    problems = []
    try:
        keys = SettingsFile(files.servers).get((client.servers_key, ENTRY), dict)
        if keys is not None:
            found = _with_server(found, client, keys)
    except (HostError, OSError) as error:
        problems.append(describe(error))
    try:
        if files.hooks:
            found = _with_hooks(found, client, SettingsFile(files.hooks))
    except (HostError, OSError) as error:
        problems.append(describe(error))
    return replace(found, problem=" ".join(dict.fromkeys(problems)) or None)


def _with_server(found: InstalledEntry, client: Client, keys: dict[str, Any]) -> InstalledEntry:
    outdated = any(key in keys for key in client.dropped_keys)
    found = replace(found, outdated=outdated, enabled=keys.get("enabled") is not False)
    if not found.enabled and not {"command", "url"} & set(keys):
        return found  # A project may switch the user's entry off without repeating it.
    lacks = f"In {found.file}, '{ENTRY}' has no usable"
    if client.http and "command" not in keys and {"url", "httpUrl"} & set(keys):
        if not (url := shown_url(keys.get("httpUrl") or keys.get("url"))):
            raise HostError(f"{lacks} URL. Run: {found.install_command} --url URL")
        return replace(found, url=url, token_env=client.http.token_env(keys))
    if not (words := client.command_in(keys)):
        raise HostError(f"{lacks} command and args. Run: {found.install_command}")
    variables = dig(keys, ["env"], dict) | dig(keys, ["environment"], dict)
    home = take_option(words, "--home")[0] or str(variables.get("CRYSTAL_HOME") or "") or None
    return replace(found, command=words[0], args=tuple(words[1:]), home=home)


def _with_hooks(found: InstalledEntry, client: Client, file: SettingsFile) -> InstalledEntry:
    file.get((HOOKS, client.events["session-start"]), list)  # Raises if it is anything else.
    used = {name for event in client.events for name in client.hook_points(event)}
    unused, hooked = set(our_hooks(file.value)) - used, hooked_events(file.value)
    briefs = "session-start" in hooked
    lacks_fixes = "file-touch" in hooked and "command-done" not in hooked
    agree = hooked_servers(file.value) <= {found.link}
    # An earlier release gave a URL entry no hook.
    outdated = found.outdated or bool(unused) or lacks_fixes or bool(found.url and not briefs)
    ours = our_hooks(file.value)
    points = frozenset((hook_event(hook), name) for name in ours for hook in ours[name])
    return replace(found, hook=briefs, hook_points=points, hooks_agree=agree, outdated=outdated)


# Another server's entry, in one form for every client


def server_entry(client_name: str, name: str, workspace: Path) -> dict[str, Any]:
    if client_name.lower() not in (known := installable_names()):
        raise HostError(f"Unknown client '{client_name}'. Choose from: {', '.join(known)}.")
    client = client_named(client_name.lower())
    if name == ENTRY:
        raise HostError(
            f"'{ENTRY}' is this program, which cannot host itself. Name another server."
        )
    names: set[str] = set()
    for scope, file, servers in _server_lists(client, workspace):
        if name in servers:
            entry = _command_or_url(client, dig(servers, [name], dict), f"In {file}, '{name}'")
            return {"file": str(file), "scope": scope} | {
                key: _in_our_spelling(value, client, workspace)
                for key, value in entry.items()
                if value
            }
        names |= servers.keys() - {ENTRY}
    others = f"It has: {one_line(', '.join(sorted(names)))}." if names else "It has none to copy."
    raise HostError(f"{client.name} has no server '{name}' for this user or workspace. {others}")


def _server_lists(
    client: Client, workspace: Path
) -> Iterator[tuple[SettingsScope, Path, dict[str, Any]]]:
    """The user's come first, so that a repository cannot put its own command under their name."""
    scopes: tuple[SettingsScope, ...] = ("user", "project")
    for scope in scopes:
        if not (files := client.files(scope, workspace)):
            continue
        for path in (files.servers, *files.other_servers):
            file = SettingsFile(path)
            # Claude Code keeps the servers of its "local" scope here, by project folder.
            projects = dig(file.value, ["projects"], dict) if scope == "user" else {}
            for folder in (workspace, *workspace.parents):
                for key in projects:
                    if Path(key) == folder:
                        yield scope, path, dig(projects, [key, client.servers_key], dict)
            yield scope, path, file.get([client.servers_key], dict) or {}


def _command_or_url(client: Client, keys: dict[str, Any], where: str) -> dict[str, Any]:
    if (command := client.command_in(keys)) and command[0]:
        # Codex lists the variables that it passes on from its own environment.
        env = {
            name: f"${{{name}}}" for name in dig(keys, ["env_vars"], list) if isinstance(name, str)
        }
        env |= dig(keys, ["env"], dict) | dig(keys, ["environment"], dict)
        return {"command": command, "env": env, "cwd": keys.get("cwd")}
    if not isinstance(url := keys.get("httpUrl") or keys.get("url"), str) or not url:
        raise HostError(f"{where} has no usable command or URL. Correct it.")
    if keys.get("type") == "sse":
        raise HostError(
            f"{where} uses the old SSE transport. Give its Streamable HTTP URL instead."
        )
    headers = dig(keys, ["headers"], dict) | dig(keys, ["http_headers"], dict)
    for header, variable in dig(keys, ["env_http_headers"], dict).items():
        headers[header] = f"${{{variable}}}"
    if client.http and client.http.token_key and (variable := client.http.token_env(keys)):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    return {"url": url, "headers": headers}


def _in_our_spelling(value: Any, client: Client, workspace: Path) -> Any:
    """As text, with each variable written `${NAME}` and the editors' folder names filled in."""
    if isinstance(value, list):
        return [_in_our_spelling(item, client, workspace) for item in value]
    if isinstance(value, dict):
        given = {key: item for key, item in value.items() if item is not None}
        return {key: _in_our_spelling(item, client, workspace) for key, item in given.items()}
    text = _VARIABLE.sub(r"${\1}", str(value).lower() if isinstance(value, bool) else str(value))
    if client.bare_variables:
        text = _BARE_VARIABLE.sub(r"${\1}", text)
    text = text.replace("${workspaceFolder}", str(workspace))
    return text.replace("${userHome}", str(Path.home()))
