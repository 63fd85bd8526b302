"""`ndimage.distance_transform_edt`, the exact Euclidean distance to the background."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import (
    Axes,
    Floats,
    Input,
    checked_axes,
    fixed,
    on_tape,
    per_axis,
    real_input,
    result,
)
from clspool.kernels.operators.ndimage.nearest_background import NearestBackground
from clspool.kernels.operators.numpy_functions.operands import as_node, as_target
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

_LEAST_SPACING, _MOST_SPACING = 1e-75, 1e75  # the kernels compare cubes of distances, which must stay normal numbers


@on_tape
def distance_transform_edt(
    input: Input,
    sampling: Floats | None = None,
    return_distances: bool = True,
    return_indices: bool = False,
    distances: Symbol | None = None,
    indices: Symbol | None = None,
    *,
    axes: Axes = None,
) -> Symbol | tuple[Symbol, ...] | None:
    """The Euclidean distance from each element to the nearest zero, as `scipy.ndimage.distance_transform_edt` gives it.

    An array without a zero is measured, as in SciPy, from just before its first element: the index (-1, 0, ...).
    The device must have float64.

    Parameters
    ----------
    input : array
        Its zeros are the background.
    sampling : float or sequence of float, optional
        The positive spacing of the elements: one value, or one for each of the `axes`.
    return_distances, return_indices : bool
        Which results to compute.
    distances, indices : array, optional
        The pipeline's arrays to write those to. They are then not returned.
    axes : int or sequence of int, optional
        The axes to measure along; all by default. Each index of the others is an image of its own. SciPy lacks this.

    Returns
    -------
    distances : array
        In float64, with the input's shape.
    indices : array
        In int32: the nearest zero's index along each of the `axes`, stacked along a new first axis.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.distance_transform_edt(x)), np.uint8([0, 1, 1, 1, 1, 0]))
    array([0., 1., 2., 2., 1., 0.])
    """
    wants_distances = _is_wanted("distances", return_distances, distances)
    wants_indices = _is_wanted("indices", return_indices, indices)
    if not (wants_distances or wants_indices):
        raise InvalidJobError("at least one of return_distances and return_indices must be True")
    x = real_input(input)
    x = x if x.ndim else nodes.reshape(x, [1])
    chosen = checked_axes(axes, x.ndim)
    spacings = dict(sorted(zip(chosen, _checked_spacings(sampling, len(chosen)), strict=True)))
    if not spacings:
        raise InvalidJobError("axes is empty; it must name at least one axis")

    operator = NearestBackground(tuple(spacings), tuple(spacings.values()), wants_indices)
    squares, *nearest = tracer().apply(operator, [x if x.dtype.itemsize == 1 else nodes.cast(x, bool)])
    has_no_zero = nodes.formula("equal", bool, squares, as_node(np.inf))
    outside = {axis: -1 if axis == min(chosen) else 0 for axis in spacings}
    results = []
    if wants_distances:
        terms = [_squared(nodes.position(axis) - outside[axis], each, x) for axis, each in spacings.items()]
        squares = nodes.formula("where", np.float64, has_no_zero, functools.reduce(_add, terms), squares)
        results.append(_delivered("distances", nodes.formula("sqrt", np.float64, squares), distances))
    if wants_indices:
        planes = [
            nodes.formula("where", np.int32, has_no_zero, as_node(outside[axis], np.int32), _index(nearest[0], axis))
            for axis in chosen
        ]
        results.append(_delivered("indices", as_node([Symbol(plane) for plane in planes]), indices))
    returned = tuple(each for each in results if each is not None)
    return returned if len(returned) == 2 else returned[0] if returned else None


def _is_wanted(name: str, flag: bool, target: Symbol | None) -> bool:
    is_wanted = bool(fixed(f"return_{name}", flag))
    if target is not None and not is_wanted:
        raise InvalidJobError(f"return_{name} must be True if {name} is given")
    return is_wanted


def _checked_spacings(sampling: Floats | None, count: int) -> Sequence[float]:
    spacings = [float(each) for each in per_axis("sampling", 1 if sampling is None else sampling, count)]
    if not all(_LEAST_SPACING <= each <= _MOST_SPACING for each in spacings):
        raise InvalidJobError(f"sampling is {sampling!r}; it must be from {_LEAST_SPACING} to {_MOST_SPACING}")
    return spacings


def _squared(steps: SizeLike, spacing: float, like: Node) -> Node:
    count = nodes.cast(nodes.cast(nodes.index_value(steps, like.shape), np.int32), np.float64)
    distance = nodes.formula("multiply", np.float64, count, as_node(spacing))
    return nodes.formula("multiply", np.float64, distance, distance)


def _index(flat: Node, axis: int) -> Node:
    """The index along `axis` of each element that `flat` has the place of."""
    stride, size = (as_node(each, np.int32) for each in (math.prod(flat.shape[axis + 1 :]), flat.shape[axis]))
    index = nodes.formula("floor_divide", np.int32, flat, stride) if axis < flat.ndim - 1 else flat
    return nodes.formula("remainder", np.int32, index, size) if axis else index


def _delivered(name: str, node: Node, target: Symbol | None) -> Symbol | None:
    """The result, unless it goes to a `target`."""
    if target is None:
        return result(node, None)
    if as_target(target).dtype != node.dtype or target.node.shape != node.shape:
        raise InvalidJobError(f"{name} is {target.node.info}; it must be {node.info}")
    result(node, target)
    return None


_add = functools.partial(nodes.formula, "add", np.float64)
