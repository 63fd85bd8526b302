"""SciPy's filters that take derivatives: edges, Laplacians and the gradient's magnitude."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import (
    Axes,
    Floats,
    Input,
    Modes,
    Output,
    checked_axes,
    checked_axis,
    on_tape,
    output_dtype,
    per_axis,
    real_input,
    result,
)
from clspool.kernels.operators.ndimage.docstrings import documented
from clspool.kernels.operators.ndimage.filters import correlate1d, gaussian_filter, line_pass
from clspool.kernels.operators.ndimage.sums import added, summed
from clspool.kernels.operators.numpy_functions.operands import as_node
from clspool.kernels.tracing.symbol import Symbol

_AXIS = "The axis to take the difference along. It counts among all of the input's, and must be one of `axes`."
_AXES = "The axes to filter along; all by default. SciPy lacks this argument."
_CALL = "It is called as `function(input, axis, output, mode, cval)`, and treats `output` as these filters do."


@on_tape
@documented(axis=_AXIS, axes=_AXES)
def sobel(
    input: Input,
    axis: int = -1,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The difference of the two neighbours along `axis`, smoothed by 1, 2, 1 along each other axis.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.sobel(x)), np.float32([1, 2, 4, 8]))
    array([1., 3., 6., 4.], dtype=float32)
    """
    return _edges(as_node(input), [1, 2, 1], axis, output, mode, cval, axes)


@on_tape
@documented(axis=_AXIS, axes=_AXES)
def prewitt(
    input: Input,
    axis: int = -1,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The difference of the two neighbours along `axis`, smoothed by 1, 1, 1 along each other axis.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.prewitt(x)), np.float32([1, 2, 4, 8]))
    array([1., 3., 6., 4.], dtype=float32)
    """
    return _edges(as_node(input), [1, 1, 1], axis, output, mode, cval, axes)


@on_tape
@documented(derivative2=f"Gives the second derivative along an axis. {_CALL}")
def generic_laplace(
    input: Input,
    derivative2: Callable[..., Any],
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    extra_arguments: Sequence[Any] = (),
    extra_keywords: Mapping[str, Any] | None = None,
    *,
    axes: Axes = None,
) -> Symbol:
    """The sum of a second derivative along each axis.

    Examples
    --------
    >>> second = lambda x, *others: k.ndimage.correlate1d(x, [1, -2, 1], *others)
    >>> engine.run(k.pipeline(lambda x: k.ndimage.generic_laplace(x, second)), np.float32([1, 2, 4, 8]))
    array([ 1.,  1.,  2., -4.], dtype=float32)
    """
    node = as_node(input)
    terms = _along_each_axis(node, derivative2, output, mode, cval, extra_arguments, extra_keywords, axes)
    return result(functools.reduce(added, terms), output) if terms else summed(node, [], output)


@on_tape
@documented()
def laplace(
    input: Input,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The sum of the second differences along each axis.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.laplace(x)), np.float32([1, 2, 4, 8]))
    array([ 1.,  1.,  2., -4.], dtype=float32)
    """
    return generic_laplace(input, lambda x, *others: correlate1d(x, [1, -2, 1], *others), output, mode, cval, axes=axes)


