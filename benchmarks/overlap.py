"""Jobs whose upload, kernel and download take equally long. `python -m benchmarks.overlap FILE` saves a trace."""

import sys
from collections.abc import Iterator

import numpy as np
import trio

import clspool
from benchmarks.baselines import Loop
from benchmarks.measure import Row, kernel_seconds, median_seconds, steady_seconds
from clspool import kernels as k

CELLS, JOBS = 8 << 20, 128
WORK = "Equal upload, kernel and download"
_SOURCE = """
kernel void churn(global const uint *x, global uint *y, const int rounds) {
    uint state = x[get_global_id(0)];
    for (int i = 0; i < rounds; i++) state = (state ^ state >> 7) * 1664525u;
    y[get_global_id(0)] = state;
}
"""


def churn(rounds: int) -> k.CustomKernel:
    """An operator whose time is all arithmetic, and grows with `rounds`."""
    return k.CustomKernel(_SOURCE, "churn", outputs=lambda x: x, scalars=[np.int32(rounds)], batched=True)


def churned(state: np.ndarray, rounds: int) -> np.ndarray:
    for _ in range(rounds):
        state = (state ^ state >> 7) * np.uint32(1664525)
    return state


def rows(device: clspool.Device, trace: str | None = None) -> Iterator[Row]:
    if device.kind == "cpu":
        return
    data = np.random.default_rng(0).integers(0, 2**32, CELLS, np.uint32)
    idle = Loop(device, churn(0), data)
    source, result = idle.pinned(data.shape, data.dtype), idle.pinned(data.shape, data.dtype)
    transfer = median_seconds(lambda: idle.enqueue(source, [result])[-1].wait()) / 2
    rounds = round(500 * transfer / kernel_seconds(device, churn(500), [data]))

    loop = Loop(device, churn(rounds), data)
    source, result = loop.pinned(data.shape, data.dtype), loop.pinned(data.shape, data.dtype)
    source[:] = data
    one_queue = median_seconds(lambda: [loop.enqueue(source, [result]) for _ in range(JOBS)][-1][-1].wait()) / JOBS
    assert np.array_equal(result[:1000], churned(data[:1000], rounds))

    async def measure() -> float:
        async with clspool.open_engine(device, trace=trace) as engine:
            pinned = engine.empty(data.shape, data.dtype)
            pinned[:] = data
            assert np.array_equal(await engine.run(churn(rounds), pinned), result)
            return await steady_seconds(engine, churn(rounds), [pinned] * JOBS)

    ours = trio.run(measure)
    yield Row(WORK, "the same on one queue", ours, one_queue)
    yield Row(WORK, "the link's rate", ours, loop.link_seconds(data.nbytes, data.nbytes))


if __name__ == "__main__":
    print(*rows(clspool.devices()[0], sys.argv[1]))
