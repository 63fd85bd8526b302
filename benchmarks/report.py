"""Rows as a Markdown table and as a chart."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import Row


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def format_row(row: Row) -> str:
    cells = (row.work, row.against, duration(row.ours), duration(row.theirs), f"{row.ratio:.2f}x")
    return f"| {' | '.join(cells)} |"


def table(rows: Sequence[Row]) -> str:
    head = ["| Work | Against | clspool | Theirs | Speed |", "|---|---|--:|--:|--:|"]
    return "\n".join([*head, *map(format_row, rows)])


def draw_chart(title: str, rows: Sequence[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 1.2 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(rows)), [row.ratio - 1 for row in rows], left=1)
    axes.bar_label(bars, [f"{row.ratio:.2f}x" for row in rows], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [f"{row.work} / {row.against}" for row in rows], fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("clspool's speed over the other's")
    axes.set_ylim(len(rows), -1)
    axes.use_sticky_edges = False
    axes.margins(x=0.12)
    axes.axvline(1, color="black", linewidth=0.8)
    figure.suptitle(title, fontsize=10)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
