"""Binary dilation until nothing changes, which is done in one go by finding the mask's connected components."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import (
    Axes,
    Input,
    Integers,
    Output,
    binary_structure,
    checked_axes,
    expanded,
    expanded_origin,
    fixed,
    on_tape,
    real_input,
    result,
)
from clspool.kernels.operators.ndimage.components import Connectivity, Propagate, marked
from clspool.kernels.operators.ndimage.docstrings import documented
from clspool.kernels.operators.ndimage.neighbourhoods import Neighbourhood, box, reflected_origins
from clspool.kernels.operators.ndimage.selections import flat_extreme
from clspool.kernels.operators.numpy_functions.operands import as_node
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

_BOOL = np.dtype(bool)

_documented = functools.partial(
    documented,
    input="Its elements that are not zero are the foreground.",
    structure="Booleans that mark each element's neighbours, by default those that share a face with it. It must be "
    "symmetric about its origin, and either reach only one element along each axis or be a full box.",
    output="One of the pipeline's arrays to write the result to. As in SciPy, any dtype gives booleans.",
)


@on_tape
@_documented(
    mask="An array of the input's shape. Only the elements where it is not zero can change.",
    border_value="The value beyond the edge, 0 or 1.",
)
def binary_propagation(
    input: Input,
    structure: ArrayLike | None = None,
    mask: Input | None = None,
    output: Output = None,
    border_value: int = 0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The foreground, and all of the mask that is connected to it.

    Examples
    --------
    >>> grow = k.pipeline(lambda x: k.ndimage.binary_propagation(x > 1, mask=x > 0))
    >>> engine.run(grow, np.uint8([1, 1, 2, 0, 1, 1])).astype(int)
    array([1, 1, 1, 0, 0, 0])
    """
    x = nodes.cast(real_input(input), bool)
    allowed = None if mask is None else nodes.cast(real_input(mask, "mask"), bool)
    if allowed and allowed.shape != x.shape:
        raise InvalidJobError(f"mask has the shape {allowed.shape}; it must have the input's, {x.shape}")
    offsets = _dilation_offsets(structure, origin, axes, x.ndim)
    return _result(until_stable(x, offsets, allowed, bool(fixed("border_value", border_value))), output)


@on_tape
@_documented()
def binary_fill_holes(
    input: Input, structure: ArrayLike | None = None, output: Output = None, origin: Integers = 0, *, axes: Axes = None
) -> Symbol:
    """The foreground, and all of the background that is not connected to the array's edge.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.binary_fill_holes(x)), np.bool_([0, 1, 0, 0, 1, 0])).astype(int)
    array([0, 1, 1, 1, 1, 0])
    """
    x = nodes.cast(real_input(input), bool)
    # What grows from the edge alone never shrinks, so here the structure may lack its centre.
    neighbours = _neighbours(np.vstack([_dilation_offsets(structure, origin, axes, x.ndim), np.zeros(x.ndim, int)]))
    return _result(_reached(_not(x), _near_an_edge(x, neighbours), neighbours, is_inverted=True), output)


def until_stable(x: Node, offsets: Array, mask: Node | None, border_value: bool, *, is_erosion: bool = False) -> Node:
    """Dilates or erodes booleans within the `mask` until nothing changes. A step reads the elements at `offsets`."""
    if is_erosion:
        return _not(until_stable(_not(x), offsets, mask, not border_value))
    neighbours = _neighbours(offsets)
    if mask:  # foreground outside the mask is no member of a component, but seeds those beside it
        seeds = flat_extreme("maximum", x, neighbours, as_node(border_value))
        return _or(x, _reached(mask, seeds, neighbours))
    seeds = _or(x, _near_an_edge(x, neighbours)) if border_value else x
    return _reached(nodes.broadcast_to(as_node(True), x.shape), seeds, neighbours)


def _dilation_offsets(structure: ArrayLike | None, origin: Integers, axes: Axes, ndim: int) -> Array:
    chosen = checked_axes(axes, ndim)
    given = binary_structure(structure, len(chosen))
    whole = np.flip(expanded("structure", given, chosen, ndim))
    origins = expanded_origin(reflected_origins(origin, given.shape), chosen, ndim)
    offsets: Array = np.argwhere(whole) - np.array(box(whole.shape, origins, "constant", 0).before, int)
    return offsets


def _neighbours(offsets: Array) -> Neighbourhood:
    """The offsets in a box about the element, if repeating them comes to following connected components."""
    radii = np.abs(offsets).max(axis=0, initial=0)
    structure = np.zeros(2 * radii + 1, bool)
    for offset in offsets:
        structure[tuple(offset + radii)] = True
    if not structure[tuple(radii)]:
        raise _refusal("lacks the element at its origin, so the steps may never settle")
    if not np.array_equal(structure, np.flip(structure)):
        raise _refusal("is not symmetric about its origin")
    if radii.max(initial=0) > 1 and not structure.all():
        raise _refusal("reaches further than one element and is not a full box")
    return box(structure.shape, [0] * structure.ndim, "constant", 0).within(structure)


def _refusal(reason: str) -> InvalidJobError:
    return InvalidJobError(
        f"structure {reason}, which is not supported for repeating until nothing changes; use another, or "
        "binary_dilation or binary_erosion with a number of iterations"
    )


def _reached(mask: Node, seeds: Node, neighbours: Neighbourhood, *, is_inverted: bool = False) -> Node:
    """The components of the `mask` that have a seed."""
    radii, seeds = neighbours.before, _and(mask, seeds)
    if not any(radii) or not all(mask.shape):
        return _not(seeds) if is_inverted else seeds
    if max(radii) > 1:
        # Two elements are within r of each other just if boxes of r elements that start at them touch.
        sizes = tuple(max(radius, 1) for radius in radii)
        wide = flat_extreme("maximum", mask, box(sizes, [0] * mask.ndim, "constant", 0), as_node(False))
        touching = box([3 if radius else 1 for radius in radii], [0] * mask.ndim, "constant", 0)
        reached = _and(mask, _reached(wide, seeds, touching))
        return _not(reached) if is_inverted else reached
    cells = np.ones(neighbours.sizes, bool) if neighbours.footprint is None else neighbours.footprint
    connectivity = Connectivity.of(np.pad(cells, [(1 - radius,) * 2 for radius in radii]))
    operator = Propagate(connectivity, _BOOL, off=int(is_inverted), on=int(not is_inverted))
    return tracer().apply(operator, [marked(mask, seeds)])[0]


def _near_an_edge(x: Node, neighbours: Neighbourhood) -> Node:
    """The elements that have a neighbour outside the array."""
    near = nodes.broadcast_to(as_node(False), x.shape)
    for axis, (size, radius) in enumerate(zip(x.shape, neighbours.before, strict=True)):
        for distance in (nodes.position(axis), size - 1 - nodes.position(axis)) if radius else ():
            near = _or(near, nodes.formula("less", bool, nodes.index_value(distance, x.shape), as_node(radius, "i8")))
    return near


def _result(node: Node, output: Any) -> Symbol:
    return result(node, output if isinstance(output, Symbol | np.ndarray) else None)


_not = functools.partial(nodes.formula, "logical_not", bool)
_and = functools.partial(nodes.formula, "logical_and", bool)
_or = functools.partial(nodes.formula, "logical_or", bool)
