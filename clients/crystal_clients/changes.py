"""Adding our entry and hook to a client's files, and taking them out."""

from collections.abc import Sequence
from typing import Any

from crystal_clients.client import Client, Scope
from crystal_clients.endpoint import Endpoint
from crystal_clients.files.document import Document
from crystal_clients.hook_settings import HOOKS, our_hooks, set_hooks, wanted_events
from crystal_clients.launch import hook_line, own_command
from crystal_host import ATTACH_HEADER, REPO_HEADER, Host, HostError

ENTRY = "crystal-host"

# An entry has one transport, so another's keys cannot stay beside ours.
_TRANSPORT = ("type", "command", "args", "url", "httpUrl", "bearer_token", "bearer_token_env_var")
_STDIO_ONLY = ("env", "env_vars", "envFile", "cwd")
_HEADERS = ("headers", "http_headers", "env_http_headers")
_HTTP_ONLY = (*_HEADERS, "headersHelper", "oauth", "oauth_resource", "auth")
_OUR_HEADERS = ("authorization", REPO_HEADER.lower(), ATTACH_HEADER.lower())
_SHOWN = ("type", "command", "args", "required", "timeout")


class Change:
    """A change to one client's files in one scope, made in memory."""

    def __init__(self, client: Client, scope: Scope, host: Host) -> None:
        places = host.places
        self.client, self.host, self.places = client, host, places
        files = client.files(scope, places.workspace)
        if files is None:
            raise HostError(f"{client.name} has no project settings. Leave out --project.")
        self._keys = (client.servers_key, ENTRY)
        self._written: dict[str, Any] = {}
        self._servers = Document(files.servers)
        self._hooks: Document | None = None
        self.documents = [self._servers]
        if files.hooks == files.servers:
            self._hooks = self._servers
        elif files.hooks:
            self._hooks = Document(files.hooks)
            self.documents.append(self._hooks)
        for one in self.documents:
            # A cloned repository could link its settings to any file of the user's.
            if scope == "project" and not one.target.is_relative_to(places.workspace):
                raise HostError(
                    f"{one.path} leads out of the workspace, to {one.target}. "
                    "Replace the link, or leave out --project."
                )

    def install(self, serve_options: Sequence[str]) -> None:
        command = [*own_command(), "serve", "--home", str(self.places.home), *serve_options]
        self._servers.put(self._keys, self._kept(_HTTP_ONLY) | self.client.entry(command))
        if self._hooks:
            options = ["--home", str(self.places.home)]
            events = wanted_events(self.host, self.client)
            lines = {event: hook_line(self.client, event, options) for event in events}
            set_hooks(self._hooks, self.client, lines)

    def install_url(self, endpoint: Endpoint) -> None:
        self._written = self.client.url_entry(endpoint)
        entry = self._kept((*_STDIO_ONLY, *_HEADERS)) | self._written
        for key in _HEADERS:
            old = self._servers.get((*self._keys, key), dict) or {}
            if theirs := {name: old[name] for name in old if name.lower() not in _OUR_HEADERS}:
                entry[key] = theirs | entry.get(key, {})
        self._servers.put(self._keys, entry)
        # The hook would brief from the local home, which is not that server's memory.
        self._remove_hook()

    def _kept(self, dropped: Sequence[str]) -> dict[str, Any]:
        old = self._servers.get(self._keys, dict) or {}
        dropped = (*_TRANSPORT, *self.client.dropped_keys, *dropped)
        return {key: value for key, value in old.items() if key not in dropped}

    def uninstall(self) -> None:
        if ENTRY in (self._servers.get(self._keys[:1], dict) or {}):
            self._servers.remove(self._keys)
        self._remove_hook()

    def _remove_hook(self) -> None:
        if self._hooks:
            set_hooks(self._hooks, self.client, {})

    def diff(self, document: Document) -> str:
        """A diff of our own part of a file. The file's lines could hold anyone's secrets."""
        import difflib

        old, new = (
            document.show(self._our_part(value)).splitlines()
            for value in (document.original, document.value)
        )
        name = str(document.path)
        return "\n".join(difflib.unified_diff(old, new, name, name, n=100, lineterm=""))

    def _our_part(self, value: dict[str, Any]) -> dict[str, Any]:
        def masked(found: object, ours: object, shown: Sequence[str] = _SHOWN) -> object:
            # A URL or a header is shown only if we wrote it: another may hold a token.
            if not (isinstance(found, dict) and isinstance(ours, dict)):
                return found if found == ours else "..."
            return {
                key: found[key] if key in shown else masked(found[key], ours.get(key), ())
                for key in sorted(found)
            }

        part: dict[str, Any] = {}
        servers = value.get(self.client.servers_key)
        if isinstance(servers, dict) and ENTRY in servers:
            part[self.client.servers_key] = {ENTRY: masked(servers[ENTRY], self._written)}
        for event, hooks in our_hooks(value).items():
            part.setdefault(HOOKS, {})[event] = [{HOOKS: [masked(hook, {}) for hook in hooks]}]
        return part
