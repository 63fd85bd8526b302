"""Opens an engine, puts it under load, and returns the report."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import trio

from clspool.commands.stress.accounts import FAULTS, JobAccounts
from clspool.commands.stress.cases import workloads
from clspool.commands.stress.load import LoadGenerator
from clspool.engine.engine import open_engine

_MEMORY_SAMPLES = 16


async def run_stress(
    devices: Sequence[str], *, seconds: float, jobs: int = 0, seed: int = 0, faults: bool = False, isolate: bool = False
) -> dict[str, Any]:
    """Runs for at least `seconds`, and until `jobs` results have been checked or something has gone wrong.

    After Ctrl-C it reports what it has seen so far.
    """
    accounts, mix = JobAccounts(), workloads(np.random.default_rng(seed))
    memory: list[int] = []
    interrupted = False
    async with open_engine(devices, isolate=isolate or faults) as engine:
        start = time.monotonic()

        def is_over() -> bool:
            has_enough = accounts.counts["verified"] >= jobs or any(accounts.counts[fault] for fault in FAULTS)
            return has_enough and time.monotonic() - start >= seconds

        load = LoadGenerator(engine, mix, accounts, seed, is_over)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_sample_memory, memory)
                await load.run(faults=faults)
                nursery.cancel_scope.cancel()
        except* KeyboardInterrupt:
            interrupted = True
        elapsed, statistics = time.monotonic() - start, engine.statistics()

    return {
        "version": 1,
        "passed": not any(accounts.counts[fault] for fault in FAULTS),
        "interrupted": interrupted,
        "seed": seed,
        "seconds": elapsed,
        "jobs": dict(accounts.counts),
        "first_error": accounts.first_error,
        "jobs_per_second": accounts.counts["verified"] / elapsed,
        "latency_seconds": {f"p{percentile:g}": accounts.latency(percentile) for percentile in (50, 90, 99, 99.9)},
        "kills": load.kills,
        "resident_bytes": memory,
        "workers": [
            {
                "id": worker.id,
                "jobs_done": worker.jobs_done,
                "share": worker.jobs_done / max(sum(each.jobs_done for each in statistics.workers), 1),
                "restarts": worker.restarts,
            }
            for worker in statistics.workers
        ],
    }


async def _sample_memory(samples: list[int]) -> None:
    """Samples the resident size at even intervals, thinning the samples as the run grows. Linux only."""
    statm, interval = Path("/proc/self/statm"), 0.25
    while statm.exists():  # noqa: ASYNC240
        await trio.sleep(interval)
        samples.append(int(statm.read_text().split()[1]) * os.sysconf("SC_PAGESIZE"))  # noqa: ASYNC240
        if len(samples) == _MEMORY_SAMPLES:
            del samples[::2]
            interval *= 2
