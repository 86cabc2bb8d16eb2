"""The host's own health checks."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from crystal_host.attachments import Attachment, find_attachments
from crystal_host.caller import Caller
from crystal_host.clients import InstalledEntry, installed_entries
from crystal_host.clients.endpoint import cleartext_warning
from crystal_host.discovery import ToolSet
from crystal_host.errors import HostError, describe
from crystal_host.files import read_json
from crystal_host.handshake import listed_tools
from crystal_host.hooks import Check
from crystal_host.host import Host
from crystal_host.instructions import instructions, length_warning
from crystal_host.places import default_home


def checks(host: Host) -> Iterator[Check]:
    yield from _places(host)
    try:
        host.catalog()
    except (HostError, OSError) as error:
        fix = "Edit the file, or remove the key with `crystal-host config set KEY null`."
        yield Check("Settings", "broken", describe(error), fix)
    else:
        yield from _settings(host)
        yield from _sets(host)
        yield from _attachments(host)
        yield _trust(host)
        for some in host.plugins.each("crystal_doctor", host=host):
            yield from some
        yield _handshake(host)
    yield from _clients(host)


def _places(host: Host) -> Iterator[Check]:
    home = host.places.home
    named = Path(os.path.expanduser(os.environ.get("CRYSTAL_HOME", "").strip() or default_home()))
    source = "CRYSTAL_HOME" if os.environ.get("CRYSTAL_HOME", "").strip() else "default"
    yield Check(
        "Settings", "ok", f"home: {home} ({source if named.resolve() == home else '--home'})"
    )
    yield Check("Settings", "ok", f"workspace: {host.places.workspace}")
    nearest = next(path for path in (home, *home.parents) if os.path.exists(path))
    if not os.access(nearest, os.W_OK | os.X_OK):
        fix = "Change its permissions, or choose another home with --home."
        yield Check("Settings", "broken", f"{nearest} is not writable.", fix)


def _settings(host: Host) -> Iterator[Check]:
    written = dict(_flattened(read_json(host.places.config_file)))
    for key, value in _flattened(host.catalog().effective_settings()):
        source = "host.json" if key in written else "default"
        yield Check("Settings", "ok", f"{key}: {json.dumps(value, ensure_ascii=False)} ({source})")


def _flattened(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _sets(host: Host) -> Iterator[Check]:
    catalog = host.catalog()
    for problem in host.plugins.problems:
        yield Check("Tool sets", "broken", problem)
    for one in catalog.sets:
        # A Crystal Code home may well hold .NET sets, which are not ours to run.
        if one.manifest and one.manifest.runner == "dotnet":
            yield Check(
                "Tool sets", "note", f"{one.name} ({one.source}): only Crystal Code runs it."
            )
        else:
            yield _state("Tool sets", one)
    for problem in catalog.problems:
        if not problem.startswith("External tool set"):
            fix = (
                "Correct or remove it in host.json."
                if problem.startswith(("settings", "'"))
                else ""
            )
            yield Check("Tool sets", "warning", problem, fix)


def _attachments(host: Host) -> Iterator[Check]:
    for one in find_attachments(host):
        yield _state("Attachments", one)
    if warning := length_warning(instructions(host, Caller())):
        yield Check("Attachments", "warning", warning)


def _state(area: str, one: ToolSet | Attachment) -> Check:
    message = f"{one.name} ({one.source}): {one.state}" + (f": {one.reason}" if one.reason else "")
    if one.state == "broken":
        return Check(area, "broken", message, f"Mend or remove {one.directory}.")
    return Check(area, "note" if one.state == "untrusted" else "ok", message)


def _trust(host: Host) -> Check:
    for problem in host.trust.problems():
        return Check("Trust", "broken", problem)
    if host.catalog().trust:
        return Check("Trust", "ok", "This workspace is trusted.")
    if not host.trust.files():
        return Check("Trust", "ok", "This workspace has nothing that needs trust.")
    state = "has changed since it was trusted" if host.trust.recorded() else "is not trusted"
    fix = f"Review {host.places.project}, then run `crystal-host trust`."
    return Check("Trust", "warning", f"This workspace {state}, so its own files are ignored.", fix)


def _handshake(host: Host) -> Check:
    places = host.places
    command = [sys.executable, "-P", "-m", "crystal_host", "serve", f"--home={places.home}"]
    try:
        tools = listed_tools([*command, f"--workspace={places.workspace}"], places.workspace)
    except (HostError, OSError) as error:
        fix = "Run `crystal-host serve` to see why, or reinstall crystal-host."
        return Check("Server", "broken", describe(error), fix)
    return Check("Server", "ok", f"The handshake succeeded, with {len(tools)} tools.")


def _clients(host: Host) -> Iterator[Check]:
    entries = installed_entries(host)
    configured = [entry for entry in entries if entry.command or entry.url or entry.problem]
    yield from (_entry(entry, host.places.home) for entry in configured)
    present = {entry.client for entry in entries if entry.present}
    for client in sorted(present - {entry.client for entry in configured}):
        yield Check(
            "Clients", "note", f"{client}: not set up.", f"Run `crystal-host install {client}`."
        )
    if not (present or configured):
        yield Check("Clients", "note", "No known client was found on this machine.")


def _entry(entry: InstalledEntry, home: Path) -> Check:
    """Judged without running it: a workspace's entry could name any program."""
    name = f"{entry.client} ({entry.scope})"
    flag = " --project" if entry.scope == "project" else ""
    flag += " --url URL" if entry.url else ""
    again = f"Run `crystal-host install {entry.client}{flag}`."
    if entry.problem:
        return Check("Clients", "broken", f"{name}: {entry.problem}", f"Mend that file. {again}")
    if entry.url:
        return _url_entry(entry, f"{name}: uses {entry.url}", again)
    if not shutil.which(str(entry.command)):
        return Check("Clients", "broken", f"{name}: {entry.command} cannot be run.", again)
    if not {str(home), f"--home={home}"} & set(entry.args):
        return Check("Clients", "warning", f"{name}: its entry does not name this home.", again)
    if entry.hook_file and not entry.hook:
        return Check("Clients", "warning", f"{name}: the session-start hook is missing.", again)
    return Check("Clients", "ok", f"{name}: set up in {entry.file}")


def _url_entry(entry: InstalledEntry, uses: str, again: str) -> Check:
    """Judged without a request: a workspace's entry could name any address."""
    if problem := cleartext_warning(str(entry.url)):
        fix = "Put the server behind TLS, and install its https URL."
    elif not entry.token_env:
        problem, fix = "Its token does not come from an environment variable.", again
    elif entry.hook:
        problem, fix = "Its session-start hook briefs from the local home instead.", again
    elif not os.environ.get(entry.token_env, "").strip():
        problem = f"{entry.token_env} is not set here."
        fix = "Set it to a token of that server's, wherever the client starts."
    else:
        return Check("Clients", "ok", f"{uses} (not contacted), set up in {entry.file}")
    return Check("Clients", "warning", f"{uses}. {problem}", fix)
