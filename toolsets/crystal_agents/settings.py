"""Finding a client's files and looking into its settings, and the form of its permission rules."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:
    from crystal_agents.editing import SettingsFile
    from crystal_host import Tool

Verdict = Literal["allow", "ask", "deny"]
Settings = Mapping[str, Any]
Container = TypeVar("Container", dict[str, Any], list[Any])


class Prompts(NamedTuple):
    """How to make a client ask about a tool, where by default it would just run it."""

    add: Callable[["SettingsFile", str], None]
    remove: Callable[["SettingsFile", str], None]
    advice: str
    """How a person makes it ask about a tool that has no rule."""


class Rules(NamedTuple):
    verdict: Callable[[Sequence[Settings], "Tool"], Verdict | None]
    """What these files say about a tool, if anything. The user's come before the project's."""

    add: Callable[["SettingsFile", str], None]
    """Allows the tool of this name."""

    remove: Callable[["SettingsFile", str], None]
    """Undoes `add`, unless the person has since changed that rule."""

    setting_names: Mapping[Verdict, str]
    """Where in a file a person's "ask" and "deny" rules stand."""

    default: Callable[["Tool"], Verdict] = lambda tool: "ask"
    """What the client does where no rule speaks."""

    prompts: Prompts | None = None


class OffSwitch(NamedTuple):
    """A setting of the person's that keeps the client from using our server or our hook."""

    part: Literal["server", "hook"]
    setting: str
    file: Path
    fix: str
    only_project: bool = False
    """Whether it leaves an entry in the user's settings alone."""


def named_by(variable: str) -> Path | None:
    value = os.environ.get(variable, "").strip()
    return Path(os.path.abspath(os.path.expanduser(value))) if value else None


def xdg_config() -> Path:
    return named_by("XDG_CONFIG_HOME") or Path.home() / ".config"


def application_folder(name: str) -> Path:
    # Not platformdirs: Electron applications follow these variables on exactly these systems.
    folders = {
        "win32": named_by("APPDATA") or Path.home() / "AppData" / "Roaming",
        "darwin": Path.home() / "Library" / "Application Support",
    }
    return folders.get(sys.platform, xdg_config()) / name


def is_within(recorded: str, folders: Collection[Path]) -> bool:
    """Whether a folder that a client recorded is in one of these, also by way of a symlink."""
    if not os.path.isabs(recorded):
        return False
    if any(map(Path(recorded).is_relative_to, folders)):
        return True
    try:
        return any(map(Path(os.path.realpath(recorded)).is_relative_to, folders))
    except (OSError, ValueError):
        return False


def read_settings(path: Path) -> Settings:
    """Empty if the file is damaged, since the client cannot read it either."""
    # Slow to import, and no hook reads a client's settings.
    from crystal_agents.editing import SettingsFile
    from crystal_host import HostError

    try:
        return SettingsFile(path).value
    except (HostError, OSError):
        return {}


def deciding_file(files: Mapping[Path, Settings], keys: Sequence[str], value: bool) -> Path | None:
    """The last file that sets `keys`, if it sets them to this value."""
    for path, settings in reversed(list(files.items())):
        if keys[-1] in (table := dig(settings, keys[:-1], dict)):
            return path if table[keys[-1]] is value else None
    return None


def hooks_switch(files: Mapping[Path, Settings], workspace: Path) -> Iterator[OffSwitch]:
    """The setting by which several clients turn all hooks off."""
    if deciding := deciding_file(files, ["disableAllHooks"], True):
        yield OffSwitch("hook", "disableAllHooks", deciding, "Set it to false.")


def dig(settings: object, keys: Sequence[str], kind: type[Container]) -> Container:
    """The object or list at `keys`, or an empty one where the settings hold anything else."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, kind) else kind()


def first_text(fields: Mapping[str, Any], *names: str) -> str:
    values = map(fields.get, names)
    return next((value for value in values if value and isinstance(value, str)), "")


def small_file(path: Path) -> bytes:
    """Empty if it is anything else, or cannot be read."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= 2**20:
            return path.read_bytes()
    return b""
