"""The `setup` command: plan, ask once, install in every client, and check the result."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from crystal_clients.doctor import entry_checks
from crystal_clients.entries import InstalledEntry, inspect_entry, installed_entries
from crystal_clients.hooks.events import capture_setting
from crystal_clients.installing import capture
from crystal_clients.installing.edit import ClientEdit
from crystal_clients.installing.install import client_choice, dry_run_option, workspace_options
from crystal_clients.known import CLIENTS
from crystal_clients.launch import own_arguments, take_option
from crystal_host import Host, HostError, SetupStep, describe, echo, listed_tools, pass_host, warn

PROFILE = "core"


@click.command()
@click.argument("clients", metavar="[CLIENT]...", nargs=-1, type=client_choice)
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Needed without a terminal.")
@dry_run_option
@click.option("--no-capture", is_flag=True, help="Do not start to keep records of sessions.")
@click.option("--no-adopt", is_flag=True, help="Do not import what this workspace already knows.")
@pass_host
def setup(
    host: Host, clients: tuple[str, ...], yes: bool, dry_run: bool, no_capture: bool, no_adopt: bool
) -> None:
    """Connect the clients on this machine, or those named, allow our tools and start capture."""
    host.catalog()  # Bad settings would fail every client alike.
    run = _Setup(host, with_capture=not no_capture and capture_setting(host) is not False)
    targets = list(_targets(host, clients))
    if not targets:
        echo(f"No client was found. To set one up anyway, name it: {', '.join(CLIENTS)}.")
    steps = [step for some in host.plugins.each("crystal_setup", host=host) for step in some]
    steps = [step for step in steps if not (no_adopt and step.name == "adopt")]
    edits = run.plan(targets)
    if has_hooks := any(edit.files.hooks for edit in edits):
        echo(capture.plan(host, wanted=not no_capture))
    starts_capture = has_hooks and run.with_capture and not capture_setting(host)
    for step in steps:
        echo(step.plan)
    if dry_run:
        echo("\nThis was a dry run; nothing changed.")
    else:
        if (steps or starts_capture or any(edit.changed for edit in edits)) and not yes:
            _ask()
        echo("")
        saved = run.save(edits)
        if starts_capture and any(edit.files.hooks for edit in saved):
            capture.turn_on(host)
            echo(f"Capture is on. {capture.TO_STOP}")
        _take(steps)
        run.check(saved)
        _say_what_is_left(saved)
    if run.failed:
        raise HostError(f"Not everything was set up: see {', '.join(run.failed)} above.")


def _targets(host: Host, named: Sequence[str]) -> Iterator[InstalledEntry]:
    """Each client's user settings, and this project's where we are already installed in them."""
    entries = installed_entries(host)
    for name in dict.fromkeys(named or CLIENTS):
        user, *project = (entry for entry in entries if entry.client == name)
        project = [entry for entry in project if _install_wrote(host, entry)]
        installed = user.command or user.url
        # Adding user settings beside the project's would run the hook twice.
        if installed or ((named or user.present) and not project):
            yield user
        yield from project


def _install_wrote(host: Host, entry: InstalledEntry) -> bool:
    """Whether a project's entry is this home's. One that came with the repository is not."""
    others = own_arguments([entry.command or "", *entry.args]) or []
    for option in ("--home", "--profile", "--attach", "--workspace"):
        others = take_option(others, option)[1]
    return others == ["serve"] and entry.home == str(host.places.home)


def _why_not_ours(host: Host, entry: InstalledEntry) -> str | None:
    """Why `setup` must not replace this entry, if there is a reason."""
    if entry.url:
        return f"uses the server at {entry.url}"
    if not entry.command:
        return None
    if "serve" not in (own_arguments([entry.command, *entry.args]) or ()):
        return f"starts the server through {entry.command}"
    named = entry.home
    try:
        home = host.places.find(Path(named) if named else None, host.places.workspace).home
    except HostError:
        return f"names the home {named}"
    return None if home == host.places.home else f"uses another home, {home}"


def _edit(host: Host, entry: InstalledEntry, with_capture: bool) -> ClientEdit:
    """`install --profile core --allow`, with whatever other options the entry has."""
    edit = ClientEdit(CLIENTS[entry.client], entry.scope, host)
    options = own_arguments([edit.found.command or "", *edit.found.args]) or []
    for replaced in ("--home", "--profile"):
        options = take_option(options, replaced)[1]
    if "serve" in options:
        options.remove("serve")
    if not edit.found.option("--workspace"):
        options += workspace_options(host, edit.client, entry.scope)
    edit.install(options, PROFILE, allow=True, capture=with_capture)
    return edit


def _label(entry: InstalledEntry) -> str:
    return entry.client + (" (this project)" if entry.scope == "project" else "")


class _Setup:
    """The stages of one run. A failure is reported and remembered, and the rest go on."""

    def __init__(self, host: Host, with_capture: bool) -> None:
        self.host, self.with_capture = host, with_capture
        self.failed: dict[str, None] = {}

    def plan(self, targets: Sequence[InstalledEntry]) -> list[ClientEdit]:
        edits = []
        for entry in targets:
            if reason := _why_not_ours(self.host, entry):
                replace = f"{entry.install_command} --profile {PROFILE} --allow"
                echo(f"{_label(entry)}: left alone, since it {reason}.\n  To replace: {replace}")
                continue
            with self._attempt(_label(entry)):
                edit = _edit(self.host, entry, self.with_capture)
                edit.render()
                echo(_described(edit))
                edits.append(edit)
        return edits

    def save(self, planned: Sequence[ClientEdit]) -> list[ClientEdit]:
        saved = []
        for plan in planned:
            with self._attempt(_label(plan.found)):
                # Made afresh: a running client may have rewritten its file while we asked.
                edit = _edit(self.host, plan.found, self.with_capture)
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
                if command not in listed:
                    listed[command] = listed_tools(command, self.host.places.workspace)
                standing, *remarks = entry_checks(self.host, entry)
                trouble = f"{standing.message} {standing.fix}"
                if standing.level == "broken":
                    raise HostError(trouble)
                ready = f"ready, with {len(listed[command])} tools."
                echo(f"{_label(entry)}: {ready if standing.level == 'ok' else trouble}")
                for remark in remarks:
                    echo(f"  {remark.message} {remark.fix}".rstrip())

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
    if edit.server_changed:
        lines.append("update the server" if edit.found.command else "add the server")
    if edit.found.command and edit.found.profile != PROFILE:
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


def _take(steps: Sequence[SetupStep]) -> None:
    for step in steps:
        try:
            echo(step.run())
        except (HostError, OSError) as error:
            # The clients work without it, so the run has not failed.
            warn(describe(error))


def _say_what_is_left(saved: Sequence[ClientEdit]) -> None:
    if not (edits := [edit for edit in saved if edit.changed]):
        return
    names = dict.fromkeys(edit.client.name for edit in edits)
    notes = dict.fromkeys(note for edit in edits for note in edit.notes())
    echo("\n- ".join(["\nLeft for you:", f"Restart {', '.join(names)}.", *notes]))
