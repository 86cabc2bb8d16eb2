"""Start-up, latency and memory at each size, beside the floor."""

import os
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.corpus import sample
from benchmarks.hook import hook_run
from benchmarks.kept_vectors import kept_vectors
from benchmarks.servers import Crystal, CrystalWithModel, Server
from benchmarks.timing import latency, seconds
from benchmarks.wire import FLOOR, Connection

Row = dict[str, Any]

CALLS, PEER_CALLS = 200, 40
STARTS, HOOKS = 5, 15
LOAD_SECONDS = 120
SMALLEST = 100
# Embedding more would take hours, so a larger size has no row with the model.
MOST_EMBEDDED = 10_000


def _floor_start() -> float:
    with Connection(FLOOR) as floor:
        return floor.start_seconds


def crystal(size: int, vectors: Path | None) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        subject = Crystal(home)
        subject.load(size)
        flush_files()
        before = [_floor_start() for _ in range(3)]
        with subject.start() as server:
            first_index = seconds(lambda: wait_for_index(server))
        hooks, floors = {}, {"Index, s": median(before + [_floor_start() for _ in range(3)])}
        for name, capture in (("Hook with capture, s", True), ("Hook, s", False)):
            hook = hook_run(home, capture)
            pairs = [(seconds(hook), _floor_start()) for _ in range(HOOKS)]
            hooks[name], floors[name] = map(median, zip(*pairs, strict=True))
        row = _measure(subject, size, CALLS, 0) | {"Index, s": first_index} | hooks
        row["floor"] |= floors
        yield row
        if size <= MOST_EMBEDDED and CrystalWithModel.is_installed():
            with_model = CrystalWithModel(home)
            with kept_vectors(home, vectors and vectors / f"speed-{size}"):
                with_model.embed()
            flush_files()
            yield _measure(with_model, size, CALLS, CALLS)


def peer(server_type: type[Server], sizes: Sequence[int]) -> Iterator[Row]:
    """A row for each size that the peer loads in time. If there is none, a row for SMALLEST."""
    try:
        for size in sizes:
            if row := _peer_at(server_type, size):
                yield row
                continue
            if size == sizes[0] and (row := _peer_at(server_type, SMALLEST)):
                yield row
            return
    except (RuntimeError, OSError) as error:
        # The other servers' rows took long to measure, and are still worth printing.
        print(f"{server_type.name} FAILED: {error}", file=sys.stderr)


def _peer_at(server_type: type[Server], size: int) -> Row | None:
    with TemporaryDirectory() as folder:
        subject = server_type(Path(folder))
        if subject.load(size) or _load_by_saving(subject, size):
            return _measure(subject, size, PEER_CALLS, 0)
    return None


def _load_by_saving(subject: Server, size: int) -> bool:
    with subject.start() as server:
        subject.save(server, sample(0))
        started = time.monotonic()
        for number in range(1, size):
            subject.save(server, sample(number))
            if number >= 20 and (time.monotonic() - started) / number * size > LOAD_SECONDS:
                print(f"{subject.name} would take too long to load {size:,}.", file=sys.stderr)
                return False
        server.settle()
    return True


def flush_files() -> None:
    """Flush the new files now, or the first saves would be timed doing it."""
    if hasattr(os, "sync"):
        os.sync()


def wait_for_index(server: Connection) -> None:
    for _ in range(20):
        with suppress(RuntimeError):
            server.call("list_contexts")
            return
    raise RuntimeError("The index was never finished.")


def _measure(subject: Server, size: int, calls: int, saved_before: int) -> Row:
    """The machine's speed drifts, so the floor is measured again next to each figure."""
    starts, floor_starts = [], []
    for _ in range(STARTS):
        with subject.start() as server:
            starts.append(server.start_seconds)
        floor_starts.append(_floor_start())
    sought = [sample(number) for number in random.Random(1).choices(range(size), k=calls)]
    new = [sample(size + saved_before + number) for number in range(calls)]
    row: Row = {"Server": subject.name, "Records": size, "Start, s": median(starts)}
    beside = {"Start, s": median(floor_starts)}
    with subject.start() as server, Connection(FLOOR) as floor:

        def time_calls(name: str, call: Callable[[Any], object], inputs: Iterable[Any]) -> None:
            # Not call by call: a floor that waits for our call is slower, which flatters us.
            before = latency(lambda _: floor.call("echo"), range(CALLS))
            row[name] = latency(call, inputs)
            after = latency(lambda _: floor.call("echo"), range(CALLS))
            beside[name] = (before.p50 + after.p50) / 2

        subject.ask(server, "warm up")
        server.settle()
        time_calls(
            "Search", partial(subject.search, server), [record.keywords(2) for record in sought]
        )
        if isinstance(subject, Crystal):
            questions = [f"what did we decide about {record.keywords(4)}" for record in sought]
            time_calls("Recall", partial(subject.ask, server), questions)
        if subject.brief(server):
            time_calls("Briefing", lambda _: subject.brief(server), range(PEER_CALLS))
        time_calls("Save", partial(subject.save, server), new)
        row |= {"MiB": server.memory_mib(), "tools/list, KB": server.tools_bytes / 1000}
        return row | {"floor": beside | {"MiB": floor.memory_mib()}}


def as_multiples(row: Row) -> Row:
    """A row's medians as multiples of the floor's."""
    ratios = {
        key: getattr(row[key], "p50", row[key]) / floor for key, floor in row["floor"].items()
    }
    named = {key.removesuffix(", s"): ratio for key, ratio in ratios.items()}
    return {"Server": row["Server"], "Records": row["Records"], **named}
