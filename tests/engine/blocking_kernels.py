"""The few kernels that the tests of the blocking and Dask fronts share."""

import numpy as np

from clspool import kernels as k

SOURCE = """
kernel void scale(global const int *x, global int *out, int factor) {
    out[get_global_id(0)] = factor * x[get_global_id(0)];
}

kernel void add(global const int *x, global const int *y, global int *out, int count) {
    out[get_global_id(0)] = x[get_global_id(0)] + y[get_global_id(0) % count];
}

kernel void spin(global const int *rounds, global int *out) {
    volatile uint state = 1;
    for (int i = 0; i < rounds[0]; i++)
        for (int j = 0; j < 100000; j++) state = state * 3 + 1;
    out[0] = rounds[0];
}

kernel void poke(global const int *x, global int *out) {
    out[(long)(x[0] < 0) << 44] = x[0];
}
"""


def scale(factor):
    return k.CustomKernel(SOURCE, "scale", outputs=lambda x: x, scalars=[factor], batched=True)


# The second input is the same for every job.
add = k.CustomKernel(SOURCE, "add", outputs=lambda x, y: x, scalars=lambda x, y: [y.size], batched=True, shared=[1])
# A round takes about 0.2 ms.
spin = k.CustomKernel(SOURCE, "spin", outputs=lambda rounds: rounds)
# Crashes the driver's process on a negative number.
poke = k.CustomKernel(SOURCE, "poke", outputs=lambda x: x)


class Drain:
    """Like the reader of a queue, which would wait for ever if it were asked again after its end."""

    def __init__(self, items):
        self._items = [None, *reversed(items)]

    def __iter__(self):
        return self

    def __next__(self):
        if (item := self._items.pop()) is None:
            raise StopIteration
        return item


def ints(*values):
    return np.array(values, np.int32)
