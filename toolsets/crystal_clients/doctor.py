"""What `doctor` says about the clients."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crystal_agents.clients import client_named
from crystal_clients.address import cleartext_warning
from crystal_clients.entries import InstalledEntry, installed_entries
from crystal_clients.launch import own_command, wanted_events
from crystal_clients.permissions import foreign_tools, permission_checks, settings_with_rules
from crystal_clients.receipt import Receipt, receipt_path
from crystal_history.full_host import capture_setting
from crystal_host import Check, Host, HostError, describe, listed_tools


def client_checks(host: Host) -> Iterator[Check]:
    entries = installed_entries(host)
    configured = [
        entry
        for entry in entries
        if entry.command or entry.url or entry.problem or not entry.enabled
    ]
    started: dict[tuple[str, ...], Check] = {}
    for entry in configured:
        standing, *remarks = entry_checks(host, entry)
        if standing.level != "broken" and (command := _command_to_try(entry, host.places.home)):
            if command not in started:
                started[command] = _start(host, command, entry.profile)
            # No "ok" for a client that cannot use the server, however well that starts.
            if standing.level == "ok" or started[command].level != "ok":
                remarks.insert(0, started[command])
        if standing.level == "ok" and entry.hook:
            remarks += _missing_hooks(host, entry, entries)
        for check in (standing, *remarks):
            yield replace(check, message=f"{entry.client} ({entry.scope}): {check.message}")
    present = {entry.client for entry in entries if entry.present}
    for client in sorted(present - {entry.client for entry in configured}):
        yield Check(
            "Clients", "note", f"{client}: not set up.", f"Run `crystal-host setup {client}`."
        )
    if not (present or configured):
        yield Check("Clients", "note", "No known client was found on this machine.")


def _missing_hooks(
    host: Host, entry: InstalledEntry, entries: list[InstalledEntry]
) -> Iterator[Check]:
    """Those that capture needs. The client runs the hooks of both scopes."""
    client = client_named(entry.client)
    points = {point for one in entries if one.client == client.name for point in one.hook_points}
    hooked = {event for event, _ in points}
    # A bad host.json has a check of its own.
    with suppress(HostError, OSError):
        # Prompts go to a team's server only if the person chose that for this entry.
        if not capture_setting(host) or (entry.url and hooked == {"session-start"}):
            return
        wanted = wanted_events(host, client, capture=True)
        if entry.outdated:
            wanted = [event for event in wanted if event not in {*hooked, "command-done"}]
        needed = ((event, name) for event in wanted for name in client.hook_points(event))
        if missing := dict.fromkeys(name for event, name in needed if (event, name) not in points):
            message = (
                f"Capture is on, but {entry.hook_file} lacks our hook at {', '.join(missing)}."
            )
            fix = f"Run `{entry.install_command}{' --url URL' if entry.url else ''} --capture`."
            yield Check("Clients", "warning", message, fix)


def _command_to_try(entry: InstalledEntry, home: Path) -> tuple[str, ...] | None:
    """Only the user's own entry for this installation and home: another could run anything."""
    command, serve = (str(entry.command), *entry.args), (*own_command(), "serve")
    ours = command[: len(serve)] == serve and entry.option("--home") == str(home)
    if entry.scope != "user" or not entry.enabled or entry.option("--http"):
        return None
    return command if ours else None


def _start(host: Host, command: tuple[str, ...], profile: str) -> Check:
    try:
        tools = listed_tools(command, host.places.workspace)
    except (HostError, OSError) as error:
        return Check("Clients", "broken", describe(error), "Correct that, or the entry's options.")
    return Check("Clients", "ok", f"It starts, with the {profile} profile and {len(tools)} tools.")


def entry_checks(host: Host, entry: InstalledEntry) -> Iterator[Check]:
    """First how an entry stands, or what keeps the client from using it. Then any remarks."""
    standing = _standing(host, entry)
    if standing.level == "broken":
        yield standing
        return
    access = list(_access_checks(host, entry))
    obstacles = [check for check in access if check.level == "warning"]
    if standing.level != "ok" or not obstacles:
        yield standing
    yield from obstacles
    if entry.outdated:
        message = "An earlier release set it up, which still works."
        yield Check("Clients", "note", message, f"Run `{_update_command(entry)}` to update it.")
    yield from (check for check in access if check not in obstacles)
    yield from _minor_checks(host, entry)


