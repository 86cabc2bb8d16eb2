"""Results as Markdown tables and as a plot."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any


def print_table(title: str, rows: Iterable[dict[str, Any]]) -> None:
    found = list(rows)
    columns = list(
        dict.fromkeys(key for row in sorted(found, key=len, reverse=True) for key in row)
    )
    cells = [[_cell(row.get(column)) for column in columns] for row in found]
    lines = [columns, ["---"] * len(columns), *cells]
    print(f"\n## {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if value < 1000 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value or "")


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.6), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2, sharey=True), ("Save", "Search"), strict=True):
        for name in dict.fromkeys(row["Server"] for row in rows):
            points = [(row["Records"], row[measure].p50) for row in rows if row["Server"] == name]
            axes.loglog(*zip(*points, strict=True), marker="o", label=name)
        axes.set(title=f"{measure}, median ms (lower is better)", xlabel="Records")
        axes.grid(alpha=0.3)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.0f}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=110)
