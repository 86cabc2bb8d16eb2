"""Telling a project's slash commands from what the person typed.

Some clients record only the text that a command stands for, which anyone may have committed.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from crystal_agents.settings import small_file
from crystal_host.home.repository import git_root

MOST_FILES = 200
# The person may well type the words of a shorter one.
SHORTEST_TEMPLATE = 20

# The arguments, the output of a command, or a file.
_HOLE = r"(?:\{\{args\}\}|\$ARGUMENTS|\$\d|!`[^`]{1,500}`|[!@]\{[^}]{1,500}\})"

Template = tuple[str, list[str]]
"""A command's name, and its fixed texts with the holes between them."""


def templates_in(folder: str, patterns: Iterable[str]) -> Iterator[Template]:
    with suppress(OSError, ValueError):
        tops = dict.fromkeys([Path(folder), git_root(Path(folder)) or Path(folder)])
        files = (file for top in tops for pattern in patterns for file in top.glob(pattern))
        for file in islice(files, MOST_FILES):
            parts = re.split(rf"({_HOLE}(?:\s*{_HOLE})*)", _body(file))
            if len("".join(parts[::2]).strip()) >= SHORTEST_TEMPLATE:
                yield re.sub(r"[^\w.-]", "", file.stem)[:40], [part.strip() for part in parts]


def as_typed(words: str, templates: Iterable[Template]) -> str:
    """`/NAME ARGUMENTS` if the words came from one of these, or else the words."""
    for name, parts in templates:
        if (arguments := _arguments(words.replace("\r\n", "\n").strip(), parts)) is not None:
            return f"/{name} {arguments.removeprefix(f'/{name} ')}".strip()
    return words


def _body(file: Path) -> str:
    text = small_file(file).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if file.suffix != ".toml":
        return re.sub(r"(?s)\A---\n.*?\n---\n", "", text)
    import tomllib  # Slow to import, and seldom needed.

    with suppress(ValueError, RecursionError):
        return str(tomllib.loads(text).get("prompt", ""))
    return ""


def _arguments(words: str, parts: list[str]) -> str | None:
    if not words.startswith(parts[0]):
        return None
    rest, typed = words[len(parts[0]) :], []
    for hole, fixed in zip(parts[1::2], parts[2::2], strict=True):
        if fixed not in rest:
            return None
        filling, _, rest = rest.partition(fixed) if fixed else (rest, "", "")
        # Arguments that touch a command's output or a file cannot be told from it.
        if not re.search("[!@]", hole):
            typed.append(filling.strip())
    return " ".join(dict.fromkeys(filter(None, [*typed, rest.strip()])))
