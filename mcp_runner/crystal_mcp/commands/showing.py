"""Showing a server's text to the person who is to accept it, with nothing hidden."""

import difflib
import json
import re
import sys
import unicodedata
from collections.abc import Mapping
from typing import Any

import click

from crystal_host import HostError, echo, warn
from crystal_mcp.loading import manifest_problems
from crystal_mcp.pins import Changes, Pin, Pins, arguments_of, quoted
from crystal_mcp.server_set import ServerSet

_PATH_LIKE = re.compile(
    r"(?i)(.*(path|file|file_?name|dir|directory|folder)s?|source|destination|cwd)"
)


def confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise HostError("Nothing was changed. Run this in a terminal, or add --yes.")
    if not click.confirm(question):
        raise HostError("Nothing was changed.")


def show_entry(file: str, keys: Mapping[str, Any]) -> None:
    echo(f"This entry is from {file}, which may have come with the repository:")
    for line in _lines(dict(keys)):
        echo(f"  {_visible(line)}")


def show_tools(server_set: ServerSet, pins: Pins) -> None:
    for name, pin in pins.items():
        echo(_visible(f"{server_set.offered_name(name)}({', '.join(arguments_of(pin))})"))
        for line in pin.get("description", "").splitlines():
            echo(f"  | {_visible(line)}")


def show_changes(changes: Changes, pinned: Pins, live: Pins) -> None:
    kinds = {"New": changes.new, "Changed": changes.changed}
    for kind, names in kinds.items():
        for name in names:
            echo(f"{kind}: {_visible(name)}")
            _, _, *lines = difflib.unified_diff(_lines(pinned.get(name)), _lines(live[name]))
            for line in lines:
                echo("  ..." if line.startswith("@@") else f"  {_visible(line)}")
    for name in changes.removed:
        echo(f"Removed: {_visible(name)}")


def show_advice(server_set: ServerSet, pins: Pins, faults: dict[str, str]) -> None:
    for name, fault in faults.items():
        warn(f"The tool {quoted([name])} is left out, because {fault}.")
    for problem in manifest_problems(server_set, pins):
        warn(problem)
    # Only suggested: a `path` may be one in a remote repository, which the fence would rewrite.
    if server_set.keys.command and (unfenced := _unfenced(server_set, pins)):
        line = json.dumps([*server_set.keys.path_arguments, *unfenced])
        warn(
            f"{quoted(unfenced)} may name files here, and the path fence does not check them. "
            f'If they do, put "pathArguments": {line} in {server_set.manifest.path}.'
        )


def _unfenced(server_set: ServerSet, pins: Pins) -> list[str]:
    found = (
        argument
        for name, pin in pins.items()
        for argument in arguments_of(pin)
        if _PATH_LIKE.fullmatch(argument)
        and argument not in server_set.rules(name, arguments_of(pin)).path_arguments
    )
    return list(dict.fromkeys(found))


def _lines(pin: Pin | None) -> list[str]:
    return json.dumps(pin, indent=2, sort_keys=True, ensure_ascii=False).split("\n") if pin else []


def _visible(text: str) -> str:
    """Spell out what a terminal would obey or not show. A model reads it all the same."""
    return "".join(ascii(letter)[1:-1] if _is_hidden(letter) else letter for letter in text)


def _is_hidden(letter: str) -> bool:
    return not letter.isprintable() or "VARIATION SELECTOR" in unicodedata.name(letter, "")