def rule_checks(host: Host, entry: InstalledEntry) -> Iterator[Check]:
    """What the client's other settings make of our server, tools and hook."""
    yield from _access_checks(host, entry)
    yield from _minor_checks(host, entry)


def _access_checks(host: Host, entry: InstalledEntry) -> Iterator[Check]:
    """A warning among these means that the client can use none of our tools."""
    yield from _switched_off(host, entry, "server")
    client = client_named(entry.client)
    yield from permission_checks(host, client, entry.profile, _how_to_allow(host, entry))


def _switched_off(host: Host, entry: InstalledEntry, part: str) -> Iterator[Check]:
    client = client_named(entry.client)
    files = settings_with_rules(host, client, ("user", "project"), {})
    for switch in client.off_switches(files, host.places.workspace):
        if switch.part == part and (entry.scope == "project" or not switch.only_project):
            message = f"Our {part} is switched off by `{switch.setting}` in {switch.file}."
            yield Check("Clients", "warning", message, switch.fix)


def _minor_checks(host: Host, entry: InstalledEntry) -> Iterator[Check]:
    """Troubles that leave the tools usable."""
    if entry.hook:
        yield from _switched_off(host, entry, "hook")
    if not entry.url:
        # A bad host.json has a check of its own.
        with suppress(HostError, OSError):
            yield from _rules_for_foreign_tools(host, entry)


def _update_command(entry: InstalledEntry) -> str:
    if entry.url:
        return f"{entry.install_command} --url ... --allow"
    return f"crystal-host setup {entry.client}"


def _how_to_allow(host: Host, entry: InstalledEntry) -> str:
    files = client_named(entry.client).files(entry.scope, host.places.workspace)
    if files and files.rules:
        return f"To allow them, run `{_update_command(entry)}`."
    return f"It reads no rules from a project: run `crystal-host install {entry.client} --allow`."


def _rules_for_foreign_tools(host: Host, entry: InstalledEntry) -> Iterator[Check]:
    allowed = Receipt.read(receipt_path(host, client_named(entry.client), entry.scope)).allowed
    for tool, tool_set in foreign_tools(host).items():
        if tool in allowed:
            message = f"It runs {tool} without asking, but the set '{tool_set}' is not ours."
            fix = f"Run `{_update_command(entry)}` here to take that rule back."
            yield Check("Clients", "warning", message, fix)


def _standing(host: Host, entry: InstalledEntry) -> Check:
    """Judged without running it: a workspace's entry could name any program."""
    again = f"Run `{entry.install_command}{' --url URL' if entry.url else ''}`."
    if entry.problem:
        return Check("Clients", "broken", entry.problem, f"Mend that file. {again}")
    if not entry.enabled:
        fix = f"Set `enabled` to true in {entry.file}."
        return Check("Clients", "warning", "its entry is off.", fix)
    if entry.url:
        return _url_standing(host, entry, again)
    if not shutil.which(str(entry.command)):
        return Check("Clients", "broken", f"{entry.command} cannot be run.", again)
    if entry.home != str(host.places.home):
        return Check("Clients", "warning", "its entry does not name this home.", again)
    if entry.hook_file and not entry.hook:
        return Check("Clients", "warning", "the session-start hook is missing.", again)
    if not entry.hooks_agree:
        return Check("Clients", "warning", "its hooks ask a server over HTTP instead.", again)
    return Check("Clients", "ok", f"set up in {entry.file}")


def _url_standing(host: Host, entry: InstalledEntry, again: str) -> Check:
    """Judged without a request: a workspace's entry could name any address."""
    if problem := cleartext_warning(str(entry.url)):
        fix = "Put the server behind TLS, and install its https URL."
    elif not entry.token_env:
        problem, fix = "Its token does not come from an environment variable.", again
    elif not entry.hooks_agree:
        problem, fix = "Its hooks brief from the local home or another server instead.", again
    elif entry.hook and entry.link and not entry.link.is_allowed(host.places):
        problem = "Its hooks send no token: no home outside this workspace has set that URL up."
        fix = f"If you trust the URL: {again}"
    elif not os.environ.get(entry.token_env, "").strip():
        problem = f"{entry.token_env} is not set here."
        fix = "Set it to a token of that server's, wherever the client starts."
    else:
        return Check("Clients", "ok", f"uses {entry.url} (not contacted), set up in {entry.file}")
    return Check("Clients", "warning", f"uses {entry.url}. {problem}", fix)
