"""A reduction in parts: what a piece computes of it on the device, and how the host combines those results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.graph import boxes, nodes
from clspool.kernels.graph.boxes import Box
from clspool.kernels.graph.nodes import Kind, Node

_EXTREMES = {"argmin": "minimum", "argmax": "maximum"}


def summed_call(reduction: Node) -> Node | None:
    """The call, if this adds up the rows of an operator that `gives_partial_sums` of its inputs' elements."""
    rows = reduction.operands[0]
    if rows.kind is Kind.FORMULA and rows.detail == "cast":
        rows = rows.operands[0]
    if reduction.detail != ("add", (0,)) or rows.kind is not Kind.RESULT:
        return None
    (call,) = rows.operands
    return call if getattr(call.detail[0], "gives_partial_sums", False) else None


def elements_of(reduction: Node) -> tuple[Node, ...]:
    """The nodes, all of one shape, of which any box gives a partial result."""
    return (summed_call(reduction) or reduction).operands


def partials_of(reduction: Node, elements: Sequence[Node]) -> list[Node]:
    """What `Total.add` takes, from a box of the elements."""
    name, axes = reduction.detail
    if call := summed_call(reduction):
        operator = call.detail[0]
        (rows,) = nodes.call(operator, elements, operator.validate(*(each.info for each in elements)))
        elements = [nodes.cast(rows, reduction.dtype)]
    return [nodes.reduce(each, elements[0], axes) for each in (name, _EXTREMES.get(name)) if each]


class Total:
    """Takes partial results in any order. Floats are combined in double precision, and their sums are compensated."""

    def __init__(self, reduction: Node) -> None:
        self._node = reduction
        self._name, self._axes = reduction.detail
        self._is_of_a_call = summed_call(reduction) is not None
        dtype = reduction.operands[0].dtype
        self._values = np.zeros(reduction.shape, np.promote_types(dtype, "f8") if dtype.kind in "fc" else dtype)
        # For a sum, its rounding error. For "argmin" and "argmax", the place of the best value.
        self._extras = np.zeros(reduction.shape, np.int64 if self._name in _EXTREMES else self._values.dtype)
        self._is_begun = np.zeros(reduction.shape, bool)

    def add(self, box: Box, partials: Sequence[Array]) -> None:
        """`box` is the one of the elements that they come from."""
        kept: Any = [slice(None) if axis in self._axes else each for axis, each in enumerate(boxes.slices_of(box))]
        kept = (...,) if self._is_of_a_call else (*kept, ...)
        values, extras, is_begun = self._values[kept], self._extras[kept], self._is_begun[kept]
        new = partials[-1].astype(values.dtype)
        with np.errstate(all="ignore"):
            if self._name in _EXTREMES:
                places = self._in_the_whole(partials[0], box)
                wins = ~is_begun | self._wins(new, values, places < extras)
                values[wins], extras[wins] = new[wins], places[wins]
            else:
                combined = getattr(np, self._name)(values, new)
                if self._name == "add" and values.dtype.kind in "fc":
                    added = combined - values
                    extras += (values - (combined - added)) + (new - added)
                values[...] = np.where(is_begun, combined, new)
        is_begun[...] = True

    def result(self) -> Array:
        if self._name in _EXTREMES:
            return self._extras
        with np.errstate(all="ignore"):
            has_error = np.isfinite(self._extras) & (self._extras != 0)
            return np.where(has_error, self._values + self._extras, self._values).astype(self._node.dtype)

    def _in_the_whole(self, places: Array, box: Box) -> Array:
        """From places among the box's reduced elements, those among all of them."""
        moved, stride = np.zeros_like(places), 1
        for axis in reversed(self._axes):
            places, coordinates = np.divmod(places, len(box[axis]))
            moved += (coordinates + box[axis].start) * stride
            stride *= self._node.operands[0].shape[axis]
        return moved

    def _wins(self, new: Array, old: Array, is_earlier: Array) -> Array:
        """As in NumPy, NaN beats every number, and of equals the first wins."""
        is_nan, was_nan = np.isnan(new), np.isnan(old)
        is_better = (new > old if self._name == "argmax" else new < old) | (is_nan & ~was_nan)
        wins: Array = is_better | (is_earlier & ((new == old) | (is_nan & was_nan)))
        return wins
