import fcntl
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import clspool
from clspool import kernels as k
from clspool.workers.compiling import building
from clspool.workers.quirks import pocl_cache
from clspool.workers.quirks.drivers import Quirks

# The typedef needs a second build, of a kernel that describes it.
SOURCE = "typedef int whole; kernel void twice(global const whole *x, global whole *y) { y[0] = 2 * x[0]; }"

pytestmark = pytest.mark.usefixtures("pocl")


def twice(value):
    with clspool.open_blocking("cpu") as engine:
        return engine.run(k.CustomKernel(SOURCE, "twice", outputs=lambda x: x), np.int32([value])).item()


def kernels_built():
    return building.build(
        cl.Context([clspool.devices()[-1].opencl]), SOURCE, [], Quirks(races_in_build_cache=True)
    ).kernel_names


def test_builds_of_one_source_do_not_overlap(monkeypatch):
    build, busy, collisions = cl.Program.build, {}, []

    def build_slowly(program, options):
        lock = busy.setdefault(program._source, threading.Lock())
        collisions.append(lock.locked())
        with lock:
            time.sleep(0.1)
            return build(program, options)

    monkeypatch.setattr(cl.Program, "build", build_slowly)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(twice, range(3))) == [0, 2, 4]
    assert sum("twice" in source for source in busy) == 2
    assert not any(collisions)


def test_a_lock_that_is_never_released_only_delays_a_build(monkeypatch):
    monkeypatch.setattr(pocl_cache, "_BUILD_LOCK_SECONDS", 0.05)
    with pocl_cache._lock_path(SOURCE).open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert kernels_built() == "twice"


def test_a_lock_that_cannot_be_made_stops_no_build(monkeypatch, tmp_path):
    monkeypatch.setattr(pocl_cache, "_lock_path", lambda source: tmp_path / "gone" / "lock")
    assert kernels_built() == "twice"


def test_only_the_users_own_builds_warn_of_compiler_output():
    context, source = cl.Context([clspool.devices()[-1].opencl]), f'#warning "{time.time()}"\n{SOURCE}'
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        building.build(context, source, [], Quirks())
        assert not caught
        cl.Program(context, source + "\nvoid other() {}").build()
    assert [each.category for each in caught] == [cl.CompilerWarning]
