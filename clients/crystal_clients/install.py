"""The `install` and `uninstall` commands."""

from dataclasses import asdict

import click

from crystal_clients.changes import Change
from crystal_clients.client import Client
from crystal_clients.endpoint import TOKEN_ENV, Endpoint, cleartext_warning
from crystal_clients.entries import installed_entries
from crystal_clients.known import CLIENTS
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

_client = click.Choice(list(CLIENTS), case_sensitive=False)
_project_option = click.option(
    "--project", is_flag=True, help="Change this workspace's settings, not the user's."
)
_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the change; write nothing.")


@click.command()
@click.argument("client", required=False, type=_client)
@_project_option
@_dry_run_option
@click.option(
    "--attach",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_attachment,
    help="Add a prompt attachment to this client's sessions. Repeatable.",
)
@click.option("--url", metavar="URL", help="Connect to a `serve --http` server; adds no hook.")
@click.option(
    "--token-env",
    metavar="NAME",
    help=f"With --url: the variable that holds the token. Default: {TOKEN_ENV}.",
)
@click.option(
    "--repo",
    metavar="NAME",
    help='With --url: the repository to tell the server, or "" for none. Default: this one.',
)
@json_option
@pass_host
def install(
    host: Host,
    client: str | None,
    project: bool,
    dry_run: bool,
    attach: tuple[str, ...],
    url: str | None,
    token_env: str | None,
    repo: str | None,
    as_json: bool,
) -> None:
    """Add the server and its session-start hook to a client. Without one, list the clients."""
    if url is None and (token_env is not None or repo is not None):
        raise HostError("--token-env and --repo need --url.")
    if client is None:
        if project or dry_run or attach or url is not None:
            raise HostError(f"Name the client, one of: {', '.join(CLIENTS)}.")
        _list(host, as_json)
        return
    if as_json:
        raise HostError("--json is for the list of clients: crystal-host install --json")
    chosen, options = CLIENTS[client], []
    if url is not None:
        repo = (repository_name(host.places.workspace) or "") if repo is None else repo
        variable = TOKEN_ENV if token_env is None else token_env
        endpoint = Endpoint(url.strip(), variable, repo.strip(), tuple(dict.fromkeys(attach)))
        _install_url(host, chosen, endpoint, project, dry_run)
        return
    named_workspace = "crystal.workspace" in click.get_current_context().meta
    if not chosen.starts_in_project and (project or named_workspace):
        options += ["--workspace", str(host.places.workspace)]
    for name in dict.fromkeys(attach):
        if usable_attachment(find_attachments(host), name).source == "project" and not project:
            raise HostError(
                f"Only this workspace has the attachment '{name}' in force. Add --project, "
                f"or move it to {host.places.home / 'prompt-attachments'}."
            )
        options += ["--attach", name]
    change = Change(chosen, "project" if project else "user", host)
    change.install(options)
    notes = [chosen.note, chosen.hook_note, chosen.project_note if project else ""]
    if not chosen.starts_in_project and "--workspace" not in options:
        flag = "--project" if chosen.project else "--workspace FOLDER"
        notes.append(f"It may start the server outside your project. To tie it to one, use {flag}.")
    _apply_install(change, dry_run, notes)


def _install_url(
    host: Host, client: Client, endpoint: Endpoint, project: bool, dry_run: bool
) -> None:
    change = Change(client, "project" if project else "user", host)
    change.install_url(endpoint)
    _apply_install(change, dry_run, [client.note, client.project_note if project else ""])
    echo(f"Set {endpoint.token_env} to a token of that server's wherever {client.name} starts.")
    if not endpoint.repo:
        echo("The entry names no repository. To name one, use --repo NAME.")
    else:
        echo(f"The entry names the repository '{endpoint.repo}'.")
        if not project:
            warn('That name applies to every project. To avoid this, use --project or --repo "".')
    if warning := cleartext_warning(endpoint.url):
        warn(f"{warning} Use https.")
    if not endpoint.url.endswith("/mcp"):
        warn("The server answers at /mcp. Check the URL, unless a proxy changes the path.")


@click.command()
@click.argument("client", type=_client)
@_project_option
@_dry_run_option
@pass_host
def uninstall(host: Host, client: str, project: bool, dry_run: bool) -> None:
    """Remove the server and its hook from a client. Your memory stays."""
    change = Change(CLIENTS[client], "project" if project else "user", host)
    change.uninstall()
    where = f"{client}'s {'project' if project else 'user'} settings"
    if _apply(change, dry_run, f"Not installed in {where}; nothing changed."):
        echo(f"Removed from {where}.")


def _apply_install(change: Change, dry_run: bool, notes: list[str]) -> None:
    name = change.client.name
    if _apply(change, dry_run, f"Already installed in {name}; nothing changed."):
        echo("\n".join([f"Installed in {name}. Restart it to connect.", *filter(None, notes)]))


def _apply(change: Change, dry_run: bool, nothing_to_do: str) -> bool:
    """Returns whether anything was written."""
    changed = [one for one in change.documents if one.changed]
    if not changed:
        echo(nothing_to_do)
        return False
    if dry_run:
        for one in changed:
            echo(change.diff(one))
    # Every file is checked before the first is written.
    contents = [one.render() for one in changed]
    for one in changed:
        one.check_writable()
    if dry_run:
        return False
    backups = change.places.state / "backups" / change.client.name
    for one, data in zip(changed, contents, strict=True):
        backup = one.save(data, backups)
        echo(f"Changed {one.path} (backup: {backup})" if backup else f"Created {one.path}")
    return True


def _list(host: Host, as_json: bool) -> None:
    entries = installed_entries(host)
    if as_json:
        echo_json([asdict(one) for one in entries])
        return
    rows = [
        (
            one.client,
            "yes" if one.present else "no",
            one.scope,
            one.url or ("installed" if one.command else "unreadable" if one.problem else "no"),
            "installed" if one.hook else "no" if one.hook_file and not one.url else "-",
            one.file,
        )
        for one in entries
        if one.scope == "user" or one.command or one.url or one.hook or one.problem
    ]
    echo_table(("Client", "Found", "Scope", "Server", "Hook", "File"), rows)
    for one in entries:
        if one.problem:
            warn(one.problem)
    echo("\nTo add one: crystal-host install CLIENT")
