"""Start-up, latency and memory at each size, beside the floor."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.corpus import sample
from benchmarks.servers import Crystal, CrystalWithModel, Server
from benchmarks.timing import latency, seconds
from benchmarks.wire import FLOOR, Connection, ours

Row = dict[str, Any]

CALLS, PEER_CALLS = 200, 40
STARTS = 5
LOAD_SECONDS = 150
SMALLEST = 100


def floor() -> Row:
    starts = []
    for _ in range(STARTS):
        with Connection(FLOOR) as server:
            starts.append(server.start_seconds)
    with Connection(FLOOR) as server:
        call = latency(lambda _: server.call("echo"), range(5 * CALLS))
        return {
            "Server": "floor",
            "Start, s": median(starts),
            "Save": call,
            "MiB": server.memory_mib(),
        }


def crystal(size: int) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        home = Path(folder)
        subject = Crystal(home)
        subject.load(size)
        with subject.start() as server:
            first_index = seconds(lambda: _wait_for_index(server))
        hook = ours(home, "hook", "session-start", "--client=codex")
        hooks = [
            seconds(lambda: subprocess.run(hook, input=b"{}", capture_output=True, check=True))
            for _ in range(STARTS)
        ]
        yield _measure(subject, size, CALLS, 0) | {
            "Index, s": first_index,
            "Hook, s": median(hooks),
        }
        if CrystalWithModel.is_installed():
            with_model = CrystalWithModel(home)
            with_model.embed(size)
            yield _measure(with_model, size, CALLS, CALLS)


def peer(kind: type[Server], sizes: Sequence[int]) -> Iterator[Row]:
    """A row for each size that it loads in time, or else one for a hundred records."""
    for size in sizes:
        if row := _peer_at(kind, size):
            yield row
            continue
        if size == sizes[0] and (row := _peer_at(kind, SMALLEST)):
            yield row
        return


def _peer_at(kind: type[Server], size: int) -> Row | None:
    with TemporaryDirectory() as folder:
        subject = kind(Path(folder))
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


def _wait_for_index(server: Connection) -> None:
    for _ in range(20):
        with suppress(RuntimeError):
            server.call("list_contexts")
            return
    raise RuntimeError("The index was never finished.")


def _measure(subject: Server, size: int, calls: int, saved_before: int) -> Row:
    starts = []
    for _ in range(STARTS - 1):
        with subject.start() as server:
            starts.append(server.start_seconds)
    sought = [sample(number) for number in random.Random(1).choices(range(size), k=calls)]
    new = [sample(size + saved_before + number) for number in range(calls)]
    row: Row = {"Server": subject.name, "Records": size}
    with subject.start() as server:
        subject.ask(server, "warm up")
        server.settle()
        row["Start, s"] = median([*starts, server.start_seconds])
        row["Search"] = latency(lambda one: subject.search(server, one.keywords(2)), sought)
        if isinstance(subject, Crystal):
            questions = [f"what did we decide about {one.keywords(4)}" for one in sought]
            row["Recall"] = latency(lambda question: subject.ask(server, question), questions)
        if subject.brief(server):
            row["Briefing"] = latency(lambda _: subject.brief(server), range(PEER_CALLS))
        row["Save"] = latency(lambda one: subject.save(server, one), new)
        return row | {"MiB": server.memory_mib(), "tools/list, KB": server.tools_bytes / 1000}
