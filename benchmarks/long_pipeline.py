"""A warm pipeline of a thousand small steps, beside a loop of as many launches."""

import functools
from collections.abc import Iterator

import numpy as np

import clspool
from benchmarks.baselines import PlainLoop
from benchmarks.measure import Row, median_seconds
from clspool import kernels as k

STEPS = 1000


def repeated(step: k.Operator) -> k.Pipeline:
    @k.pipeline
    def chain(x: k.Symbol) -> k.Symbol:
        for _ in range(STEPS):
            x = step(x)
        return x

    return chain


def rows(device: clspool.Device) -> Iterator[Row]:
    job, loop = np.arange(1024, dtype=np.float32), PlainLoop(device, "x + 1")
    assert np.array_equal(loop(job, STEPS), job + STEPS)
    with clspool.open_blocking(device) as engine:
        for name, step in ("SimpleKernel", k.SimpleKernel("x + 1")), ("CustomKernel", loop.operator):
            run = functools.partial(engine.run, repeated(step), job)
            ours, theirs = median_seconds(run, 21), median_seconds(lambda: loop(job, STEPS), 21)
            assert np.array_equal(run(), job + STEPS)
            yield Row(f"A pipeline of {STEPS:,} steps, {name}", "a loop of its launches", ours, theirs)
