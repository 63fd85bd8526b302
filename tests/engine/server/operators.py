"""What the tests' servers serve. `clspool serve` loads it too."""

import time

import numpy as np

from clspool import kernels as k
from tests.engine.blocking_kernels import poke, spin

increment = k.SimpleKernel("x + 1")


@k.pipeline
def scaled(image, gain=2, offset=0):
    return {"image": image * gain + offset, "total": image.sum()}


@k.pipeline
def table(x):
    return x[:, None] * x


@k.pipeline
def broken(x):
    raise KeyError("no such lens")


@k.pipeline
def slow_to_trace(x):
    time.sleep(0.5)
    return x + 1


@k.pipeline
def new_kernel_for_each_length(x):
    for _ in range(len(x)):
        x = np.maximum(x * x, 1)
    return x


ALL = {
    each: globals()[each]
    for each in ("increment", "scaled", "table", "broken", "slow_to_trace", "new_kernel_for_each_length")
} | {"spin": spin, "poke": poke}
