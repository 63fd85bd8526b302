"""Streams device events to a file in Chrome's trace format, which Perfetto opens."""

import json
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from clspool.workers.backend import Interval

_QUEUES = ("upload", "compute", "download")
_MAX_ROWS = 16


class Timeline:
    """Viewers accept the file without its closing bracket, so a run that is killed leaves a usable trace."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = Path(path).open("w", encoding="utf-8")  # noqa: SIM115
        self._lock = threading.Lock()
        self._separator = "\n"
        self._error: OSError | None = None
        self.origin = time.monotonic_ns()
        self._file.write("[")

    def write(self, events: Sequence[dict[str, object]]) -> None:
        """A failure costs no job its result; `close` raises it."""
        if not events:
            return
        text = ",\n".join(map(json.dumps, events))
        with self._lock:
            if self._error is None and not self._file.closed:
                try:
                    self._file.write(self._separator + text)
                    self._file.flush()
                except OSError as error:
                    self._error = error
                self._separator = ",\n"

    def close(self) -> None:
        with self._lock, self._file:
            self._file.write("\n]\n")
        if self._error:
            raise self._error


class WorkerTimeline:
    """One worker's part of a timeline: a row for each queue, and more where its commands overlap."""

    def __init__(self, timeline: Timeline, index: int, name: str) -> None:
        self._timeline = timeline
        self._pid = index + 1
        self._lock = threading.Lock()
        self._batches = 0
        self._row_ends: dict[str, list[int]] = {queue: [] for queue in _QUEUES}
        timeline.write([{"ph": "M", "name": "process_name", "pid": self._pid, "args": {"name": name}}])

    def write(self, intervals: Sequence[Interval], operator: str, jobs: int) -> None:
        events: list[dict[str, object]] = []
        with self._lock:
            self._batches += 1
            for interval in intervals:
                row = self._row(interval, events)
                events.append(
                    {
                        "ph": "X",
                        "name": interval.name,
                        "cat": interval.queue,
                        "pid": self._pid,
                        "tid": row,
                        "ts": (interval.start - self._timeline.origin) / 1000,
                        "dur": (interval.end - interval.start) / 1000,
                        "args": {"operator": operator, "jobs": jobs, "batch": self._batches},
                    }
                )
            self._timeline.write(events)

    def _row(self, interval: Interval, events: list[dict[str, object]]) -> int:
        ends = self._row_ends[interval.queue]
        row = next((row for row, end in enumerate(ends) if end <= interval.start), min(len(ends), _MAX_ROWS - 1))
        tid = _QUEUES.index(interval.queue) * _MAX_ROWS + row + 1
        if row == len(ends):
            ends.append(0)
            name = f"{interval.queue} {row + 1}" if row else interval.queue
            events.append({"ph": "M", "name": "thread_name", "pid": self._pid, "tid": tid, "args": {"name": name}})
        ends[row] = interval.end
        return tid
