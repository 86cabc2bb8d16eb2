"""What a `serve` command line asks for, read without click."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from crystal_host.errors import HostError
from crystal_host.home.places import Places

PLACE_OPTIONS = ("--home", "--workspace")
SESSION_OPTIONS = ("--approval", "--attach", "--catalog", "--profile", "--toolsets")


class Launch(NamedTuple):
    places: Places
    options: list[tuple[str, str]]


def read_launch(arguments: Sequence[str]) -> Launch | None:
    """None for anything but a plain `serve` over stdio. click deals with the rest."""
    words = iter(arguments)
    serving = False
    folders: dict[str, Path] = {}
    options = []
    for word in words:
        name, equals, attached = word.partition("=")
        if word == "serve" and not serving:
            serving = True
        elif not (value := attached if equals else next(words, "")).strip():
            return None
        elif name in PLACE_OPTIONS:
            folders[name] = Path(value)
        elif name in SESSION_OPTIONS and serving:
            options.append((name, value))
        else:
            return None
    if not serving:
        return None
    try:
        return Launch(Places.find(folders.get("--home"), folders.get("--workspace")), options)
    except (HostError, OSError):
        return None
