"""Reading another server's entry from a client's settings, in one form for every client."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crystal_agents.client import ENTRY, Client, SettingsScope
from crystal_agents.clients import client_named, installable_names
from crystal_agents.editing import SettingsFile
from crystal_agents.settings import dig
from crystal_host import HostError, one_line

_VARIABLE = re.compile(r"\$?\{env:(\w+)\}")
_BARE_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")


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
