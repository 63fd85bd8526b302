"""Jobs of a few KiB and lone images, where the engine's own overhead is all that there is to measure."""

import functools
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import trio

import clspool
from benchmarks.baselines import Loop, PlainLoop
from benchmarks.frames import check, gradients
from benchmarks.measure import Row, median_seconds, steady_seconds
from clspool import kernels as k

EXPRESSION = "2 * x + 1"
AFFINE = k.SimpleKernel(EXPRESSION)
PLAIN = "a plain pyopencl loop"
TASKS = 64


def random_jobs(count: int) -> list[np.ndarray]:
    return list(np.random.default_rng(0).standard_normal((1000, 1024), np.float32)) * (count // 1000)


def rows(device: clspool.Device) -> Iterator[Row]:
    yield from _stream_rows(device)
    yield from _run_rows(device)
    yield _lone_image_row(device)
    ours, theirs = zip(*(trio.run(_new_lengths, device) for _ in range(3)), strict=True)
    yield Row("Rows of 2 to 12 KB, every length new, CustomKernel", PLAIN, *map(statistics.median, (ours, theirs)))


def _check(jobs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
    assert all(np.array_equal(output, 2 * job + 1) for job, output in zip(jobs, outputs, strict=True))


def _stream_rows(device: clspool.Device) -> Iterator[Row]:
    jobs = random_jobs(40_000)

    async def measure() -> tuple[float, float]:
        async with clspool.open_engine(device) as engine:
            async with engine.map(AFFINE, jobs[:5000]) as results:
                _check(jobs[:5000], [result.unwrap() async for result in results])
            return await steady_seconds(engine, AFFINE, jobs), await steady_seconds(engine, AFFINE, jobs, many=True)

    one_by_one, many = trio.run(measure)
    loop = Loop(device, AFFINE, jobs[0])
    _check(jobs[1:2], loop(jobs[1]))
    blocking = median_seconds(lambda: [*map(len, map(loop, jobs[:4000]))]) / 4000
    yield Row("4 KiB jobs, map", "a blocking pyopencl loop", one_by_one, blocking)
    yield Row("4 KiB jobs, receive_many", "a blocking pyopencl loop", many, blocking)
    yield Row(
        "4 KiB jobs, receive_many", "NumPy", many, median_seconds(lambda: [len(2 * x + 1) for x in jobs]) / len(jobs)
    )


def _run_rows(device: clspool.Device) -> Iterator[Row]:
    jobs, loop = random_jobs(2000), PlainLoop(device, EXPRESSION)
    for name, op in ("SimpleKernel", AFFINE), ("CustomKernel", loop.operator):
        awaited, gathered = trio.run(_awaited_seconds, device, op, jobs)
        theirs = _lone_seconds(loop, jobs)
        with clspool.open_blocking(device) as engine:
            blocking = _lone_seconds(functools.partial(engine.run, op), jobs)
        yield Row(f"A lone 4 KiB job, await run, {name}", PLAIN, awaited, theirs)
        yield Row(f"A lone 4 KiB job, open_blocking, {name}", PLAIN, blocking, theirs)
        yield Row(f"{TASKS} tasks that each await run, {name}", PLAIN, gathered, theirs)


def _lone_image_row(device: clspool.Device) -> Row:
    image = np.random.default_rng(0).integers(0, 256, (481, 641), np.uint8)
    loop = Loop(device, gradients, image)
    with clspool.open_blocking(device) as engine:
        ours = median_seconds(lambda: engine.run(gradients, image), 301)
        check(image, *engine.run(gradients, image))
    theirs = median_seconds(lambda: loop(image), 301)
    return Row("A lone 481 x 641 image, open_blocking", "a blocking pyopencl loop", ours, theirs)


def _lone_seconds(run: Callable[[np.ndarray], np.ndarray], jobs: Sequence[np.ndarray]) -> float:
    times, outputs = [], []
    for job in jobs:
        start = time.perf_counter()
        outputs.append(run(job))
        times.append(time.perf_counter() - start)
    _check(jobs, outputs)
    return statistics.median(times)


async def _awaited_seconds(device: clspool.Device, op: k.Operator, jobs: Sequence[np.ndarray]) -> tuple[float, float]:
    """For each job: when one task runs them in turn, and when many tasks do."""

    async def run_in_turn(indices: range, outputs: dict[int, np.ndarray], times: list[float]) -> None:
        for index in indices:
            start = time.perf_counter()
            outputs[index] = await engine.run(op, jobs[index])
            times.append(time.perf_counter() - start)

    async def run_tasks(tasks: int) -> tuple[float, float]:
        """The median time of a call, and the time in all for each job."""
        outputs: dict[int, np.ndarray] = {}
        times: list[float] = []
        start = time.perf_counter()
        async with trio.open_nursery() as nursery:
            for task in range(tasks):
                nursery.start_soon(run_in_turn, range(task, len(jobs), tasks), outputs, times)
        seconds = time.perf_counter() - start
        _check(jobs, [outputs[index] for index in range(len(jobs))])
        return statistics.median(times), seconds / len(jobs)

    async with clspool.open_engine(device) as engine:
        lone, _ = await run_tasks(1)
        return lone, statistics.median([(await run_tasks(TASKS))[1] for _ in range(6)][1:])


async def _new_lengths(device: clspool.Device) -> tuple[float, float]:
    """Seconds for each row in `map`, and in the loop. The engine is new, and warms up on other lengths."""
    random, loop = np.random.default_rng(0), PlainLoop(device, EXPRESSION)
    jobs = [random.standard_normal(length, np.float32) for length in random.permutation(np.arange(512, 3072))]
    async with clspool.open_engine(device) as engine:
        for part in jobs[:560], jobs[560:]:
            gc.collect()  # with a peer such as torch loaded, one full collection takes longer than this whole stream
            start = time.perf_counter()
            async with engine.map(loop.operator, part) as results:
                outputs = [result.unwrap() async for result in results]
            ours = (time.perf_counter() - start) / len(part)
            _check(part, outputs)
    _check(part, [*map(loop, part)])
    return ours, median_seconds(lambda: [*map(loop, part)], 1) / len(part)
