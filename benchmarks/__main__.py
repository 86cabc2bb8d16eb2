"""Run the benchmarks and print their results as Markdown."""

import shlex
import sys
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import (
    capture,
    check,
    dashboard,
    history,
    http_load,
    large_records,
    locomo,
    mcp_runner,
    purge,
    recall,
    redaction,
    replay,
    report,
    soak,
    speed,
    start,
    survival,
)
from benchmarks.servers import PEERS, Crystal, CrystalWithModel

PARTS = (
    "start",
    "speed",
    "large",
    "purge",
    "survival",
    "recall",
    "http",
    "soak",
    "redaction",
    "capture",
    "check",
    "history",
    "replay",
    "mcp",
    "postgres",
    "dashboard",
)
SIZES = (1000, 10_000, 100_000)
SERVERS = (Crystal, CrystalWithModel, *PEERS)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--size", "sizes", type=click.IntRange(1), multiple=True, default=SIZES)
@click.option("--locomo", "folder", type=click.Path(True, path_type=Path), help="LoCoMo's files.")
@click.option(
    "--labelled",
    type=click.Path(True, path_type=Path),
    multiple=True,
    help="A folder with records.jsonl and questions.jsonl.",
)
@click.option(
    "--server",
    "names",
    type=click.Choice([kind.name for kind in SERVERS]),
    multiple=True,
    help="Measure the recall of only this server.",
)
@click.option(
    "--database", metavar="URL", help="A PostgreSQL database, for `http`, `recall` and `postgres`."
)
@click.option(
    "--vectors",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder that keeps the records' embeddings between runs of `speed` and `recall`.",
)
@click.option(
    "--against", metavar="COMMAND", default="", help="Another release's crystal-host, for `http`."
)
@click.option("--plot", type=click.Path(path_type=Path), help="Where to write the speed plot.")
@click.option(
    "--history",
    "staged",
    type=click.Path(True, path_type=Path),
    help="A staged history: a folder with user/ and sessions.jsonl.",
)
@click.option(
    "--questions",
    type=click.Path(True, path_type=Path),
    help="A folder with that history's questions.jsonl and unanswerable.jsonl.",
)
@click.option("--tenfold", is_flag=True, help="Also measure ten copies of the history. Slow.")
@click.option("--deja", type=click.Path(True, path_type=Path), help="deja-vu's program.")
def main(
    parts: tuple[str, ...],
    sizes: tuple[int, ...],
    folder: Path | None,
    labelled: tuple[Path, ...],
    names: tuple[str, ...],
    database: str | None,
    vectors: Path | None,
    against: str,
    plot: Path | None,
    staged: Path | None,
    questions: Path | None,
    tenfold: bool,
    deja: Path | None,
) -> None:
    """Measure crystal-host, the SDK's floor, and whichever peers are on the PATH."""
    parts = parts or PARTS
    peers = [server_type for server_type in PEERS if server_type.is_installed()]
    if "start" in parts:
        report.print_table("Start-up", start.measure())
    if "speed" in parts:
        rows = []
        ours = (speed.crystal(size, vectors) for size in sizes)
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
    if "large" in parts:
        report.print_table("200 records of 200,000 characters", [large_records.measure()])
    if "purge" in parts:
        report.print_table("Purging one memory", purge.measure())
    if "recall" in parts:
        sets = [(path, recall.from_json_lines) for path in labelled]
        sets += [(folder, locomo.conversations)] if folder else []
        if not sets:
            print("Recall was not measured: give --locomo or --labelled.", file=sys.stderr)
        subjects = [kind for kind in SERVERS if kind.is_installed()]
        if missing := set(names) - {kind.name for kind in subjects}:
            raise click.UsageError(
                f"Install {' and '.join(missing)} first: see docs/benchmarks.md."
            )
        subjects = [kind for kind in subjects if kind.name in names or not names]
        for path, read in sets:
            kept = vectors and vectors / f"recall-{path.name}"
            scores = (recall.measure(kind, read(path), database, kept) for kind in subjects)
            report.print_table(path.name, scores)
    if "capture" in parts:
        report.print_table("Capture", capture.measure())
    if "check" in parts:
        report.print_table("Checking instructions in 10,000 files", check.measure())
    if "history" in parts and staged and questions:
        for title, table in history.measure(staged, questions, (1, 10) if tenfold else (1,), deja):
            report.print_table(title, table)
    elif "history" in parts:
        print("History was not measured: give --history and --questions.", file=sys.stderr)
    if "replay" in parts and staged:
        for title, table in replay.measure(staged):
            report.print_table(title, table)
    elif "replay" in parts:
        print("Nothing was replayed: give --history.", file=sys.stderr)
    if "mcp" in parts:
        report.print_table("The mcp runner", mcp_runner.measure())
    if "http" in parts:
        report.print_table("HTTP", http_load.measure(database, shlex.split(against)))
    if "postgres" in parts and not database:
        print("PostgreSQL was not measured: give --database.", file=sys.stderr)
    elif "postgres" in parts and database:
        from benchmarks import postgres

        report.print_table("PostgreSQL (calls: p50 / p95 in ms)", postgres.measure(database))
    if "dashboard" in parts:
        report.print_table("The dashboard", dashboard.measure(max(sizes), database))
    if "soak" in parts:
        with TemporaryDirectory() as home:
            report.print_table("Soak", soak.soak(Path(home)))
    if "redaction" in parts:
        redaction.measure()


main()