@on_tape
@documented()
def gaussian_laplace(
    input: Input,
    sigma: Floats,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Axes = None,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> Symbol:
    """The Laplacian by the second derivatives of a Gaussian. It is most negative on bright blobs of about that size.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.gaussian_laplace(x, 1, radius=1)), np.float32([0, 9, 0])).round(1)
    array([ 0. , -4.1,  0. ], dtype=float32)
    """
    ndim = as_node(input).ndim
    axes = checked_axes(axes, ndim)
    by_axis = dict(zip(axes, per_axis("sigma", sigma, len(axes)), strict=True))
    sigmas = sigma if len(axes) == ndim else [by_axis.get(axis, 0) for axis in range(ndim)]
    return generic_laplace(input, _gaussian_derivative, output, mode, cval, (2, sigmas, truncate, radius), axes=axes)


@on_tape
@documented(derivative=f"Gives the derivative along an axis, as `sobel` does. {_CALL}")
def generic_gradient_magnitude(
    input: Input,
    derivative: Callable[..., Any],
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    extra_arguments: Sequence[Any] = (),
    extra_keywords: Mapping[str, Any] | None = None,
    *,
    axes: Axes = None,
) -> Symbol:
    """The root of the sum of the squares of a derivative along each axis, all in the output's dtype.

    Examples
    --------
    >>> edges = k.pipeline(lambda x: k.ndimage.generic_gradient_magnitude(x, k.ndimage.sobel))
    >>> engine.run(edges, np.float32([1, 2, 4, 8]))
    array([1., 3., 6., 4.], dtype=float32)
    """
    node = real_input(input)
    terms = _along_each_axis(node, derivative, output, mode, cval, extra_arguments, extra_keywords, axes)
    if not terms:
        return summed(node, [], output)
    squares = [nodes.formula("multiply", term.dtype, term, term) for term in terms]
    total: Any = Symbol(functools.reduce(added, squares))
    return result(as_node(np.sqrt(total), total.dtype), output)


@on_tape
@documented(axes="The axes to take derivatives along; all by default. As in SciPy, the others are smoothed too.")
def gaussian_gradient_magnitude(
    input: Input,
    sigma: Floats,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    *,
    axes: Axes = None,
    truncate: float = 4.0,
    radius: int | Sequence[int | None] | None = None,
) -> Symbol:
    """The gradient's magnitude by the derivatives of a Gaussian. Give integers a float `output`, or the squares wrap.

    Examples
    --------
    >>> slope = k.pipeline(lambda x: k.ndimage.gaussian_gradient_magnitude(x, 1, radius=1))
    >>> engine.run(slope, np.float32([0, 9, 0])).round(1)
    array([2.5, 0. , 2.5], dtype=float32)
    """
    settings = 1, sigma, truncate, radius
    return generic_gradient_magnitude(input, _gaussian_derivative, output, mode, cval, settings, axes=axes)


def _edges(
    node: Node, smoothing: Sequence[int], axis: int, output: Output, mode: Modes, cval: float, axes: Axes
) -> Symbol:
    axis, axes = checked_axis(axis, node.ndim), checked_axes(axes, node.ndim)
    if axis not in axes:
        raise InvalidJobError(f"axis is {axis}; it must be one of the filtered axes, {axes}")
    modes = dict(zip(axes, per_axis("mode", mode, len(axes)), strict=True))
    weights = {axis: [-1, 0, 1]} | {other: smoothing for other in axes if other != axis}
    passes = [line_pass(node, np.array(each, float), axis, modes[axis], cval) for axis, each in weights.items()]
    return summed(node, passes, output)


def _along_each_axis(
    node: Node,
    derivative: Callable[..., Any],
    output: Output,
    mode: Modes,
    cval: float,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None,
    axes: Axes,
) -> list[Node]:
    """As in SciPy, the first call gets an array to write to, and the others its dtype."""
    axes, dtype = checked_axes(axes, node.ndim), output_dtype(output, node.dtype)
    terms: list[Node] = []
    for axis, own_mode in zip(axes, per_axis("mode", mode, len(axes)), strict=True):
        target = dtype if terms else Symbol(nodes.zeros(node.shape, dtype))
        returned = derivative(Symbol(node), axis, target, own_mode, cval, *arguments, **(keywords or {}))
        terms.append(as_node(returned if terms else target))
    return terms


def _gaussian_derivative(
    x: Symbol, axis: int, output: Output, mode: str, cval: float, order: int, sigma: Any, truncate: float, radius: Any
) -> Symbol:
    orders = [order * (each == axis) for each in range(x.ndim)]
    return gaussian_filter(x, sigma, orders, output, mode, cval, truncate, radius=radius)
