"""Reads past the end of its input, for Oclgrind to catch."""

import numpy as np

from clspool import kernels as k
from tests.kernels.harness import run

SOURCE = "kernel void stray(global const int *x, global int *y) { y[get_global_id(0)] = x[get_global_id(0) + 1]; }"

if __name__ == "__main__":
    run(k.CustomKernel(SOURCE, "stray", outputs=lambda x: x), np.zeros(5, np.int32))
