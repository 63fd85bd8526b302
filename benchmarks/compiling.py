"""How long the jobs of a warm operator are held up while another operator compiles."""

import time
import uuid
from collections.abc import Iterator

import numpy as np
import trio

import clspool
from benchmarks.measure import Row
from benchmarks.small_jobs import AFFINE
from clspool import kernels as k


def cold_kernel(factors: np.ndarray) -> k.CustomKernel:
    """It is slow to compile, and its random name keeps it out of every cache."""
    name = f"cold_{uuid.uuid4().hex}"
    statements = "".join(f"v = sin(v) * {factor}f + cos(v);" for factor in factors)
    source = f"""
    kernel void {name}(global const float *x, global float *y) {{
        float v = x[get_global_id(0)];
        {statements}
        y[get_global_id(0)] = v;
    }}"""
    return k.CustomKernel(source, name, outputs=lambda x: x)


def rows(device: clspool.Device) -> Iterator[Row]:
    yield Row("The slowest warm job while another operator compiles", "the compile", *trio.run(_measure, device))


async def _measure(device: clspool.Device) -> tuple[float, float]:
    # These counts take PoCL and NVIDIA's compiler a second or two. Small factors keep rounding errors from growing.
    factors = np.linspace(0.1, 0.3, 80 if device.kind == "cpu" else 12)
    job = expected = np.linspace(0, 1, 1024, dtype=np.float32)
    for factor in factors:
        expected = np.sin(expected) * factor + np.cos(expected)
    cold_seconds: list[float] = []
    slowest = 0.0

    async def run_cold() -> None:
        start = time.perf_counter()
        output = await engine.run(cold_kernel(factors), job)
        cold_seconds.append(time.perf_counter() - start)
        assert np.allclose(output, expected, rtol=1e-4)

    async with clspool.open_engine(device) as engine, trio.open_nursery() as nursery:
        for _ in range(10):
            await engine.run(AFFINE, job)
        nursery.start_soon(run_cold)
        while not cold_seconds:
            # A job is timed from when it is due, so that a stall of the event loop between two jobs counts too.
            due = trio.current_time() + 0.001
            await trio.sleep_until(due)
            output = await engine.run(AFFINE, job)
            slowest = max(slowest, trio.current_time() - due)
            assert np.array_equal(output, 2 * job + 1)
    return slowest, cold_seconds[0]
