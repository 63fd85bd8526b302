"""SciPy's correlations, convolutions and smoothing filters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import hermite_e

from clspool.errors import InvalidJobError
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import (
    Axes,
    Floats,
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
    per_axis,
)
from clspool.kernels.operators.ndimage.docstrings import documented
from clspool.kernels.operators.ndimage.neighbourhoods import box, check_sizes, line, lines, reflected_origins
from clspool.kernels.operators.ndimage.sums import Pass, conjugate, summed
from clspool.kernels.operators.numpy_functions.operands import as_node, is_traced
from clspool.kernels.tracing.symbol import Symbol

_LEAST_SIGMA = 1e-15  # SciPy leaves an axis alone up to here


@on_tape
@documented()
def correlate1d(
    input: Input,
    weights: Input,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Symbol:
    """Weighted sums along one axis. Complex weights are conjugated.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.correlate1d(x, [1, 0, -1])), np.float32([1, 2, 4, 8]))
    array([-1., -3., -6., -4.], dtype=float32)
    """
    node = as_node(input)
    return summed(node, [line_pass(node, conjugate(_as_weights(weights)), axis, mode, cval, origin)], output)


@on_tape
@documented()
def convolve1d(
    input: Input,
    weights: Input,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Symbol:
    """Weighted sums along one axis, with the weights reversed.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.convolve1d(x, [1, 0, -1])), np.float32([1, 2, 4, 8]))
    array([1., 3., 6., 4.], dtype=float32)
    """
    node, factors = as_node(input), _as_weights(weights)
    (origin,) = reflected_origins(origin, [factors.size])
    return summed(node, [line_pass(node, np.flip(factors), axis, mode, cval, origin)], output)


@on_tape
@documented()
def correlate(
    input: Input,
    weights: Input,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """Weighted sums of each element's neighbours. Complex weights are conjugated.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.correlate(x, [1, 2, 3])), np.float32([0, 1, 0, 0]))
    array([3., 2., 1., 0.], dtype=float32)
    """
    node = as_node(input)
    factors, origins = _expanded(node, conjugate(_as_weights(weights)), origin, axes)
    return summed(node, [_box_pass(factors, origins, mode, cval)], output)


@on_tape
@documented()
def convolve(
    input: Input,
    weights: Input,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """Weighted sums of each element's neighbours, with the weights reversed.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.convolve(x, [1, 2, 3])), np.float32([0, 1, 0, 0]))
    array([1., 2., 3., 0.], dtype=float32)
    """
    node = as_node(input)
    factors, origins = _expanded(node, _as_weights(weights), origin, axes)
    return summed(node, [_box_pass(np.flip(factors), reflected_origins(origins, factors.shape), mode, cval)], output)


@on_tape
@documented(sigma="The Gaussian's standard deviation in elements.")
def gaussian_filter1d(
    input: Input,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Symbol:
    """Smooth along one axis with a Gaussian, or with one of its derivatives.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.gaussian_filter1d(x, 1, radius=1)), np.float32([0, 9, 0])).round(1)
    array([2.5, 4.1, 2.5], dtype=float32)
    """
    node = as_node(input)
    return summed(node, [line_pass(node, _gaussian(sigma, order, truncate, radius), axis, mode, cval)], output)


@on_tape
@documented()
def gaussian_filter(
    input: Input,
    sigma: Floats,
    order: Integers = 0,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: Axes = None,
) -> Symbol:
    """Smooth with a Gaussian, or with its derivatives. An axis whose `sigma` is 0 is left alone.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.gaussian_filter(x, 1, radius=1)), np.float32([0, 9, 0])).round(1)
    array([2.5, 4.1, 2.5], dtype=float32)
    """
    node = as_node(input)
    axes = checked_axes(axes, node.ndim)
    given = {"sigma": sigma, "order": order, "radius": radius, "mode": mode}
    columns = [per_axis(name, value, len(axes)) for name, value in given.items()]
    passes = [
        line_pass(node, _gaussian(sigma, order, truncate, radius), axis, mode, cval)
        for axis, sigma, order, radius, mode in zip(axes, *columns, strict=True)
        if not sigma <= _LEAST_SIGMA
    ]
    return summed(node, passes, output)


@on_tape
@documented(size="The window's length.")
def uniform_filter1d(
    input: Input,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Symbol:
    """The mean of a window along one axis.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.uniform_filter1d(x, 3)), np.float32([0, 9, 0, 0])).round(1)
    array([3., 3., 3., 0.], dtype=float32)
    """
    node = as_node(input)
    return summed(node, [Pass(line(node.ndim, checked_axis(axis, node.ndim), size, origin, mode, cval))], output)


@on_tape
@documented()
def uniform_filter(
    input: Input,
    size: Integers = 3,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The mean of a box around each element.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.uniform_filter(x, 3)), np.float32([0, 9, 0, 0])).round(1)
    array([3., 3., 3., 0.], dtype=float32)
    """
    node = as_node(input)
    neighbourhoods = lines(node.ndim, checked_axes(axes, node.ndim), size, origin, mode, cval)
    return summed(node, [Pass(each) for each in neighbourhoods], output)


def line_pass(node: Node, weights: Any, axis: Any, mode: Any, cval: Any, origin: Any = 0) -> Pass:
    if weights.ndim != 1 or not weights.size:
        raise InvalidJobError(f"weights has the shape {weights.shape}; it must be one row of at least one element")
    neighbourhood = line(node.ndim, checked_axis(axis, node.ndim), weights.size, origin, mode, cval)
    return Pass(neighbourhood, weights.reshape(neighbourhood.sizes))


def _box_pass(weights: Any, origins: Sequence[int], mode: Any, cval: Any) -> Pass:
    neighbourhood = box([int(size) for size in weights.shape], origins, mode, cval)
    if not isinstance(weights, Symbol):  # SciPy skips weights that are all but zero, so a NaN under one does not spread
        neighbourhood = neighbourhood.within(np.asarray(np.abs(weights) > np.finfo(np.float64).eps))
    return Pass(neighbourhood, weights)


def _expanded(node: Node, weights: Any, origin: Integers, axes: Axes) -> tuple[Any, list[int]]:
    axes = checked_axes(axes, node.ndim)
    return expanded("weights", weights, axes, node.ndim), expanded_origin(origin, axes, node.ndim)


def _as_weights(weights: Any) -> Any:
    """An array in double precision, or a `Symbol`. Kernels are made for a window's sizes, so this fixes them."""
    if is_traced(weights):
        node = as_node(weights)
        return Symbol(nodes.reshape(node, [int(size) for size in node.shape]))
    return np.asarray(weights, np.complex128 if np.iscomplexobj(weights) else np.float64)


def _gaussian(sigma: Any, order: Any, truncate: Any, radius: Any) -> Any:
    """The weights to correlate with."""
    sigma, order = float(fixed("sigma", sigma)), as_integer("order", order)
    if not 0 < sigma < math.inf:
        raise InvalidJobError(f"sigma is {sigma}; it must be positive and finite")
    radius = int(fixed("truncate", truncate) * sigma + 0.5) if radius is None else as_integer("radius", radius)
    if order < 0 or radius < 0:
        raise InvalidJobError(f"order is {order} and radius {radius}; neither may be negative")
    check_sizes([2 * radius + 1])
    deviations = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * deviations**2)
    # The nth derivative of a Gaussian is itself times the nth Hermite polynomial, with a sign that reversing cancels.
    return bell / bell.sum() * hermite_e.hermeval(deviations, [0] * order + [1]) / sigma**order
