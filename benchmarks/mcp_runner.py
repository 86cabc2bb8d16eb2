"""What it costs to reach another MCP server through us, for each call and at start-up."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.timing import seconds
from benchmarks.wire import FLOOR, Connection, ours

CALLS = 500
ROUNDS = 3
SERVERS = 10


def measure() -> Iterator[dict[str, Any]]:
    """The machine's speed drifts, so the two sides of each figure take turns."""
    with TemporaryDirectory() as folder:
        bare, added = Path(folder, "bare"), Path(folder, "added")
        _add(added, "floor", FLOOR)
        yield _call_row("the floor", added, FLOOR, "floor", "echo")
        for number in range(1, SERVERS):
            _copy_set(added / "tools" / "floor", f"copy{number}")
        yield _call_row(f"the floor, one of {SERVERS} servers", added, FLOOR, "floor", "echo")
        if everything := shutil.which("mcp-server-everything"):
            home = Path(folder, "everything")
            _add(home, "everything", [everything])
            yield _call_row("server-everything", home, [everything], "everything", "echo")
        for cached, label in ((False, "with no cache"), (True, "from the second start on")):
            rounds = [
                (_start_seconds(added, cached), _start_seconds(bare, cached)) for _ in range(ROUNDS)
            ]
            yield _row(f"Spawn to `tools/list` with {SERVERS} servers, {label}", rounds)


def _add(home: Path, name: str, command: list[str]) -> None:
    add = ours(home, "tools", "add", name, "--prefix", f"{name}_", "--yes")
    subprocess.run([*add, "--", *command], check=True, stdout=subprocess.DEVNULL)


def _copy_set(folder: Path, name: str) -> None:
    """Quicker than adding the same server again."""
    manifest = shutil.copytree(folder, folder.with_name(name)) / "tools.json"
    manifest.write_text(manifest.read_text().replace('"floor', f'"{name}'))


def _call_row(label: str, home: Path, command: list[str], name: str, tool: str) -> dict[str, Any]:
    with Connection(ours(home, "serve")) as through_us, Connection(command) as direct:
        pairs = [
            (
                seconds(lambda: through_us.call(f"{name}_{tool}", message="hello")),
                seconds(lambda: direct.call(tool, message="hello")),
            )
            for _ in range(CALLS)
        ]
    return _row(f"A call to {label}", pairs)


def _start_seconds(home: Path, cached: bool) -> float:
    if not cached:
        shutil.rmtree(home / "cache" / "front", ignore_errors=True)
    with Connection(ours(home, "serve")) as server:
        if not cached:
            # A call waits for the whole start, in which the cache is written.
            server.call("recall", query="anything")
        return server.start_seconds


def _row(figure: str, pairs: list[tuple[float, float]]) -> dict[str, Any]:
    return {
        "Figure": figure,
        "With the runner, ms": 1000 * median(with_it for with_it, _ in pairs),
        "Without, ms": 1000 * median(without for _, without in pairs),
        "Ratio": median(with_it / without for with_it, without in pairs),
    }
