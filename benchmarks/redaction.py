"""Both errors of redaction: harmless lines that change, and invented secrets that stay.

Run this file as a module to list the changed lines, or to measure another `redaction.py`.
"""

import difflib
import random
import re
import runpy
import string
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

import crystal_host
from benchmarks import report
from benchmarks.invented_secrets import SPELLINGS, TOKEN_PLACES, TOKEN_SHAPES

Redact = Callable[[str], str]

# The rules were developed on these. Give other folders for a held-out figure.
FOLDERS = (
    Path(sysconfig.get_path("stdlib")),
    Path(crystal_host.__file__).parents[2] / "tests/clients/.installed/node_modules",
    Path(click.__file__).parents[1],
    Path("/usr/lib/node_modules/npm/node_modules"),
    Path("/usr/include"),
    Path("/usr/share/perl5"),
    *Path("/usr/share/perl").glob("*.*.*"),
)
SUFFIXES = """
    .py .pyi .js .mjs .ts .h .hpp .c .pm .pod .go .rs .java .rb .php .sh
    .md .rst .txt .yml .yaml .toml .json
"""
SKIPPED = ("site-packages", "test", "crystal_host")
PACKAGE_BYTES = 1_000_000  # So that no package outweighs the rest.
ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "h": "0123456789abcdef",
    "u": string.ascii_uppercase + string.digits,
    "d": string.digits,
    "w": string.ascii_letters + string.digits + "_-",
    "b": string.ascii_letters + string.digits + "+/",
    "p": string.ascii_letters + string.digits + "!@#$%^&*",
}
VALUE_SHAPES = {
    "16 letters and digits": "{a16}",
    "32 hex digits": "{h32}",
    "40 of base64": "{b40}",
    "16 with symbols": "{p16}",
    "a word and a number": "Marmalade{d2}",
}


def sources(folders: tuple[Path, ...]) -> Iterator[tuple[Path, str]]:
    """The source and docs of each package in these folders."""
    for package in sorted(path for folder in folders for path in folder.glob("*")):
        if package.name in SKIPPED:
            continue
        room = PACKAGE_BYTES
        for path in [package, *sorted(package.rglob("*"))]:
            if path.suffix in SUFFIXES.split() and path.is_file() and path.stat().st_size <= room:
                room -= path.stat().st_size
                yield path, path.read_text("utf-8", "replace")


def changed_lines(redact: Redact, folders: tuple[Path, ...], show: bool) -> dict[str, float]:
    size = lines = changed = 0
    seconds = 0.0
    for path, text in sources(folders):
        started = time.process_time()
        redacted = redact(text)
        seconds += time.process_time() - started
        size += len(text.encode())
        lines += text.count("\n")
        for old, new in _differences(text.split("\n"), redacted.split("\n")):
            changed += 1
            if show:
                start = max(new.find("[REDACTED") - 60, 0)
                print(f"{path.parent.name}/{path.name}: {old[start : start + 130].strip()}")
    return {"MB": size / 1e6, "Lines": lines, "Changed": changed, "ms a kB": seconds * 1e6 / size}


def _differences(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    if len(old) == len(new):
        return [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]]
    edits = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [(line, "") for kind, i, j, *_ in edits if kind != "equal" for line in old[i:j]]


def invent(shape: str, dice: random.Random) -> str:
    """A secret of this shape, in which `{h32}` stands for 32 characters of the alphabet `h`."""
    return re.sub(
        r"\{(\w)(\d+)\}",
        lambda part: "".join(dice.choices(ALPHABETS[part[1]], k=int(part[2]))),
        shape,
    )


def share_caught(redact: Redact, places: list[str], shapes: list[str], repeats: int) -> float:
    """A secret is caught if no six characters of it are left that the place did not have."""
    dice = random.Random(1)
    caught = []
    for place in places:
        for secret in (invent(shape, dice) for shape in shapes * repeats):
            result = redact(place.replace("§", secret))
            pieces = (secret[start : start + 6] for start in range(len(secret) - 5))
            caught.append(not any(piece in result and piece not in place for piece in pieces))
    return 100 * sum(caught) / len(caught)


def measure(
    redact: Redact = crystal_host.redact,
    folders: tuple[Path, ...] = FOLDERS,
    show: bool = False,
) -> None:
    rows = [changed_lines(redact, folders, show)]
    report.print_table("Redaction: lines changed", rows)
    shares = [
        {"Secret": kind}
        | {group: share_caught(redact, SPELLINGS[group], [shape], 20) for group in SPELLINGS}
        for kind, shape in VALUE_SHAPES.items()
    ]
    shares.append(
        {"Secret": "a provider's token"}
        | {group: share_caught(redact, TOKEN_PLACES[group], TOKEN_SHAPES, 2) for group in SPELLINGS}
    )
    report.print_table("Redaction: % of invented secrets caught", shares)


@click.command()
@click.argument("folders", nargs=-1, type=click.Path(True, path_type=Path))
@click.option("--module", type=click.Path(True), help="A Python file with another `redact`.")
def main(folders: tuple[Path, ...], module: str | None) -> None:
    """List each changed line of the packages in FOLDERS, then print the figures."""
    redact = runpy.run_path(module)["redact"] if module else crystal_host.redact
    measure(redact, folders or FOLDERS, show=True)


if __name__ == "__main__":
    main()
