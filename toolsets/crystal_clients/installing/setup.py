"""The `setup` command: plan, ask once, install in every client, and check the result."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import click

from crystal_agents.client import ENTRY, TOKEN_ENV
from crystal_agents.clients import client_named, installable_names
from crystal_agents.editing import SettingsFile
from crystal_agents.settings import dig
from crystal_clients.address import ServerAddress, explain_url, url_options
from crystal_clients.doctor import entry_checks
from crystal_clients.entries import InstalledEntry, inspect_entry, installed_entries
from crystal_clients.installing import ClientEdit, capture
from crystal_clients.installing.install import client_choice, dry_run_option, workspace_options
from crystal_clients.launch import take_option
from crystal_history.full_host import capture_setting
from crystal_host import (
    ATTACH_HEADER,
    REPO_HEADER,
    Deadline,
    Host,
    HostError,
    SetupStep,
    describe,
    echo,
    listed_tools,
    pass_host,
    repository_name,
    warn,
)

PROFILE = "core"


@click.command()
@click.argument("clients", metavar="[CLIENT]...", nargs=-1, type=client_choice)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Needed without a terminal.")
@dry_run_option
@click.option("--no-capture", is_flag=True, help="Do not start to keep records of sessions.")
@click.option("--no-history", is_flag=True, help="Keep only summaries, not whole conversations.")
@click.option("--no-adopt", is_flag=True, help="Do not import what this workspace already knows.")
@url_options
@pass_host
def setup(
    host: Host,
    clients: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    no_capture: bool,
    no_history: bool,
    no_adopt: bool,
    url: str | None,
    token_env: str | None,
    repo: str | None,
) -> None:
    """Connect the clients on this machine, or those named, allow our tools and start capture."""
    host.catalog()  # Bad settings would fail every client alike.
    if url is not None:
        url = ServerAddress(url.strip(), token_env or TOKEN_ENV, repo or "", ()).url
    elif token_env is not None or repo is not None:
        raise HostError("--token-env and --repo need --url.")
    with_capture = not no_capture and capture_setting(host) is not False
    run = _Setup(host, with_capture, url, token_env, repo)
    targets = list(_targets(host, clients, url))
    if not targets:
        names = ", ".join(installable_names())
        echo(f"No client was found. To set one up anyway, name it: {names}.")
    # The steps prepare the local vault, which a client with a URL does not use.
    offered = () if url else host.plugins.each("crystal_setup", host=host)
    steps = [step for some in offered for step in some]
    steps = [step for step in steps if not (no_adopt and step.name == "adopt")]
    edits = run.plan(targets)
    has_hooks = any(edit.files.hooks for edit in edits)
    # A client with a URL asks its server, which is never given the history.
    asks_history = no_history or (has_hooks and with_capture and not url)
    history = capture.history_keys(host, wanted=not no_history) if asks_history else {}
    if has_hooks:
        echo(capture.plan(host, not no_capture, history.get("keep_days")))
        if url and with_capture:
            echo(capture.what_is_sent(host, url))
    if history:
        echo(capture.history_plan(host, history))
    starts_capture = has_hooks and run.with_capture and not capture_setting(host)
    for step in steps:
        echo(step.plan)
    if dry_run:
        echo("\nThis was a dry run; nothing changed.")
    else:
        if (steps or starts_capture or history or any(edit.changed for edit in edits)) and not yes:
            _ask()
        echo("")
        saved = run.save(edits)
        if starts_capture and any(edit.files.hooks for edit in saved):
            capture.turn_on(host)
            echo(f"Capture is on. {capture.TO_STOP}")
        if history and (no_history or capture_setting(host)):
            capture.write_keys(host, history)
        _run_steps(steps)
        run.check(saved)
        _say_what_is_left(saved)
    if run.failed:
        raise HostError(f"Not everything was set up: see {', '.join(run.failed)} above.")


def _targets(host: Host, named: Sequence[str], url: str | None) -> Iterator[InstalledEntry]:
    """Each client's user settings, and this project's where we are already installed in them."""
    entries = installed_entries(host)
    for name in dict.fromkeys(named or installable_names()):
        user, *project = (entry for entry in entries if entry.client == name)
        project = [entry for entry in project if _install_wrote(host, entry, url)]
        installed = user.command or user.url
        # Adding user settings beside the project's would run the hook twice.
        if installed or ((named or user.present) and not project):
            yield user
        yield from project


def _install_wrote(host: Host, entry: InstalledEntry, url: str | None) -> bool:
    """Whether a project's entry is this home's. One that came with the repository is not."""
    if entry.url:
        return entry.url == url and bool(entry.link and entry.link.is_allowed(host.places))
    others = entry.own_arguments
    for option in ("--home", "--profile", "--attach", "--workspace"):
        others = take_option(others, option)[1]
    return others == ["serve"] and entry.home == str(host.places.home)


def _why_not_ours(host: Host, entry: InstalledEntry, url: str | None) -> str | None:
    """Why `setup` must not replace this entry, if there is a reason."""
    if url and not client_named(entry.client).http:
        return "can only start local servers"
    if entry.url and entry.url != url:
        return f"uses the server at {entry.url}"
    if not entry.command:
        return None
    if "serve" not in entry.own_arguments:
        return f"starts the server through {entry.command}"
    named = entry.home
    try:
        home = host.places.find(Path(named) if named else None, host.places.workspace).home
    except HostError:
        return f"names the home {named}"
    return None if home == host.places.home else f"uses another home, {home}"


def _other_options(edit: ClientEdit) -> list[str]:
    """The options of `serve` that `setup` does not choose itself."""
    options = edit.found.own_arguments
    for replaced in ("--home", "--profile"):
        options = take_option(options, replaced)[1]
    if "serve" in options:
        options.remove("serve")
    if not edit.found.option("--workspace"):
        options += workspace_options(edit)
    return options


def _label(entry: InstalledEntry) -> str:
    return entry.client + (" (this project)" if entry.scope == "project" else "")


@dataclass
class _Setup:
    """The stages of one run. A failure is reported and remembered, and the rest go on."""

    host: Host
    with_capture: bool
    url: str | None
    token_env: str | None
    repo: str | None
    failed: dict[str, None] = field(default_factory=dict)

    def plan(self, targets: Sequence[InstalledEntry]) -> list[ClientEdit]:
        edits = []
        for entry in targets:
            if reason := _why_not_ours(self.host, entry, self.url):
                echo(f"{_label(entry)}: left alone, since it {reason}.")
                if client_named(entry.client).http or not self.url:
                    server = f"--url {self.url}" if self.url else f"--profile {PROFILE}"
                    echo(f"  To replace: {entry.install_command} {server} --allow")
                continue
            with self._attempt(_label(entry)):
                edit = self._edit(entry)
                edit.render()
                echo(_described(edit))
                edits.append(edit)
        return edits

    def save(self, planned: Sequence[ClientEdit]) -> list[ClientEdit]:
        saved = []
        for plan in planned:
            with self._attempt(_label(plan.found)):
                # Made afresh: a running client may have rewritten its file while we asked.
                edit = self._edit(plan.found)
                if not set(edit.newly_allowed) <= set(plan.newly_allowed):
                    raise HostError("Its rules changed after the plan was shown. Run this again.")
                edit.save()
                saved.append(edit)
        return saved

    def check(self, saved: Sequence[ClientEdit]) -> None:
        listed: dict[tuple[str, ...], list[str]] = {}
        for edit in saved:
            entry = inspect_entry(edit.client, edit.scope, edit.files)
            with self._attempt(_label(entry)):
                command = (str(entry.command), *entry.args)
                if not edit.address and command not in listed:
                    listed[command] = listed_tools(command, self.host.places.workspace)
                standing, *remarks = entry_checks(self.host, entry)
                trouble = f"{standing.message} {standing.fix}"
                if standing.level == "broken":
                    raise HostError(trouble)
                if edit.address and standing.level == "ok":
                    arguments = (self.host.places, entry.client, "agent-context")
                    edit.address.link.call(*arguments, {"max_chars": 1000}, Deadline())
                offered = self.url or f"{len(listed[command])} tools"
                ready = f"ready, with {offered}."
                echo(f"{_label(entry)}: {ready if standing.level == 'ok' else trouble}")
                for remark in remarks:
                    echo(f"  {remark.message} {remark.fix}".rstrip())

    def _edit(self, entry: InstalledEntry) -> ClientEdit:
        """As `install --allow` would make it, with `--url` or else with `--profile core`."""
        edit = ClientEdit(client_named(entry.client), entry.scope, self.host)
        if self.url:
            edit.install_url(self._address(entry, self.url), allow=True, capture=self.with_capture)
        else:
            edit.install(_other_options(edit), PROFILE, allow=True, capture=self.with_capture)
        return edit

    def _address(self, entry: InstalledEntry, url: str) -> ServerAddress:
        """What is not given stays as the entry has it. A new user entry names no repo."""
        client, headers = client_named(entry.client), {}
        if entry.url and client.http:
            keys = (client.servers_key, ENTRY, client.http.headers_key)
            headers = dig(SettingsFile(entry.file).value, keys, dict)
        elif entry.scope == "project":
            headers = {REPO_HEADER: repository_name(self.host.places.workspace) or ""}
        named = unquote(str(headers.get(REPO_HEADER, "")))
        repo = named if self.repo is None else self.repo.strip()
        attach = tuple(str(headers.get(ATTACH_HEADER, "")).replace(",", " ").split())
        return ServerAddress(url, self.token_env or entry.token_env or TOKEN_ENV, repo, attach)

    @contextmanager
    def _attempt(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (HostError, OSError) as error:
            warn(f"{subject}: failed. {describe(error)}")
            self.failed[subject] = None


def _described(edit: ClientEdit) -> str:
    label = _label(edit.found)
    if not edit.changed:
        return f"{label}: already set up."
    lines = [f"{label}: in {', '.join(str(file.path) for file in edit.changed)}"]
    if edit.server_changed and edit.address:
        instead = ", in place of the local one" if edit.found.command else ""
        lines.append(f"use the server at {edit.address.url}{instead}")
    elif edit.server_changed:
        lines.append("update the server" if edit.found.command else "add the server")
    if edit.found.command and edit.found.profile != PROFILE and not edit.address:
        lines.append(
            f"change the profile from {edit.found.profile} to {PROFILE}, which lists fewer tools"
        )
    if edit.hook_changed:
        lines.append("update its hooks" if edit.found.hook else "add its hooks")
    rules = {
        "allow without asking": edit.newly_allowed,
        "remove the rules that allow": edit.no_longer_allowed,
        "ask before running": edit.newly_prompted,
    }
    lines += [f"{effect}: {', '.join(tools)}" for effect, tools in rules.items() if tools]
    return "\n  ".join(lines)


def _ask() -> None:
    if not sys.stdin.isatty():
        raise HostError("Nothing changed: there is no terminal to ask in. To agree, add --yes.")
    if not click.confirm("\nGo ahead?", default=True):
        echo("Nothing changed.")
        click.get_current_context().exit(1)


def _run_steps(steps: Sequence[SetupStep]) -> None:
    for step in steps:
        try:
            echo(step.run())
        except (HostError, OSError) as error:
            # The clients work without it, so the run has not failed.
            warn(describe(error))


def _say_what_is_left(saved: Sequence[ClientEdit]) -> None:
    edits = [edit for edit in saved if edit.changed]
    if not edits:
        return
    names = dict.fromkeys(edit.client.name for edit in edits)
    notes = dict.fromkeys(note for edit in edits for note in edit.notes())
    echo("\n- ".join(["\nLeft for you:", f"Restart {', '.join(names)}.", *notes]))
    for address, scope in dict.fromkeys((edit.address, edit.scope) for edit in edits):
        if address:
            explain_url("a client", address, scope == "project")
