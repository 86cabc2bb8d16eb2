"""The `clients` plugin: it connects coding agents to the server, and checks that they are."""

from typing import Any

import click

from crystal_host import Check, Host, hookimpl


@hookimpl
def crystal_commands(wanted: str | None) -> list[click.Command]:
    if wanted == "tools":
        return []

    from crystal_clients.hooks import brief, hook

    # A session waits for `hook`, so the other commands are not imported for it.
    if wanted == "hook":
        return [hook]

    from crystal_clients.demo import demo
    from crystal_clients.installing.install import install, uninstall
    from crystal_clients.installing.setup import setup

    return [brief, demo, hook, install, setup, uninstall]


@hookimpl
def crystal_client_server(host: Host, client: str, name: str) -> dict[str, Any]:
    from crystal_clients.entries import server_entry

    return server_entry(client, name, host.places.workspace)


@hookimpl
def crystal_doctor(host: Host) -> list[Check]:
    from crystal_clients.doctor import client_checks

    return list(client_checks(host))
