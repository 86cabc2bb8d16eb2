"""Saving, searching, first indexing and memory at one vault size, against the floor."""

import os
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.corpus import sample, write_vault
from benchmarks.timing import latency, seconds
from benchmarks.wire import FLOOR, Connection, ours

CALLS = 200


def main(size: int) -> None:
    with Connection(FLOOR) as floor:
        call = latency(lambda _: floor.call("echo"), range(CALLS))
        print(f"floor: {floor.start_seconds:.2f} s, {call} ms, {floor.memory_mib():.0f} MiB")
    with TemporaryDirectory() as folder:
        home = Path(folder)
        write_vault(home, size)
        os.sync()
        with Connection(ours(home, "serve")) as server:
            print(f"first index: {seconds(lambda: server.call('list_contexts')):.2f} s")
            sought = [sample(number) for number in random.Random(1).sample(range(size), CALLS)]
            search = latency(
                lambda one: server.call("search_memory", query=one.keywords(2)), sought
            )
            save = latency(
                lambda one: server.call("save_context", agent="benchmark", **vars(one)),
                [sample(size + number) for number in range(CALLS)],
            )
            print(f"save {save} ms, search_memory {search} ms, {server.memory_mib():.0f} MiB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
