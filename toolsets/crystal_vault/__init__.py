"""The `vault` set: saving, finding and correcting records."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from crystal_host import CallRecord, Check, Host, HostError, SetupStep, hookimpl
from crystal_records.storage import team_of

if TYPE_CHECKING:
    from crystal_host import TokenStore


@hookimpl
def crystal_commands(wanted: str | None) -> list[click.Command]:
    if wanted not in (None, "vault", "check"):
        return []
    from crystal_vault.check import check

    if wanted == "check":
        return [check]
    from crystal_vault.commands import vault

    return [vault, check]


@hookimpl
def crystal_doctor(host: Host) -> list[Check]:
    from crystal_vault.health import checks

    return list(checks(host))


@hookimpl
def crystal_setup(host: Host) -> list[SetupStep]:
    from crystal_vault.health import setup_steps

    return setup_steps(host)


@hookimpl
def crystal_token_store(host: Host) -> "TokenStore | None":
    return team.tokens() if (team := team_of(host)) else None


@hookimpl
def crystal_call_finished(host: Host, record: CallRecord) -> None:
    # With a bad address or without the extra, the calls that need the database say so themselves.
    with suppress(HostError):
        if team := team_of(host):
            team.activity().add(record)


@hookimpl
def crystal_recent_calls(host: Host, limit: int) -> list[CallRecord] | None:
    return team.activity().recent(limit) if (team := team_of(host)) else None


@hookimpl
def crystal_health(host: Host) -> str | None:
    return team.health_problem() if (team := team_of(host)) else None
