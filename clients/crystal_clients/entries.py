"""What the settings of each client say about us."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from crystal_clients.changes import ENTRY
from crystal_clients.client import Client, Files, Scope
from crystal_clients.endpoint import shown_url
from crystal_clients.files.document import Document
from crystal_clients.hook_settings import HOOKS, our_hooks
from crystal_clients.known import CLIENTS
from crystal_host import Host, HostError, describe


@dataclass(frozen=True)
class InstalledEntry:
    """What one client's files say about us in one scope."""

    client: str
    scope: Scope
    present: bool
    """Whether the client itself seems to be on this machine."""
    file: Path
    hook_file: Path | None
    """None where we have no hook for the client."""
    command: str | None = None
    """None when there is no entry, no usable one, or one with a URL."""
    args: tuple[str, ...] = ()
    url: str | None = None
    token_env: str | None = None
    """The variable that a URL entry takes its token from."""
    hook: bool = False
    problem: str | None = None


def installed_entries(host: Host) -> list[InstalledEntry]:
    """One for every client and each scope that it has, whether we are installed there or not."""
    found = []
    for client in CLIENTS.values():
        seen = []
        for scope in get_args(Scope):
            files = client.files(scope, host.places.workspace)
            # In the user's own folder, both scopes can be the same files.
            if files and files not in seen:
                seen.append(files)
                found.append(_inspect(client, scope, files))
    return found


def _inspect(client: Client, scope: Scope, files: Files) -> InstalledEntry:
    found = InstalledEntry(client.name, scope, client.present(), files.servers, files.hooks)
    problems = []
    try:
        entry = Document(files.servers).get((client.servers_key, ENTRY), dict)
        flag = " --project" if scope == "project" else ""
        if entry and client.http and "command" not in entry and {"url", "httpUrl"} & set(entry):
            if not (url := shown_url(entry.get("httpUrl") or entry.get("url"))):
                raise HostError(
                    f"In {files.servers}, '{ENTRY}' has no usable URL. "
                    f"Run: crystal-host install {client.name}{flag} --url URL"
                )
            found = replace(found, url=url, token_env=client.http.token_env(entry))
        elif entry is not None:
            command, args = entry.get("command"), entry.get("args", [])
            if not isinstance(args, list) or not all(isinstance(w, str) for w in (command, *args)):
                raise HostError(
                    f"In {files.servers}, '{ENTRY}' has no usable command and args. "
                    f"Run: crystal-host install {client.name}{flag}"
                )
            found = replace(found, command=command, args=tuple(args))
    except (HostError, OSError) as error:
        problems.append(describe(error))
    try:
        if files.hooks:
            document = Document(files.hooks)
            for event in client.events.values():
                document.get((HOOKS, event), list)
            found = replace(found, hook=bool(our_hooks(document.value)))
    except (HostError, OSError) as error:
        problems.append(describe(error))
    return replace(found, problem=" ".join(dict.fromkeys(problems)) or None)
