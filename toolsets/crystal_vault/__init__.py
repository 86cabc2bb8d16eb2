"""The `vault` set: saving, finding and correcting records."""

import click

from crystal_host import Check, Host, SetupStep, hookimpl


@hookimpl
def crystal_commands(wanted: str | None) -> list[click.Command]:
    if wanted not in (None, "vault"):
        return []
    from crystal_vault.commands import vault

    return [vault]


@hookimpl
def crystal_doctor(host: Host) -> list[Check]:
    from crystal_vault.health import checks

    return list(checks(host))


@hookimpl
def crystal_setup(host: Host) -> list[SetupStep]:
    from crystal_vault.setup import steps

    return steps(host)
