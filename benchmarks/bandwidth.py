"""Memory-bound operators on a GPU, against a device-to-device copy that moves as many bytes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import clspool
from benchmarks.baselines import copy_seconds
from benchmarks.measure import Row, kernel_seconds
from clspool.kernels import Concatenate, MagnitudePhase, Operator, Sobel3x3, pipeline

Arrays = tuple[NDArray[Any], ...]

# Jobs are several times larger than a GPU's cache, but not so large that the engine cuts them up.
HEIGHT = 8192
CHECKED_ROWS = 64
ODD_WIDTHS = (("uint8", 1921), ("uint8", 4099), ("float32", 1921), ("float32", 4099))

rng = np.random.default_rng(0)


def rows(device: clspool.Device) -> Iterator[Row]:
    if device.kind == "cpu":
        return
    for dtype, width in (("uint8", 8192), ("float32", 4096), *ODD_WIDTHS):
        yield against_a_copy(device, Sobel3x3(), random_cells(1, width, dtype), check_sobel)
    for dtype, width in (("int16", 8192), ("float32", 4096)):
        yield against_a_copy(device, MagnitudePhase(), random_cells(2, width, dtype), check_polar)
    for dtype, width in (("uint8", 4096), ("float32", 1024), *ODD_WIDTHS[:3], ("float32", 1025)):
        yield against_a_copy(device, Concatenate(), random_cells(4, width, dtype), check_joined)
    for function in (sum_of_all, sum_of_each_row, sum_of_each_column, transpose):
        for dtype, width in (("uint8", 16384), ("float32", 8192), ("float32", 4099)):
            yield against_a_copy(
                device, pipeline(function), random_cells(1, width, dtype), partial(check_numpy, function)
            )


def sum_of_all(x: Any) -> Any:
    return x.sum()


def sum_of_each_row(x: Any) -> Any:
    return x.sum(axis=1)


def sum_of_each_column(x: Any) -> Any:
    return x.sum(axis=0)


def transpose(x: Any) -> Any:
    return x.T


def against_a_copy(
    device: clspool.Device, op: Operator, inputs: Arrays, check: Callable[[Arrays, Arrays], None]
) -> Row:
    with clspool.open_blocking(device) as engine:
        result = engine.run(op, *inputs)
    outputs = result if isinstance(result, tuple) else (result,)
    check(inputs, outputs)
    nbytes = sum(array.nbytes for array in (*inputs, *outputs))
    work = f"{op.label}, {inputs[0].dtype}, {inputs[0].shape[-1]} wide, {nbytes / 1e6:.0f} MB"
    return Row(work, "device copy", kernel_seconds(device, op, [inputs], 5), copy_seconds(device, nbytes))


def random_cells(count: int, width: int, dtype: str) -> Arrays:
    """Whole numbers that fill a byte, signed where the dtype is."""
    cells = rng.integers(-128, 128, (count, HEIGHT, width), np.int8)
    return tuple(cells.astype(dtype))


def last_rows(arrays: Arrays) -> Arrays:
    return tuple(array[-CHECKED_ROWS:] for array in arrays)


def check_numpy(function: Callable[..., Any], inputs: Arrays, outputs: Arrays) -> None:
    np.testing.assert_allclose(outputs[0], function(inputs[0].astype(np.int16)), rtol=1e-6)


def check_sobel(inputs: Arrays, outputs: Arrays) -> None:
    inputs, outputs = last_rows(inputs), last_rows(outputs)
    image = inputs[0].astype(np.float64)
    across, down = image[:, 2:] - image[:, :-2], image[2:] - image[:-2]
    np.testing.assert_array_equal(outputs[0][1:-1, 1:-1], across[:-2] + 2 * across[1:-1] + across[2:])
    np.testing.assert_array_equal(outputs[1][1:-1, 1:-1], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])


def check_polar(inputs: Arrays, outputs: Arrays) -> None:
    inputs, outputs = last_rows(inputs), last_rows(outputs)
    gx, gy = (array.astype(np.float64) for array in inputs)
    np.testing.assert_allclose(outputs[0], np.hypot(gx, gy), atol=0.5)
    steps = (outputs[1] - np.arctan2(gy, gx) * 128 / np.pi + 128) % 256 - 128
    np.testing.assert_array_less(abs(steps), 0.51)


def check_joined(inputs: Arrays, outputs: Arrays) -> None:
    np.testing.assert_array_equal(outputs[0], np.hstack(inputs))
