"""The jobs of a stress run, each with its right result from NumPy."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from clspool import kernels as k
from clspool.engine.jobs import Input
from clspool.kernels.authoring.constant import Constant, constant
from clspool.kernels.authoring.dtypes import Array

_CASES_FOR_A_SIZE = 16


class Case(NamedTuple):
    inputs: tuple[Input | int, ...]
    expected: tuple[Array, ...]


Draw: TypeAlias = Callable[[random.Random], Case]


class Workload(NamedTuple):
    """`draw` gives a case of the operator. A `map` takes up to `longest_run` of them."""

    operator: k.Operator
    draw: Draw
    longest_run: int


@k.pipeline
def _edge_strength(image: k.Symbol) -> object:
    return k.MagnitudePhase(phase=None)(*k.Sobel3x3()(k.Gaussian3x3()(image)))


def _below_peak(image: Any, gain: Any) -> Any:
    """Runs as it is on NumPy's arrays too. All its arithmetic is exact."""
    scaled = image[::-1].astype(np.int32) * gain
    return scaled.max(axis=1, keepdims=True) - scaled + scaled.sum()


_REVERSE = k.CustomKernel(
    "kernel void reverse(global const int *x, global int *y) {"
    "    y[get_global_id(0)] = x[get_global_size(0) - 1 - get_global_id(0)];"
    "}",
    "reverse",
    outputs=lambda x: x,
)

# Unlike `_REVERSE`, it does not ask for the size of its grid, so jobs of any lengths share a launch.
_ADD_LENGTH = k.CustomKernel(
    "kernel void add_length(global const int *x, global int *y, int n) {"
    "    y[get_global_id(0)] = x[get_global_id(0)] + n;"
    "}",
    "add_length",
    outputs=lambda x: x,
    scalars=lambda x: (x.size,),
)
_AFFINE = k.SimpleKernel("3 * x - 7")
_PRODUCT = k.MatMulInteger(3, 128)


def workloads(rng: np.random.Generator) -> list[Workload]:
    return [*_fixed_shapes(rng), *_new_shapes(rng)]


def _fixed_shapes(rng: np.random.Generator) -> list[Workload]:
    """A few cases of each shape, each with data of its own, solved beforehand."""

    def integers(*shape: int, dtype: str = "uint8") -> Array:
        return rng.integers(0, 256, shape).astype(dtype)

    def cases(make: Callable[[], tuple[Input, ...]], solve: Callable[..., Array]) -> Draw:
        jobs = [make() for _ in range(_CASES_FOR_A_SIZE)]
        solved = [Case(job, (solve(*(getattr(value, "array", value) for value in job)),)) for job in jobs]
        return lambda chooser: chooser.choice(solved)

    def affine(size: int, longest_run: int) -> Workload:
        found = cases(lambda: (integers(size, dtype="int32"),), lambda x: 3 * x - 7)
        return Workload(_AFFINE, found, longest_run)

    def edges(height: int, width: int, longest_run: int) -> Workload:
        return Workload(_edge_strength, cases(lambda: (integers(height, width),), _solve_edges), longest_run)

    def product(rows: int, depth: int, columns: int, longest_run: int) -> Workload:
        b = constant(integers(depth, columns))
        found = cases(lambda: (integers(rows, depth), b), _solve_product)
        return Workload(_PRODUCT, found, longest_run)

    weights = constant(integers(8, 5, 3, 3, dtype="float32") / 256)
    joined = cases(lambda: tuple(integers(9, width) for width in (1, 16, 7, 30)), lambda *parts: np.hstack(parts))
    convolved = cases(lambda: (integers(1, 5, 13, 11, dtype="float32"), weights), _solve_convolution)
    return [
        affine(1024, 10_000),
        affine(37, 20_000),
        affine(300_001, 10),
        edges(33, 47, 500),
        edges(480, 641, 20),
        product(1, 64, 10, 5000),
        product(130, 257, 129, 30),
        Workload(k.Concatenate(), joined, 2000),
        Workload(k.Conv2d(), convolved, 100),
        Workload(_REVERSE, cases(lambda: (integers(250, dtype="int32"),), lambda x: x[::-1].copy()), 30),
    ]


def _new_shapes(rng: np.random.Generator) -> list[Workload]:
    """Each case is a random crop of one array, so its shape seldom recurs."""
    row, image = rng.integers(0, 256, 50_000, np.int32), rng.integers(0, 256, (150, 200), np.uint8)
    weights = constant(rng.integers(0, 256, (image.shape[1], 10), np.uint8))

    def crops(array: Array, axes: int, solve: Callable[..., Array], *others: Constant) -> Draw:
        def draw(chooser: random.Random) -> Case:
            crop = array[tuple(_random_slice(chooser, size) for size in array.shape[:axes])]
            return Case((crop, *others), (solve(crop, *(each.array for each in others)),))

        return draw

    def with_gain(chooser: random.Random) -> Case:
        inputs = image[tuple(_random_slice(chooser, size) for size in image.shape)], chooser.randint(-99, 99)
        return Case(inputs, (_below_peak(*inputs),))

    return [
        Workload(k.pipeline(_below_peak), with_gain, 100),
        Workload(_AFFINE, crops(row, 1, lambda x: 3 * x - 7), 300),
        Workload(_ADD_LENGTH, crops(row, 1, lambda x: x + x.size), 1000),
        Workload(_REVERSE, crops(row, 1, lambda x: x[::-1]), 100),
        Workload(_edge_strength, crops(image, 2, _solve_edges), 50),
        Workload(_PRODUCT, crops(image, 1, _solve_product, weights), 50),
    ]


def _random_slice(chooser: random.Random, size: int) -> slice:
    """Short ones are the most common, since small jobs of any sizes share a batch."""
    length = max(round(size * chooser.random() ** 3), 1)
    start = chooser.randint(0, size - length)
    return slice(start, start + length)


def is_right(outputs: tuple[Array, ...], case: Case) -> bool:
    return len(outputs) == len(case.expected) and all(map(_matches, outputs, case.expected))


def _matches(actual: Array, expected: Array) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind == "f":
        return bool(np.linalg.norm(actual - expected) <= 2e-5 * np.linalg.norm(expected))
    return actual.tobytes() == expected.tobytes()


def _correlate(image: Array, weights: Array) -> Array:
    cells = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    return np.asarray(np.einsum("yxij,ij->yx", cells, weights))


def _solve_edges(image: Array) -> Array:
    blurred = (_correlate(image, np.outer([1, 2, 1], [1, 2, 1])) + 8) >> 4
    across = np.outer([1, 2, 1], [-1, 0, 1])
    return np.asarray(np.rint(np.hypot(_correlate(blurred, across), _correlate(blurred, across.T))), np.int16)


def _solve_product(a: Array, b: Array) -> Array:
    return np.asarray((a - 3.0) @ (b - 128.0), np.int32)


def _solve_convolution(images: Array, weights: Array) -> Array:
    cells = np.lib.stride_tricks.sliding_window_view(images.astype(np.float64), (3, 3), (2, 3))
    return np.asarray(np.einsum("ncyxij,ocij->noyx", cells, weights), np.float32)
