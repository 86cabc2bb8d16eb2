"""Run the benchmarks and print their results as Markdown."""

import sys
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import http_load, locomo, redaction, report, soak, speed, start, survival
from benchmarks.servers import PEERS, Crystal, CrystalWithModel

PARTS = ("start", "speed", "survival", "recall", "http", "soak", "redaction")
SIZES = (1000, 10_000, 100_000)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--size", "sizes", type=click.IntRange(1), multiple=True, default=SIZES)
@click.option("--locomo", "folder", type=click.Path(True, path_type=Path), help="LoCoMo's files.")
@click.option("--plot", type=click.Path(path_type=Path), help="Where to write the speed plot.")
def main(
    parts: tuple[str, ...], sizes: tuple[int, ...], folder: Path | None, plot: Path | None
) -> None:
    """Measure crystal-host, the SDK's floor, and whichever peers are on the PATH."""
    parts = parts or PARTS
    peers = [server_type for server_type in PEERS if server_type.is_installed()]
    if "start" in parts:
        report.print_table("Start-up", start.measure())
    if "speed" in parts:
        rows = []
        ours = (speed.crystal(size) for size in sizes)
        for row in chain(*ours, *(speed.peer(server_type, sizes) for server_type in peers)):
            print(*row.values(), sep="  ", file=sys.stderr)
            rows.append(row)
        figures = ({key: row[key] for key in row if key != "floor"} for row in rows)
        report.print_table("Speed (calls: p50 / p95 in ms)", figures)
        report.print_table("Multiples of the floor", map(speed.as_multiples, rows))
        if plot:
            report.plot(rows, plot)
    if "survival" in parts:
        counts = (
            {"Server": server_type.name, "On disk": survival.survivors(server_type)}
            for server_type in (Crystal, *peers)
        )
        report.print_table("Concurrent saves", counts)
    if "recall" in parts and folder:
        installed = [
            server_type
            for server_type in (Crystal, CrystalWithModel, *peers)
            if server_type.is_installed()
        ]
        scores = (
            {"Server": server_type.name, "Recall@5": locomo.recall_at_5(server_type, folder)}
            for server_type in installed
        )
        report.print_table("LoCoMo", scores)
    elif "recall" in parts:
        print("Recall was not measured: give --locomo FOLDER.", file=sys.stderr)
    if "http" in parts:
        with TemporaryDirectory() as home:
            report.print_table("HTTP", [http_load.measure(Path(home))])
    if "soak" in parts:
        with TemporaryDirectory() as home:
            report.print_table("Soak", soak.soak(Path(home)))
    if "redaction" in parts:
        redaction.measure()


main()
