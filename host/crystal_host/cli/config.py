"""The `config` and `doctor` commands."""

import json
from itertools import groupby
from typing import Any

import click

from crystal_host.api.context import Host
from crystal_host.cli.options import echo, echo_json, json_option, pass_host, warn
from crystal_host.errors import HostError, suggest
from crystal_host.health import doctor_checks
from crystal_host.util.files import read_json, update_json
from crystal_host.util.text import printable

_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "broken": "red"}


@click.group()
def config() -> None:
    """Read and change host.json. Keys are dotted, as in externalToolApproval.home."""


@config.command()
@click.argument("key", required=False)
@json_option
@pass_host
def get(host: Host, key: str | None, as_json: bool) -> None:
    """Print one setting, or all of them, with defaults filled in."""
    value: Any = host.catalog().effective_settings()
    for step in key.split(".") if key else ():
        known = value if isinstance(value, dict) else {}
        if step not in known:
            raise HostError(
                f"There is no setting '{key}'.{suggest(step, known)} "
                "`crystal-host config get` shows them all."
            )
        value = known[step]
    if isinstance(value, str) and not as_json:
        echo(value)
    else:
        echo_json(value)


@config.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
@pass_host
def set_value(host: Host, key: str, value: str) -> None:
    """Change one setting. VALUE is JSON, plain text or a,b,c; `null` restores the default."""
    path = host.places.config_file
    try:
        readings = [json.loads(value), value]
    except (ValueError, RecursionError):
        readings = [value]
    if not value.lstrip().startswith(("[", "{")):
        readings.append([item.strip() for item in value.split(",") if item.strip()])
    # Checking loads sets, which must not happen under the lock.
    chosen = _first_accepted(host, key, readings)
    with update_json(path, host.places.lock_file) as settings:
        _put(settings, key, chosen)
    echo(f"{'Reset' if chosen is None else 'Set'} {key} in {path}.")
    if chosen is not None:
        for problem in host.catalog().idle_settings():
            warn(problem)


def _first_accepted(host: Host, key: str, readings: list[Any]) -> Any:
    """The reading that the key takes: `2031` is a number for one key and a name for another."""
    errors = []
    for reading in readings:
        settings = read_json(host.places.config_file)
        # Removing a key is always allowed: that is how a broken file is mended.
        if reading is None and _put(settings, key, None):
            return None
        _put(settings, key, reading)
        try:
            host.load(settings)
        except HostError as error:
            errors.append(error)
        else:
            return reading
    raise HostError(f"{errors[0]} Nothing was changed.")


def _put(settings: dict[str, Any], key: str, value: Any) -> bool:
    """Set a dotted key, or remove it for None. Returns whether it was there before."""
    *parents, last = key.split(".")
    for step in parents:
        if not isinstance(settings.get(step), dict):
            if value is None:
                return False
            settings[step] = {}
        settings = settings[step]
    existed = last in settings
    if value is None:
        settings.pop(last, None)
    else:
        settings[last] = value
    return existed


@click.command()
@json_option
@pass_host
def doctor(host: Host, as_json: bool) -> None:
    """Check the whole set-up. Exits with 1 only if something is broken."""
    found = list(doctor_checks(host))
    broken = sum(check.level == "broken" for check in found)
    if as_json:
        echo_json([vars(check) for check in found])
    else:
        for area, area_checks in groupby(found, lambda check: check.area):
            click.secho(printable(area), bold=True)
            for check in area_checks:
                level = click.style(f"{check.level:8}", fg=_COLOURS.get(check.level))
                fix = f"\n{'':10}Fix: {check.fix}" if check.fix else ""
                click.echo(f"  {level}{printable(check.message + fix)}")
        warnings = sum(check.level == "warning" for check in found)
        click.echo(f"\n{warnings} warning(s) need your attention." if warnings else "")
        click.echo(f"{broken} thing(s) are broken." if broken else "Nothing is broken.")
    click.get_current_context().exit(1 if broken else 0)
