"""Start-up and the size of the tool list, beside the floor and the reference memory server."""

import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.servers import Crystal, Reference
from benchmarks.wire import FLOOR, Connection, ours

ROUNDS = 15
RECORDS = 1000

LISTED, RECALLED = "Spawn to `tools/list`", "Spawn to an answered `recall`"
UNCACHED = "Spawn to `tools/list`, with no cache"


def measure() -> Iterator[dict[str, Any]]:
    """The machine's speed drifts, so each ratio is the median of ratios within a round."""
    with TemporaryDirectory() as folder:
        home = Path(folder)
        crystal, reference = Crystal(home), Reference(home)
        crystal.load(RECORDS)
        with crystal.start() as server:
            crystal.ask(server, "build the index")
        rounds = [_round(crystal, reference) for _ in range(ROUNDS)]
        for name, other in ((LISTED, "reference"), (RECALLED, "floor"), (UNCACHED, "floor")):
            if other in rounds[0]:
                yield {
                    "Figure": f"{name}, s",
                    "crystal-host": median(times[name] for times in rounds),
                    "Beside": other,
                    "Its start, s": median(times[other] for times in rounds),
                    "Ratio": median(times[name] / times[other] for times in rounds),
                }
        for profile in ("core", "full"):
            with Connection(ours(home, "serve", "--profile", profile)) as server:
                size = server.tools_bytes / 1000
            yield {"Figure": f"`tools/list` of `{profile}`, KB", "crystal-host": size}


def _round(crystal: Crystal, reference: Reference) -> dict[str, float]:
    times = {"floor": _start_seconds(lambda: Connection(FLOOR))}
    started = time.perf_counter()
    with crystal.start() as server:
        crystal.ask(server, "what did we decide")
        times |= {LISTED: server.start_seconds, RECALLED: time.perf_counter() - started}
    if reference.is_installed():
        times["reference"] = _start_seconds(reference.start)
    shutil.rmtree(crystal.home / "cache" / "front")
    return times | {UNCACHED: _start_seconds(crystal.start)}


def _start_seconds(start: Callable[[], Connection]) -> float:
    with start() as server:
        return server.start_seconds
