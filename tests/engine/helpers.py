"""Operators and probes that many engine tests use."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import trio

from clspool import kernels as k

DEVICE = os.environ.get("CLSPOOL_TEST_DEVICE", "auto")

INCREMENT = k.SimpleKernel("x + 1")
NEGATE = k.SimpleKernel("-x")


@k.pipeline
def edges(image):
    return k.MagnitudePhase()(*k.Sobel3x3()(k.Gaussian3x3()(image)))


_SPIN = """
kernel void spin(global const int *x, global int *y) {
    uint state = x[0];
    for (int i = 0; i < x[0]; i++)
        for (int j = 0; j < 1000; j++) state = (state ^ state >> 7) * 1664525u + 1013904223u;
    y[0] = x[0];
    y[1] = state;
}
"""
# Takes about 2 µs on a CPU for each unit of its input's first element.
SPIN = k.CustomKernel(_SPIN, "spin", outputs=lambda x: k.TensorInfo(2, "int32"), global_size=(1,))

_TREACHEROUS = """
kernel void treacherous(global const int *x, global int *y) {
    const int i = get_global_id(0);
    volatile global int *out = y;
    if (x[i] == -1) out[1L << 44] = 1;
    while (x[i] == -2) out[i] = 0;
    y[i] = x[i] + 1;
}
"""
# Adds one, but crashes on -1 and never ends on -2. For isolated CPU workers only.
TREACHEROUS = k.CustomKernel(_TREACHEROUS, "treacherous", outputs=lambda x: x)
CRASH, HANG = np.int32([-1]), np.int32([-2])


def spin_for(seconds):
    """An input for SPIN. The time is rough, so tests rely only on order."""
    return np.int32([seconds * 500_000])


async def collect(engine, op, items, **options):
    async with engine.map(op, items, **options) as results:
        return [result async for result in results]


async def until(condition, seconds=30):
    with trio.fail_after(seconds):
        while not condition():
            await trio.sleep(0.01)


async def settled(read):
    """The value of `read()` once it has stopped changing."""
    value = object()
    while value != (value := read()):
        await trio.sleep(0.3)
    return value


@contextlib.asynccontextmanager
async def heartbeat():
    """Gives a list of the CPU seconds that the trio thread, and the seconds that the clock, spent between beats."""
    gaps = []

    async def beat():
        while True:
            cpu, wall = time.thread_time(), time.monotonic()
            await trio.sleep(0.01)
            gaps.append((time.thread_time() - cpu, time.monotonic() - wall))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(beat)
        await trio.lowlevel.checkpoint()
        yield gaps
        await trio.sleep(0.02)
        nursery.cancel_scope.cancel()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def resources():
    """Resident bytes, threads and file descriptors of this process."""
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    return np.array([resident, *(len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd"))])


def start_script(folder, source, **environment):
    """Run `source` as a script, with no `__main__` guard, after the usual imports."""
    header = "import os, sys, trio, numpy as np, clspool\nfrom tests.engine.helpers import *\n"
    script = Path(folder, f"script_{time.monotonic_ns()}.py")
    script.write_text(header + textwrap.dedent(source))
    path = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    variables = {key: value for key, value in {**os.environ, "PYTHONPATH": path, **environment}.items() if value}
    return subprocess.Popen(
        [sys.executable, "-u", script], env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def output_of(process):
    stdout, stderr = process.communicate(timeout=100)
    assert process.returncode == 0, stderr
    return stdout.strip()
