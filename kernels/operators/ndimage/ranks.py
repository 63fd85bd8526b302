"""SciPy's filters that select an element of each window: the least, the greatest, the median or any rank."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clspool.errors import InvalidJobError
from clspool.kernels.operators.ndimage.arguments import (
    Axes,
    Input,
    Integers,
    Modes,
    Output,
    as_integer,
    checked_axes,
    checked_axis,
    expanded,
    expanded_origin,
    fixed,
    on_tape,
    output_dtype,
    per_axis,
    real_input,
    result,
)
from clspool.kernels.operators.ndimage.docstrings import documented
from clspool.kernels.operators.ndimage.neighbourhoods import box, check_sizes, line
from clspool.kernels.operators.ndimage.selections import extreme, ranked, selected, window_arrays
from clspool.kernels.tracing.symbol import Symbol


@on_tape
@documented(size="The window's length.")
def minimum_filter1d(
    input: Input,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Symbol:
    """The least element of a window along one axis.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.minimum_filter1d(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([1, 1, 1, 7, 7], dtype=uint8)
    """
    return _line_extreme("minimum", input, size, axis, output, mode, cval, origin)


@on_tape
@documented(size="The window's length.")
def maximum_filter1d(
    input: Input,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Symbol:
    """The greatest element of a window along one axis.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.maximum_filter1d(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([5, 9, 9, 9, 8], dtype=uint8)
    """
    return _line_extreme("maximum", input, size, axis, output, mode, cval, origin)


@on_tape
@documented()
def minimum_filter(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The least element of a window around each one.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.minimum_filter(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([1, 1, 1, 7, 7], dtype=uint8)
    """
    return _extreme("minimum", input, size, footprint, output, mode, cval, origin, axes)


@on_tape
@documented()
def maximum_filter(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The greatest element of a window around each one.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.maximum_filter(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([5, 9, 9, 9, 8], dtype=uint8)
    """
    return _extreme("maximum", input, size, footprint, output, mode, cval, origin, axes)


@on_tape
@documented(rank="It counts from 0, or back from the greatest element if it is negative.")
def rank_filter(
    input: Input,
    rank: int,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The element at `rank` in each window's ascending order.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.rank_filter(x, 1, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([5, 5, 7, 8, 8], dtype=uint8)
    """
    return _by_rank(input, lambda count: as_integer("rank", rank), size, footprint, output, mode, cval, origin, axes)


@on_tape
@documented()
def median_filter(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The median of each window. Of an even number of elements, it is the higher of the middle two.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.median_filter(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([5, 5, 7, 8, 8], dtype=uint8)
    """
    return _by_rank(input, lambda count: count // 2, size, footprint, output, mode, cval, origin, axes)


@on_tape
@documented(percentile="From 0 to 100. A negative one counts back from 100.")
def percentile_filter(
    input: Input,
    percentile: float,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The element at a percentile of each window, with no interpolation.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.percentile_filter(x, 50, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([5, 5, 7, 8, 8], dtype=uint8)
    """
    if not -100 <= fixed("percentile", percentile) <= 100:
        raise InvalidJobError(f"percentile is {percentile}; it must be from -100 to 100")
    share = percentile + 100.0 if percentile < 0 else percentile
    return _by_rank(
        input,
        lambda count: min(int(float(count) * share / 100), count - 1),
        size,
        footprint,
        output,
        mode,
        cval,
        origin,
        axes,
    )


def _line_extreme(
    name: str, input: Input, size: int, axis: int, output: Output, mode: str, cval: float, origin: int
) -> Symbol:
    node = real_input(input)
    neighbourhood = line(node.ndim, checked_axis(axis, node.ndim), size, origin, mode, cval)
    return result(selected(name, node, neighbourhood, output_dtype(output, node.dtype)), output)


def _extreme(
    name: str,
    input: Input,
    size: Any,
    footprint: Any,
    output: Output,
    mode: Modes,
    cval: float,
    origin: Any,
    axes: Axes,
) -> Symbol:
    node = real_input(input)
    dtype, axes = output_dtype(output, node.dtype), checked_axes(axes, node.ndim)
    return result(extreme(name, node, dtype, axes, size, footprint, None, mode, cval, origin), output)


def _by_rank(
    input: Input,
    rank_among: Callable[[int], int],
    size: Any,
    footprint: Any,
    output: Output,
    mode: Modes,
    cval: float,
    origin: Any,
    axes: Axes,
) -> Symbol:
    node = real_input(input)
    axes, (footprint, _) = checked_axes(axes, node.ndim), window_arrays(size, footprint, None)
    if footprint is None:
        check_sizes(sizes := [as_integer("size", each) for each in per_axis("size", size, len(axes))])
        footprint = np.ones(sizes, bool)
    footprint, origins = expanded("footprint", footprint, axes, node.ndim), expanded_origin(origin, axes, node.ndim)
    count = int(footprint.sum())
    if not -count <= (rank := rank_among(count)) < count:
        raise InvalidJobError(
            f"rank is {rank} for a window of {count} elements; it must be from {-count} to {count - 1}"
        )
    rank %= count
    if rank in (0, count - 1):
        if not isinstance(mode, str):
            by_axis = dict(zip(axes, per_axis("mode", mode, len(axes)), strict=True))
            mode = [by_axis.get(axis, "constant") for axis in range(node.ndim)]
        return _extreme("maximum" if rank else "minimum", input, None, footprint, output, mode, cval, origins, None)
    neighbourhood = box(footprint.shape, origins, mode, cval).within(footprint)
    return result(ranked(node, neighbourhood, output_dtype(output, node.dtype), rank), output)
