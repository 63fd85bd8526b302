"""What the benchmarks share."""

import importlib
import json
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import trio

import clspool
from clspool.kernels import Operator

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

skipped_peers: set[str] = set()


class Row(NamedTuple):
    """`ours` and `theirs` are seconds for the same work."""

    work: str
    against: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def peer(name: str) -> ModuleType | None:
    """The imported module, or `None` if it is not installed; the report then names it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        skipped_peers.add(name)
        return None


def median_seconds(function: Callable[[], object], repeats: int = 5) -> float:
    """Of `repeats` calls, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


async def drain(engine: clspool.Engine, op: Operator, jobs: Sequence[Any], *, many: bool = False) -> float:
    """Seconds for each job to pass through `map`."""
    start, received = time.perf_counter(), 0
    async with engine.map(op, jobs) as results:
        while many and received < len(jobs):
            for result in await results.receive_many():
                result.unwrap()
                received += 1
        async for result in results:
            result.unwrap()
    return (time.perf_counter() - start) / len(jobs)


async def steady_seconds(engine: clspool.Engine, op: Operator, jobs: Sequence[Any], *, many: bool = False) -> float:
    """The median of five passes, after one to warm up."""
    return statistics.median([await drain(engine, op, jobs, many=many) for _ in range(6)][1:])


def wall_seconds(device: Any, op: Operator, jobs: Sequence[Any], **engine_options: Any) -> float:
    """End-to-end seconds for each of `jobs`, which are arrays or tuples of inputs."""

    async def measure() -> float:
        async with clspool.open_engine(device, **engine_options) as engine:
            return await steady_seconds(engine, op, jobs)

    return trio.run(measure)


def kernel_seconds(device: Any, op: Operator, jobs: Sequence[Any], repeats: int = 12) -> float:
    """The median device time of all of a job's launches, from the engine's trace. Jobs run alone, in turn."""

    async def measure(path: Path) -> None:
        async with clspool.open_engine(device, trace=path) as engine:
            for index in range(repeats + 2):
                job = jobs[index % len(jobs)]
                await engine.run(op, *(job if isinstance(job, tuple) else (job,)))

    with tempfile.TemporaryDirectory() as folder:
        trio.run(measure, Path(folder, "trace.json"))
        events = json.loads(Path(folder, "trace.json").read_text())
    batches: defaultdict[int, float] = defaultdict(float)
    for event in events:
        if event.get("cat") == "compute":
            batches[event["args"]["batch"]] += event["dur"] / 1e6
    if len(batches) != repeats + 2:
        raise ValueError("the engine cut these jobs into pieces; time smaller ones")
    return statistics.median(list(batches.values())[2:])
