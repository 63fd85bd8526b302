import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl.invoker
import pytest
from numpy.testing import assert_array_equal

import clspool
from clspool import kernels as k
from tests.engine.helpers import DEVICE

# The typedef needs a describing kernel, and the plain number a converting one.
SOURCE = """
typedef float real;
kernel void scale(global const real *x, global real *y, real factor) { y[0] = x[0] * factor; }
"""


@pytest.mark.slow
def test_threads_take_turns_in_pyopencls_code_generator(monkeypatch):
    generate, busy, collisions = pyopencl.invoker.generate_enqueue_and_set_args, threading.Lock(), []

    def generate_slowly(*arguments, **options):
        collisions.append(busy.locked())
        with busy:
            time.sleep(0.1)
            return generate(*arguments, **options)

    def double(value):
        with clspool.open_blocking(DEVICE) as engine:
            return engine.run(k.CustomKernel(SOURCE, "scale", outputs=lambda x: x, scalars=[2]), np.float32([value]))

    double(0)  # the driver's cache now makes the threads' compiles short, and so simultaneous
    monkeypatch.setattr(pyopencl.invoker, "generate_enqueue_and_set_args", generate_slowly)
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(double, range(3))), [[0], [2], [4]])
    assert set(collisions) == {False}
