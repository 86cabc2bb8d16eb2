"""The settings that go with the capture hooks: on with the first of them, off with the last."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from crystal_agents.clients import all_clients
from crystal_agents.editing import SettingsFile
from crystal_agents.settings import dig
from crystal_clients.entries import installed_entries
from crystal_clients.launch import has_capture_hooks
from crystal_clients.receipt import all_receipts
from crystal_history.full_host import CAPTURE_KEYS, capture_setting
from crystal_host import Host, HostError, read_json, update_json

SETTING = ".".join([*CAPTURE_KEYS, "enabled"])
TO_STOP = f"To stop it: crystal-host config set {SETTING} false"
HISTORY = ".".join([*CAPTURE_KEYS, "history"])
HISTORY_DAYS = 365


def described(host: Host, days: int | None = None) -> str:
    """What capture keeps and where, for a person who is about to agree to it."""
    keys = dig(host.catalog().effective_settings(), CAPTURE_KEYS, dict)
    where = f"on this machine only, under {host.places.home}"
    if keys.get("share"):
        where = "in the vault, and so wherever you sync it"
    clients = ", ".join(client.name for client in all_clients() if client.transcripts)
    return (
        "Capture reads the transcripts of these clients, set up or not, in every project:\n"
        f"  {clients}.\n"
        "  It keeps your requests, the agent's conclusions and plan, the names of changed files, "
        "and failed commands with the end of their output.\n"
        "  It redacts secrets, and leaves out text between <private> tags.\n"
        f"  Sessions are kept {where}, for {days or keys.get('keep_days')} days.\n"
        "  Agents are also told, unasked, of memories that match a prompt or a file."
    )


def what_is_sent(host: Host, url: str) -> str:
    share = ".".join([*CAPTURE_KEYS, "share"])
    sessions = f"Sessions do not, unless you set {share} to true."
    if dig(host.catalog().effective_settings(), CAPTURE_KEYS, dict).get("share"):
        sessions = f"So do sessions, for all who may read the repository, since {share} is true."
    return f"Prompts and file names go to {url} to be searched for, and are not kept. {sessions}"


def plan(host: Host, wanted: bool, days: int | None) -> str:
    """What `setup` says about capture. `wanted` is false with `--no-capture`."""
    setting = capture_setting(host)
    if setting:
        return f"Capture is already on, and stays on. {TO_STOP}"
    if not wanted:
        return "Capture stays off."
    if setting is None:
        return f"{described(host, days)}\n  To set up without it, add --no-capture."
    return (
        f"Capture stays off, since you set {SETTING} to false. "
        "To turn it on: crystal-host install CLIENT --capture"
    )


def history_keys(host: Host, wanted: bool) -> dict[str, Any]:
    """The settings that `setup` would write. A refusal is written too, so it is not asked again."""
    written = dig(read_json(host.places.config_file), CAPTURE_KEYS, dict)
    if not wanted:
        return {} if written.get("history") is False else {"history": False}
    days = written.get("keep_days", HISTORY_DAYS)
    return {} if "history" in written else {"history": True, "keep_days": days}


def history_plan(host: Host, keys: Mapping[str, Any]) -> str:
    if not keys["history"]:
        return (
            f"No whole conversations are added while {HISTORY} is false. If you set it to true, "
            "the transcripts that the clients still have are read, those of this time too."
        )
    return (
        "History also keeps each whole conversation, so that agents can search it.\n"
        "  That is all that you type, what agents say, their plans, their commands with both ends "
        "of the output, and the lines that they add to files.\n"
        "  Secrets and <private> text are removed first.\n"
        f"  It is kept under {host.places.home} for {keys['keep_days']} days, even after the "
        "client deletes its own transcript. It is never synced, exported or sent to a server.\n"
        "  `crystal-host sessions forget` deletes a session. To do without it, add --no-history."
    )


def turn_on(host: Host) -> None:
    write_keys(host, {"enabled": True})


def write_keys(host: Host, keys: Mapping[str, Any]) -> None:
    with update_json(host.places.config_file, host.places.lock_file) as settings:
        for key in CAPTURE_KEYS:
            settings = settings.setdefault(key, {})
        settings.update(keys)


def turn_off_if_unused(host: Host) -> bool:
    """Returns whether it did. The key is removed, so that a later `setup` may set it again."""
    if not capture_setting(host) or any(_captures(host, path) for path in set(_hook_files(host))):
        return False
    with update_json(host.places.config_file, host.places.lock_file) as settings:
        _remove(settings, *CAPTURE_KEYS, "enabled")
        # `keep_days` stays, or what has been kept would expire early.
        if dig(settings, CAPTURE_KEYS, dict).get("history"):
            _remove(settings, *CAPTURE_KEYS, "history")
    return True


def _hook_files(host: Host) -> Iterator[Path]:
    """The hook files seen from this workspace, and those that `install` wrote in other projects."""
    for entry in installed_entries(host):
        if entry.hook_file and entry.home == str(host.places.home):
            yield entry.hook_file
    for receipt in all_receipts(host):
        yield from (Path(name) for name in receipt.files if name.endswith(".json"))


def _captures(host: Host, path: Path) -> bool:
    with suppress(HostError, OSError):
        return has_capture_hooks(host, SettingsFile(path).value)
    return False


def _remove(settings: dict[str, Any], key: str, *inner: str) -> None:
    """Remove a nested key, and the objects above it that then hold nothing."""
    if inner and key in settings:
        _remove(settings[key], *inner)
    if not (inner and settings.get(key)):
        settings.pop(key, None)
