"""The kernels of styles.cl as operators, each with jobs of a given size and its result in NumPy."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from clspool import kernels as k

SOURCE = Path(__file__).with_suffix(".cl")
LEVELS = np.dtype([("gain", "f4"), ("offset", "f4"), ("low", "f4"), ("high", "f4"), ("count", "i4")])
GROUP = 64


class Style(NamedTuple):
    """`job` makes inputs from a random generator and the bytes of an array. `tolerance` is absolute."""

    operator: k.CustomKernel
    job: Callable[[np.random.Generator, int], tuple[Any, ...]]
    reference: Callable[..., np.ndarray]
    tolerance: float = 0


def _floats(random: np.random.Generator, *shape: int) -> np.ndarray:
    return random.random(shape, np.float32)


def _sides(pixels: int) -> tuple[int, int]:
    height = 1 << (math.isqrt(pixels).bit_length() - 1)
    return height, pixels // height


def _groups(x: k.TensorInfo) -> int:
    return min(max(x.size // (64 * GROUP), 1), 1024)


def _diffused(now: np.ndarray, rate: float) -> np.ndarray:
    result = now.copy()
    result[1:-1, 1:-1] += rate * ndimage.laplace(now)[1:-1, 1:-1]
    return result


def _group_sums(values: np.ndarray) -> np.ndarray:
    groups = _groups(k.TensorInfo(values.shape, values.dtype))
    return np.bincount(np.arange(values.size) // GROUP % groups, values, groups).astype(np.int32)


def saxpy(a: object) -> k.CustomKernel:
    return k.CustomKernel(SOURCE, "saxpy", arguments={"x": k.In(), "y": k.InOut(), "a": a, "n": lambda x, *_: x.size})


STYLES = {
    "BLAS": Style(
        saxpy(k.In()),
        lambda random, nbytes: (_floats(random, nbytes // 4), _floats(random, nbytes // 4), random.random()),
        lambda x, y, a: y + np.float32(a) * x,
        1e-6,
    ),
    "a stencil": Style(
        k.CustomKernel(
            SOURCE,
            "diffuse",
            arguments={
                "now": k.In(),
                "rate": k.In(),
                "next": k.Out(lambda now, rate: now),
                "height": lambda now, rate: now.shape[0],
                "width": lambda now, rate: now.shape[1],
            },
            global_size=lambda now, rate: now.shape[::-1],
        ),
        lambda random, nbytes: (_floats(random, *_sides(nbytes // 4)), random.random() / 4),
        _diffused,
        1e-6,
    ),
    "a reduction": Style(
        k.CustomKernel(
            SOURCE,
            "group_sums",
            arguments={
                "values": k.In(),
                "count": lambda x: x.size,
                "partial": k.LocalMemory(4 * GROUP),
                "sums": k.Out(lambda x: k.TensorInfo(_groups(x), "int32")),
            },
            global_size=lambda x: _groups(x) * GROUP,
            local_size=GROUP,
        ),
        lambda random, nbytes: (random.integers(-999, 999, nbytes // 4, np.int32),),
        _group_sums,
    ),
    "an image filter": Style(
        k.CustomKernel(
            SOURCE,
            "blur",
            arguments={"source": k.In(), "target": k.Out(lambda x: x), "sampler": k.Sampler()},
            global_size=lambda x: x.shape[1::-1],
        ),
        lambda random, nbytes: (random.integers(0, 256, (*_sides(nbytes // 4), 4), np.uint8),),
        lambda x: np.rint(ndimage.uniform_filter(x.astype(np.float32), (3, 3, 1), mode="nearest")).astype(np.uint8),
        1,
    ),
    "a histogram": Style(
        k.CustomKernel(
            SOURCE,
            "histogram",
            arguments={"pixels": k.In(), "count": lambda x: x.size, "counts": k.Out(k.TensorInfo(256, "uint32"))},
            global_size=lambda x: _groups(x) * GROUP,
            local_size=GROUP,
        ),
        lambda random, nbytes: (random.integers(0, 256, nbytes, np.uint8),),
        lambda x: np.bincount(x, minlength=256).astype(np.uint32),
    ),
    "a struct": Style(
        k.CustomKernel(
            SOURCE,
            "adjust",
            arguments={"pixels": k.InOut(), "levels": lambda x: np.array((2, -0.5, 0, 1, x.size), LEVELS)},
        ),
        lambda random, nbytes: (_floats(random, nbytes // 4),),
        lambda x: np.clip(2 * x - 0.5, 0, 1),
        1e-6,
    ),
}
