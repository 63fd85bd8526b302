"""Draws a steady part of a trace: `python -m benchmarks.timeline TRACE PICTURE`."""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

QUEUES = ["upload", "compute", "download"]
COLOURS = ["#3d5a80", "#ee6c4d", "#2a9d8f", "#e9c46a"]
BATCHES = 8


def draw(trace: Path, picture: Path) -> None:
    everything = json.loads(trace.read_text())
    title = next(event["args"]["name"] for event in everything if event["name"] == "process_name")
    events = [event for event in everything if event["ph"] == "X" and event["pid"] == 1]
    # Some way before the end, where the stream is neither filling nor draining.
    first = events[-1]["args"]["batch"] - 4 * BATCHES
    start, stop = (min(e["ts"] for e in events if e["args"]["batch"] == n) for n in (first, first + BATCHES))

    figure = Figure(figsize=(9, 1.9), layout="constrained")
    axes = figure.subplots()
    for event in events:
        if start - event["dur"] < event["ts"] < stop:
            colour = COLOURS[event["args"]["batch"] % len(COLOURS)]
            left, width = (event["ts"] - start) / 1e3, event["dur"] / 1e3
            axes.barh(QUEUES.index(event["cat"]), width, 0.7, left, color=colour, edgecolor="white", linewidth=0.5)
    axes.set_yticks(range(len(QUEUES)), QUEUES)
    axes.set(xlim=(0, (stop - start) / 1e3), ylim=(2.5, -0.5), xlabel="ms")
    axes.set_title(f"{title}: each batch keeps its colour from queue to queue", fontsize=10)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
