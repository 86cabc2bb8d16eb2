"""Spawn to `tools/list`, against the floor."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.wire import FLOOR, Connection, ours

RUNS = 11


def main() -> None:
    with TemporaryDirectory() as home:
        commands = {"floor": FLOOR, "crystal-host": ours(Path(home), "serve")}
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        # Taking turns spreads the machine's moods over both.
        for _ in range(RUNS):
            for name, command in commands.items():
                with Connection(command) as server:
                    seconds[name].append(server.start_seconds)
    for name, runs in seconds.items():
        print(
            f"{name}: {median(runs):.3f} s, {median(runs) / median(seconds['floor']):.2f} x floor"
        )


if __name__ == "__main__":
    main()
