"""The `install` and `uninstall` commands."""

import difflib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from crystal_agents.client import ENTRY, TOKEN_ENV
from crystal_agents.clients import client_named, installable_names
from crystal_agents.editing import SettingsFile
from crystal_clients.address import ServerAddress, explain_url, url_options
from crystal_clients.doctor import rule_checks
from crystal_clients.entries import InstalledEntry, inspect_entry, installed_entries
from crystal_clients.installing import ClientEdit, capture
from crystal_clients.launch import HOOKS, our_hooks
from crystal_history.full_host import capture_setting
from crystal_host import (
    Host,
    HostError,
    complete_attachment,
    echo,
    echo_json,
    echo_table,
    find_attachments,
    json_option,
    pass_host,
    repository_name,
    usable_attachment,
    warn,
)

_SHOWN = ("type", "command", "args", "required", "timeout", "server", "tool", "input")
"""The keys whose values `--dry-run` shows."""

client_choice = click.Choice(installable_names(), case_sensitive=False)
_project_option = click.option(
    "--project", is_flag=True, help="Change this workspace's settings, not the user's."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the change; write nothing.")


@click.command()
@click.argument("client", required=False, type=client_choice)
@_project_option
@dry_run_option
@click.option(
    "--profile",
    type=click.Choice(["core", "full"], case_sensitive=False),
    help="List one shipped tool for each job, or all. Default: the entry's profile, else full.",
)
@click.option(
    "--allow",
    is_flag=True,
    help="Let the client run the shipped tools without asking, except those that remove things.",
)
@click.option(
    "--capture",
    "with_capture",
    is_flag=True,
    help="Keep a record of each session, and tell agents of matching memories unasked.",
)
@click.option(
    "--attach",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_attachment,
    help="Add a prompt attachment to this client's sessions. Repeatable.",
)
@url_options
@json_option
@pass_host
def install(
    host: Host,
    client: str | None,
    project: bool,
    dry_run: bool,
    profile: str | None,
    allow: bool,
    with_capture: bool,
    attach: tuple[str, ...],
    url: str | None,
    token_env: str | None,
    repo: str | None,
    as_json: bool,
) -> None:
    """Add the server and its session-start hook to a client. Without one, list the clients."""
    if url is None and (token_env is not None or repo is not None):
        raise HostError("--token-env and --repo need --url.")
    if url is not None and profile:
        raise HostError("With --url, the server chooses the profile. Leave out --profile.")
    if client is None:
        if project or dry_run or profile or allow or with_capture or attach or url is not None:
            raise HostError(f"Name the client, one of: {', '.join(installable_names())}.")
        _list(host, as_json)
        return
    if as_json:
        raise HostError("--json is for the list of clients: crystal-host install --json")
    edit = ClientEdit(client_named(client), "project" if project else "user", host)
    if with_capture:
        host.catalog()  # Bad settings must be found before anything is written.
    if url is None:
        options = workspace_options(edit)
        options += _attach_options(host, attach, project)
        edit.install(options, profile or edit.found.profile, allow, with_capture)
    else:
        repo = (repository_name(host.places.workspace) or "") if repo is None else repo
        variable = TOKEN_ENV if token_env is None else token_env
        address = ServerAddress(url.strip(), variable, repo.strip(), tuple(dict.fromkeys(attach)))
        edit.install_url(address, allow, with_capture)
    _apply_install(edit, dry_run, allow)
    if edit.address:
        explain_url(edit.client.name, edit.address, project)
    if with_capture:
        _start_capture(edit, dry_run)
    elif edit.address:
        _end_capture(edit, dry_run)


def _start_capture(edit: ClientEdit, dry_run: bool) -> None:
    if not edit.files.hooks:
        warn(f"--capture added nothing: we have no hooks for {edit.client.name}.")
    elif not capture_setting(edit.host):
        if not dry_run:
            capture.turn_on(edit.host)
        verb = "Would set" if dry_run else "Set"
        echo(f"{verb} {capture.SETTING} to true in {edit.host.places.config_file}.")
        echo(f"{capture.described(edit.host)}\n  {capture.TO_STOP}")
    if edit.address:
        echo(capture.what_is_sent(edit.host, edit.address.url))


def _end_capture(edit: ClientEdit, dry_run: bool) -> None:
    if edit.had_capture_hooks and not dry_run and capture.turn_off_if_unused(edit.host):
        echo("Capture is off, since no client has its hooks now. Captured sessions stay.")


def workspace_options(edit: ClientEdit) -> list[str]:
    """Ties the server to a workspace, where one was meant and the client starts elsewhere."""
    meant = edit.scope == "project" or "crystal.workspace" in click.get_current_context().meta
    if meant and not edit.client.starts_in_project:
        return ["--workspace", str(edit.host.places.workspace)]
    return []


def _attach_options(host: Host, names: tuple[str, ...], project: bool) -> list[str]:
    options = []
    for name in dict.fromkeys(names):
        if usable_attachment(find_attachments(host), name).source == "project" and not project:
            raise HostError(
                f"Only this workspace has the attachment '{name}' in force. Add --project, "
                f"or move it to {host.places.home / 'prompt-attachments'}."
            )
        options += ["--attach", name]
    return options


@click.command()
@click.argument("client", type=client_choice)
@_project_option
@dry_run_option
@pass_host
def uninstall(host: Host, client: str, project: bool, dry_run: bool) -> None:
    """Remove the server, its hooks and its rules from a client. Your memory stays."""
    edit = ClientEdit(client_named(client), "project" if project else "user", host)
    edit.uninstall()
    where = f"{client}'s {'project' if project else 'user'} settings"
    if _apply(edit, dry_run, f"Not installed in {where}; nothing changed."):
        echo(f"Removed from {where}.")
    _end_capture(edit, dry_run)


def _apply_install(edit: ClientEdit, dry_run: bool, allow: bool) -> None:
    name = edit.client.name
    if _apply(edit, dry_run, f"Already installed in {name}; nothing changed."):
        echo("\n".join([f"Installed in {name}. Restart it to connect.", *edit.notes()]))
    if allow and not edit.files.rules:
        warn(f"--allow added nothing: {name} reads no rules from these settings.")
    if not dry_run:
        entry = inspect_entry(edit.client, edit.scope, edit.files)
        for check in rule_checks(edit.host, entry):
            echo(f"{check.message} {check.fix}".rstrip())


def _apply(edit: ClientEdit, dry_run: bool, nothing_to_do: str) -> bool:
    """Returns whether anything was written."""
    if not edit.changed:
        echo(nothing_to_do)
    if dry_run:
        for file in edit.changed:
            echo(_diff(edit, file))
        edit.render()
        return False
    for line in edit.save():
        echo(line)
    return bool(edit.changed)


def _diff(edit: ClientEdit, file: SettingsFile) -> str:
    """Only of our own part of the file, since its other lines could hold secrets."""
    old = file.show(_our_part(edit, file.original)).splitlines()
    new = file.show(_our_part(edit, file.value)).splitlines()
    if file.path == edit.files.rules:
        old += [f"(allow {name})" for name in edit.no_longer_allowed]
        old += [
            f"(ask before {name})" for name in edit.receipt.prompted if name not in edit.prompted
        ]
        new += [f"(allow {name})" for name in edit.newly_allowed]
        new += [f"(ask before {name})" for name in edit.newly_prompted]
    name = str(file.path)
    return "\n".join(difflib.unified_diff(old, new, name, name, n=100, lineterm=""))


def _our_part(edit: ClientEdit, settings: dict[str, Any]) -> dict[str, Any]:
    part: dict[str, Any] = {}
    servers = settings.get(edit.client.servers_key)
    if isinstance(servers, dict) and ENTRY in servers:
        part[edit.client.servers_key] = {ENTRY: _masked(servers[ENTRY], edit.url_keys)}
    for event, hooks in our_hooks(settings).items():
        part.setdefault(HOOKS, {})[event] = [{HOOKS: [_masked(hook, {}) for hook in hooks]}]
    return part


def _masked(found: object, ours: object, shown: Sequence[str] = _SHOWN) -> object:
    # A URL or a header is shown only if we wrote it: another may hold a token.
    if not (isinstance(found, dict) and isinstance(ours, dict)):
        return found if found == ours else "..."
    return {
        key: found[key] if key in shown else _masked(found[key], ours.get(key), ())
        for key in sorted(found)
    }


def _server_state(entry: InstalledEntry) -> str:
    if entry.url or entry.command:
        return entry.url or "installed"
    return "unreadable" if entry.problem else "no"


def _hook_state(entry: InstalledEntry) -> str:
    if entry.hook:
        return "installed"
    return "no" if entry.hook_file else "-"


def _list(host: Host, as_json: bool) -> None:
    entries = installed_entries(host)
    if as_json:
        echo_json([asdict(entry) for entry in entries])
        return
    rows = [
        (
            entry.client,
            "yes" if entry.present else "no",
            entry.scope,
            _server_state(entry),
            _hook_state(entry),
            entry.file,
        )
        for entry in entries
        if entry.scope == "user" or entry.command or entry.url or entry.hook or entry.problem
    ]
    echo_table(("Client", "Found", "Scope", "Server", "Hook", "File"), rows)
    for entry in entries:
        if entry.problem:
            warn(entry.problem)
    echo("\nTo add one: crystal-host install CLIENT")
