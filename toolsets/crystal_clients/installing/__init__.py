"""Adding our entry, hooks and rules to a client's files, and taking them out.

The commands that do so are in `install` and `setup`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from crystal_agents.client import ENTRY, Client, SettingsScope
from crystal_agents.editing import SettingsFile
from crystal_agents.settings import Settings
from crystal_clients.address import ServerAddress
from crystal_clients.entries import inspect_entry
from crystal_clients.launch import (
    command_hook,
    has_capture_hooks,
    our_hooks,
    own_command,
    set_hooks,
    take_option,
    tool_hook,
    wanted_events,
)
from crystal_clients.permissions import allowable_tools, guarded_tools, settings_with_rules
from crystal_clients.receipt import Receipt, receipt_path
from crystal_host import (
    ATTACH_HEADER,
    PROJECT_HEADER,
    REPO_HEADER,
    Host,
    HostError,
    Tool,
    fingerprints,
    repository_name,
)

# An entry has one transport, so another's keys cannot stay beside ours.
_TRANSPORT = ("type", "command", "args", "url", "httpUrl", "bearer_token", "bearer_token_env_var")
_STDIO_ONLY = ("env", "environment", "env_vars", "envFile", "cwd")
_HEADERS = ("headers", "http_headers", "env_http_headers")
_HTTP_ONLY = (*_HEADERS, "headersHelper", "oauth", "oauth_resource", "auth")
_OUR_HEADERS = ("authorization", REPO_HEADER.lower(), PROJECT_HEADER.lower(), ATTACH_HEADER.lower())


class ClientEdit:
    """A change to one client's files in one scope, made in memory until it is saved."""

    def __init__(self, client: Client, scope: SettingsScope, host: Host) -> None:
        self.client, self.scope, self.host = client, scope, host
        workspace = host.places.workspace
        if (files := client.files(scope, workspace)) is None:
            raise HostError(f"{client.name} has no project settings. Leave out --project.")
        self.files = files
        self.found = inspect_entry(client, scope, files)
        """Our entry before this change."""
        self.url_keys: dict[str, Any] = {}
        self.address: ServerAddress | None = None
        self._keys = (client.servers_key, ENTRY)
        self._uninstalling = False
        self._allowing = False

        self._old_receipt_path = self._find_receipt()
        self.receipt = Receipt.read(self._old_receipt_path)
        self.allowed = list(self.receipt.allowed)
        """The tools that have a rule of ours after this change."""
        self.prompted = list(self.receipt.prompted)

        # What really changes in the files. They may have been edited since the receipt.
        self.server_changed = False
        self.newly_allowed: list[str] = []
        self.no_longer_allowed: list[str] = []
        self.newly_prompted: list[str] = []

        paths = dict.fromkeys(filter(None, (files.servers, files.hooks, files.rules)))
        self._settings_files = {path: SettingsFile(path) for path in paths}
        self._servers = self._settings_files[files.servers]
        self._hooks = self._settings_files[files.hooks] if files.hooks else None
        self._rules = self._settings_files[files.rules] if files.rules else None
        for file in self._settings_files.values():
            # A cloned repository could link its settings to any file of the user's.
            if scope == "project" and not file.target.is_relative_to(workspace):
                raise HostError(
                    f"{file.path} leads out of the workspace, to {file.target}. "
                    "Replace the link, or leave out --project."
                )
            if history := self.receipt.history(file):
                file.found_empty.update(history.found_empty)

    @property
    def changed(self) -> list[SettingsFile]:
        return [file for file in self._settings_files.values() if file.changed]

    @property
    def hook_changed(self) -> bool:
        return bool(self._hooks and our_hooks(self._hooks.value) != our_hooks(self._hooks.original))

    @property
    def had_capture_hooks(self) -> bool:
        return bool(self._hooks and has_capture_hooks(self.host, self._hooks.original))

    def install(
        self, serve_options: Sequence[str], profile: str, allow: bool, capture: bool
    ) -> None:
        home = ["--home", str(self.host.places.home)]
        listing = [] if profile == "full" else ["--profile", profile]
        command = [*own_command(), "serve", *home, *listing, *serve_options]
        self._set_entry(self._kept(_HTTP_ONLY) | self.client.entry(command))
        events = wanted_events(self.host, self.client, capture or self.had_capture_hooks)
        hooks = {name: command_hook(self.client, name, [*listing, *home]) for name in events}
        # A server that loads only some sets, or that is switched off, could not answer.
        if self.found.enabled and take_option(serve_options, "--toolsets")[0] is None:
            served = (name for name in events if name in self.client.tool_hooks)
            hooks |= {name: tool_hook(self.client, name) for name in served}
        self._set_hooks(hooks)
        self._update_rules(profile, allow)

    def install_url(self, address: ServerAddress, allow: bool, capture: bool) -> None:
        places = self.host.places
        if address.repo == repository_name(places.workspace):
            address = replace(address, fingerprints=tuple(fingerprints(places, places.workspace)))
        self.address = address
        self.url_keys = address.entry_for(self.client)
        entry = self._kept((*_STDIO_ONLY, *_HEADERS)) | self.url_keys
        for key in _HEADERS:
            old = self._servers.get((*self._keys, key), dict) or {}
            if theirs := {name: old[name] for name in old if name.lower() not in _OUR_HEADERS}:
                entry[key] = theirs | entry.get(key, {})
        self._set_entry(entry)
        # Capture hooks send prompts to the server, which the person must choose for each server.
        capture |= self.had_capture_hooks and self.found.url == address.url
        # All are commands: a tool hook would run on the server, far from transcript and checkout.
        options = [*address.hook_options, "--home", str(self.host.places.home)]
        events = wanted_events(self.host, self.client, capture)
        self._set_hooks({name: command_hook(self.client, name, options) for name in events})
        self._update_rules("full", allow)

    def uninstall(self) -> None:
        self._uninstalling = True
        self._set_rules([], add=False)
        self._remove_prompts()
        if ENTRY in (self._servers.get(self._keys[:1], dict) or {}):
            self._servers.remove(self._keys)
        self._set_hooks({})

    def notes(self) -> list[str]:
        """What the person has to know, or do, for an installation to take effect."""
        client = self.client
        notes = [client.note, client.hook_note if self.hook_changed else ""]
        if self.scope == "project":
            notes.append(client.project_note)
        command = client.command_in(self._servers.get(self._keys, dict))
        if command and not client.starts_in_project and not take_option(command, "--workspace")[0]:
            flag = "--project" if client.project else "--workspace FOLDER"
            notes.append(
                f"{client.name} may start the server outside your project. "
                f"To tie it to one, use `install {client.name} {flag}`."
            )
        return [note for note in notes if note]

    def render(self) -> list[tuple[SettingsFile, bytes]]:
        """Each changed file's new contents. Raises if any of them could not be saved."""
        contents = []
        for file in self.changed:
            original = self.receipt.original_bytes(file)
            contents.append((file, file.render() if original is None else original))
            file.check_writable()
        return contents

    def save(self) -> list[str]:
        """Write the files, and return a line about each."""
        contents = self.render()
        path = receipt_path(self.host, self.client, self.scope)
        if contents:
            # Record the old and the new rules first, so that a failure halfway forgets none.
            either = list(dict.fromkeys([*self.receipt.allowed, *self.allowed]))
            prompted = list(dict.fromkeys([*self.receipt.prompted, *self.prompted]))
            replace(self.receipt, allowed=either, prompted=prompted).write(path)
        if self.address:
            self.address.link.allow(self.host.places)
        lines = list(self._write(contents))
        if self._uninstalling:
            path.unlink(missing_ok=True)
        elif contents or self.allowed != self.receipt.allowed:
            replace(self.receipt, allowed=self.allowed, prompted=self.prompted).write(path)
        if contents and self._old_receipt_path != path:
            with suppress(OSError):
                self._old_receipt_path.unlink()
        return lines

    def _write(self, contents: Sequence[tuple[SettingsFile, bytes]]) -> Iterator[str]:
        backups = self.host.places.state / "backups" / self.client.name
        for file, data in contents:
            history = self.receipt.history(file)
            # As in release 0.1, the servers' file that a plain `install` created is not removed.
            removable = (
                history and history.created and (history.with_allow or file is not self._servers)
            )
            # A client would take an empty plugin for a broken one.
            removable = removable or file.path.suffix == ".js"
            backup = file.save(data, backups)
            self.receipt.note_saved(file, data, backup, self._allowing)
            if removable and data.strip() in (b"", b"{}") and not file.path.is_symlink():
                file.path.unlink()
                yield f"Removed {file.path}"
            elif backup:
                yield f"Changed {file.path} (backup: {backup})"
            else:
                yield f"Created {file.path}"

    def _find_receipt(self) -> Path:
        # The last install may have used another home. A project's entry could name any folder.
        home = self.found.home if self.scope == "user" else None
        if home and Path(home).is_dir():
            path = receipt_path(self.host, self.client, self.scope, Path(home))
            if path.exists():
                return path
        return receipt_path(self.host, self.client, self.scope)

    def _kept(self, dropped: Sequence[str]) -> dict[str, Any]:
        """The person's own keys in our entry."""
        old = self._servers.get(self._keys, dict) or {}
        dropped = (*_TRANSPORT, *self.client.dropped_keys, *dropped)
        return {key: value for key, value in old.items() if key not in dropped}

    def _set_entry(self, entry: dict[str, Any]) -> None:
        self.server_changed = entry != self._servers.get(self._keys, dict)
        self._servers.put(self._keys, entry)

    def _set_hooks(self, hooks: dict[str, dict[str, Any]]) -> None:
        if self._hooks:
            set_hooks(self._hooks, self.client, hooks)

    def _update_rules(self, profile: str, allow: bool) -> None:
        self._allowing = allow
        if self._rules and (allow or self.allowed):
            self._set_rules(allowable_tools(self.host, profile), add=allow)
        if allow:
            self._add_prompts(profile)

    def _settings_in(self, scopes: Sequence[SettingsScope]) -> list[Settings]:
        return [*settings_with_rules(self.host, self.client, scopes, self._settings_files).values()]

    def _settings_in_force(self) -> list[Settings]:
        return self._settings_in(["user"] if self.scope == "user" else ["user", "project"])

    def _add_prompts(self, profile: str) -> None:
        rules = self.client.rules
        if not (rules and rules.prompts and self._rules):
            return
        in_force = self._settings_in_force()
        for tool in guarded_tools(self.host, profile):
            if rules.verdict(in_force, tool) is None:
                rules.prompts.add(self._rules, tool.name)
                self.newly_prompted.append(tool.name)
                if tool.name not in self.prompted:
                    self.prompted.append(tool.name)

    def _remove_prompts(self) -> None:
        rules = self.client.rules
        if rules and rules.prompts and self._rules:
            for name in self.prompted:
                rules.prompts.remove(self._rules, name)
        self.prompted = []

    def _set_rules(self, tools: Sequence[Tool], add: bool) -> None:
        """Keep our rules for these tools only. With `add`, write those that are missing."""
        rules, file = self.client.rules, self._rules
        if not (rules and file):
            return
        own, in_force = self._settings_in([self.scope]), self._settings_in_force()
        wanted = [tool for tool in tools if rules.verdict(in_force, tool) in ("allow", None)]
        for name in sorted(set(self.allowed) - {tool.name for tool in wanted}):
            before = deepcopy(file.value)
            rules.remove(file, name)
            if file.value != before:
                self.no_longer_allowed.append(name)
            self.allowed.remove(name)
        for tool in wanted:
            if add and rules.verdict(own, tool) is None:
                rules.add(file, tool.name)
                self.newly_allowed.append(tool.name)
                if tool.name not in self.allowed:
                    self.allowed.append(tool.name)
