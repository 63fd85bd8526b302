"""4 KiB element-wise jobs, where the engine's own overhead is all that there is to measure."""

import statistics
import time
from collections.abc import Awaitable, Callable, Iterator

import numpy as np
import trio

import clspool
from benchmarks.baselines import Loop
from benchmarks.measure import Row, median_seconds, steady_seconds
from clspool import kernels as k

AFFINE = k.SimpleKernel("2 * x + 1")


def random_jobs(count: int) -> list[np.ndarray]:
    return list(np.random.default_rng(0).standard_normal((1000, 1024), np.float32)) * (count // 1000)


def rows(device: clspool.Device) -> Iterator[Row]:
    jobs = random_jobs(40_000)
    one_by_one, many, round_trip = trio.run(_measure, device, jobs)
    loop = Loop(device, AFFINE, jobs[0])
    np.testing.assert_array_equal(loop(jobs[1])[0], 2 * jobs[1] + 1)
    blocking = median_seconds(lambda: [*map(len, map(loop, jobs[:4000]))]) / 4000
    yield Row("4 KiB jobs, map", "a blocking pyopencl loop", one_by_one, blocking)
    yield Row("4 KiB jobs, receive_many", "a blocking pyopencl loop", many, blocking)
    yield Row(
        "4 KiB jobs, receive_many", "NumPy", many, median_seconds(lambda: [len(2 * x + 1) for x in jobs]) / len(jobs)
    )
    on_a_thread = trio.run(_median_latency, lambda job: trio.to_thread.run_sync(loop, job), jobs)
    yield Row("One job on an idle engine", "the blocking loop, by trio.to_thread", round_trip, on_a_thread)


async def _median_latency(run: Callable[[np.ndarray], Awaitable[object]], jobs: list[np.ndarray]) -> float:
    times = []
    for job in jobs[:2000]:
        start = time.perf_counter()
        await run(job)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


async def _measure(device: clspool.Device, jobs: list[np.ndarray]) -> tuple[float, float, float]:
    async with clspool.open_engine(device) as engine:
        async with engine.map(AFFINE, jobs[:5000]) as results:
            async for result in results:
                assert np.array_equal(result.unwrap(), 2 * jobs[result.id] + 1)
        return (
            await steady_seconds(engine, AFFINE, jobs),
            await steady_seconds(engine, AFFINE, jobs, many=True),
            await _median_latency(lambda job: engine.run(AFFINE, job), jobs),
        )
