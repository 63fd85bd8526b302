"""The least, the greatest or another rank of each neighbourhood, with SciPy's treatment of `cval` and `structure`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import converted, expanded, expanded_origin, fixed
from clspool.kernels.operators.ndimage.neighbourhoods import Neighbourhood, box, lines
from clspool.kernels.operators.numpy_functions.operands import as_node, weak_type


def extreme(
    name: str,
    node: Node,
    dtype: DType,
    axes: Sequence[int],
    size: Any,
    footprint: Any,
    structure: Any,
    mode: Any,
    cval: Any,
    origin: Any,
) -> Node:
    """The "minimum" or "maximum" for an output of `dtype`. The `structure` is added to the elements."""
    footprint, structure = window_arrays(size, footprint, structure)
    if footprint is None or (structure is None and footprint.all()):
        passes = lines(node.ndim, axes, size if footprint is None else footprint.shape, origin, mode, cval)
        for neighbourhood in passes:
            node = selected(name, node, neighbourhood, dtype)
        return nodes.cast(node, dtype)
    footprint = expanded("footprint" if structure is None else "structure", footprint, axes, node.ndim)
    neighbourhood = box(footprint.shape, expanded_origin(origin, axes, node.ndim), mode, cval).within(footprint)
    if structure is None or not structure.any():
        return converted(flat_extreme(name, node, neighbourhood, _wrapped_border(neighbourhood, node.dtype)), dtype)
    return _raised_extreme(name, node, neighbourhood, structure.reshape(footprint.shape), dtype)


def window_arrays(size: Any, footprint: Any, structure: Any) -> tuple[Array | None, Array | None]:
    """The footprint and the structure. There is a footprint unless the window is given by its size alone."""
    if size is None and footprint is None and structure is None:
        raise InvalidJobError("the window is missing; give size or footprint")
    if structure is not None:
        structure = np.asarray(fixed("structure", structure), np.float64)
    if footprint is None:
        return None if structure is None else np.ones(structure.shape, bool), structure
    footprint = np.asarray(fixed("footprint", footprint), bool)
    if not footprint.any():
        raise InvalidJobError("footprint has no true element; it needs at least one")
    if structure is not None and structure.shape != footprint.shape:
        raise InvalidJobError(f"structure has the shape {structure.shape}; it must have footprint's, {footprint.shape}")
    return footprint, structure


def selected(name: str, node: Node, neighbourhood: Neighbourhood, dtype: DType, rank: int = 0) -> Node:
    """One filter, in which `cval` takes its place in the order even if the input's dtype cannot hold it."""
    cval, working = neighbourhood.cval, node.dtype
    if isinstance(cval, float):
        cval = _simplest_cval(name, cval, node.dtype, dtype)
        wider = [
            each for each in (node.dtype, np.dtype(np.int32), np.dtype(np.float32)) if np.can_cast(node.dtype, each)
        ]
        working = next((each for each in wider if _holds(each, cval)), np.dtype(np.float64))
    elif weak_type(cval) is None:
        working = np.promote_types(node.dtype, as_node(cval).dtype)
    elif weak_type(cval) is float or node.dtype.kind != "f":
        working = np.promote_types(node.dtype, np.float32)
    border = neighbourhood._replace(cval=cval).border(working)
    return converted(neighbourhood.filtered(name, nodes.cast(node, working), border, rank=rank), dtype)


def ranked(node: Node, neighbourhood: Neighbourhood, dtype: DType, rank: int) -> Node:
    """SciPy has a filter of its own for a row, which does not convert `cval` to the input's dtype."""
    if node.ndim == 1:
        return selected("rank", node, neighbourhood, dtype, rank)
    return converted(neighbourhood.filtered("rank", node, _wrapped_border(neighbourhood, node.dtype), rank=rank), dtype)


def flat_extreme(name: str, node: Node, neighbourhood: Neighbourhood, border: Node) -> Node:
    """In the input's dtype. A whole box takes a pass for each axis."""
    if neighbourhood.footprint is not None:
        return neighbourhood.filtered(name, node, border)
    for axis in neighbourhood.long_axes:
        node = neighbourhood.along(axis).filtered(name, node, border)
    return node


def _raised_extreme(name: str, node: Node, neighbourhood: Neighbourhood, structure: Array, dtype: DType) -> Node:
    """SciPy adds the footprint's first height in float64, and all others in the input's dtype, where they wrap."""
    node = nodes.cast(node, np.uint8 if node.dtype.kind == "b" else node.dtype)
    border = _wrapped_border(neighbourhood, node.dtype)
    heights = as_node(_wrapped(structure, node.dtype))
    others = np.ones(structure.shape, bool) if neighbourhood.footprint is None else neighbourhood.footprint.copy()
    place = others.argmax()
    height = float(structure.flat[place])
    rounds_alike = node.dtype.kind == "f" and dtype == node.dtype and _holds(dtype, height)
    if not height or rounds_alike:
        return converted(neighbourhood.filtered(name, node, border, heights), dtype)

    others.flat[place] = False
    only_first = np.arange(others.size).reshape(others.shape) == place
    is_whole = node.dtype.kind != "f" and node.dtype.itemsize < 8 and height.is_integer() and abs(height) < 2**30
    wide = np.dtype(np.float64 if not is_whole else np.int32 if node.dtype.itemsize < 4 else np.int64)
    first = nodes.cast(neighbourhood.within(only_first).filtered(name, node, border), wide)
    found = nodes.formula("add", wide, first, as_node(height, wide))
    if others.any():
        rest = neighbourhood.within(others).filtered(name, node, border, heights)
        found = nodes.formula(name, wide, found, nodes.cast(rest, wide))
    return converted(found, dtype)


def _wrapped_border(neighbourhood: Neighbourhood, dtype: DType) -> Node:
    """With a footprint, SciPy converts `cval` to the input's dtype first."""
    if isinstance(neighbourhood.cval, float):
        return as_node(_wrapped(np.asarray(neighbourhood.cval), dtype))
    is_wide = weak_type(neighbourhood.cval) and dtype.kind != "f"
    return converted(neighbourhood.border(np.dtype(np.int64) if is_wide else dtype), dtype)


def _wrapped(values: Array, dtype: DType) -> Array:
    """As `converted`, on the host."""
    with np.errstate(all="ignore"):
        if dtype.kind == "f":
            return values.astype(dtype)
        whole = values.astype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
        return whole.astype(np.uint8 if dtype.kind == "b" else dtype).astype(dtype)


def _simplest_cval(name: str, cval: float, source: DType, output: DType) -> float:
    """A value that gives the same result, and is more likely to fit the input's dtype."""
    if source.kind in "iu" and source.itemsize < 8 and name != "rank":  # a line always has an element of the input
        cval = min(cval, np.iinfo(source).max) if name == "minimum" else max(cval, np.iinfo(source).min)
    if output.kind == "f":
        return float(_wrapped(np.asarray(cval), output))
    return float(math.trunc(cval)) if math.isfinite(cval) else cval


def _holds(dtype: DType, value: float) -> bool:
    return float(_wrapped(np.asarray(value), dtype)) == value or (dtype.kind == "f" and math.isnan(value))
