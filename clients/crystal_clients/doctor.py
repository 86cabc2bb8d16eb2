"""What `doctor` says about the clients."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from crystal_clients.endpoint import cleartext_warning
from crystal_clients.entries import InstalledEntry, installed_entries
from crystal_host import Check, Host


def client_checks(host: Host) -> Iterator[Check]:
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
