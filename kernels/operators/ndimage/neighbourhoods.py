"""The elements that a filter reads around each one, from SciPy's `size`, `footprint`, `origin`, `mode` and `cval`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Filter, Node
from clspool.kernels.operators.ndimage.arguments import as_integer, filter_mode, per_axis
from clspool.kernels.operators.numpy_functions.operands import as_node, is_traced

_MOST_ELEMENTS = 2**24  # far beyond any use, and what keeps a mistyped size from taking the host's memory


class Neighbourhood(NamedTuple):
    """A box of `sizes` that starts `before` each element. A `footprint` has at least one false element.

    `cval` is a float, a complex or a per-job number. It is zero unless the mode is "constant".
    """

    sizes: tuple[int, ...]
    before: tuple[int, ...]
    mode: str
    cval: Any
    footprint: Array | None = None

    def within(self, footprint: Array) -> Neighbourhood:
        return self._replace(footprint=None if footprint.all() else footprint)

    def along(self, axis: int) -> Neighbourhood:
        """The box's line through the element."""
        sizes = tuple(size if each == axis else 1 for each, size in enumerate(self.sizes))
        before = tuple(count if each == axis else 0 for each, count in enumerate(self.before))
        return Neighbourhood(sizes, before, self.mode, self.cval)

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if size > 1]

    def border(self, dtype: DType) -> Node:
        if np.iscomplexobj(self.cval):
            raise InvalidJobError("cval is complex; it must be real, as the input is")
        return as_node(self.cval, dtype)

    def filtered(self, name: str, node: Node, border: Node, weights: Node | None = None, rank: int = 0) -> Node:
        """The `Filter` of this name, in the dtype of `border`."""
        if not self.long_axes:
            node = nodes.cast(node, border.dtype)
            combination = "add" if name in ("minimum", "maximum") else "multiply"
            return nodes.formula(combination, node.dtype, node, weights) if weights else node
        footprint = None if self.footprint is None else self.footprint.tobytes()
        detail = Filter(name, self.sizes, self.before, (self.mode,) * node.ndim, footprint, rank)
        return nodes.filtered(node, detail, border.dtype, border, weights)


def box(sizes: Sequence[int], origins: Sequence[int], mode: Any, cval: Any) -> Neighbourhood:
    """With a size and an origin for each of the input's axes."""
    check_sizes(sizes)
    for size, origin in zip(sizes, origins, strict=True):
        if not 0 <= size // 2 + origin < size:
            limits = f"from {-(size // 2)} to {(size - 1) // 2}"
            raise InvalidJobError(f"origin is {origin} for a window of {size}; it must be {limits}")
    before = tuple(size // 2 + origin for size, origin in zip(sizes, origins, strict=True))
    mode = filter_mode(mode)
    return Neighbourhood(tuple(sizes), before, mode, _checked_cval(cval) if mode == "constant" else 0.0)


def line(ndim: int, axis: int, size: Any, origin: Any, mode: Any, cval: Any) -> Neighbourhood:
    sizes, origins = [1] * ndim, [0] * ndim
    sizes[axis], origins[axis] = as_integer("size", size), as_integer("origin", origin)
    return box(sizes, origins, mode, cval)


def lines(ndim: int, axes: Sequence[int], size: Any, origin: Any, mode: Any, cval: Any) -> list[Neighbourhood]:
    """The passes of a separable filter, in the order of `axes`. As in SciPy, a size of 1 or less takes none."""
    given = [per_axis(name, value, len(axes)) for name, value in (("size", size), ("origin", origin), ("mode", mode))]
    return [
        line(ndim, axis, int(size), origin, mode, cval)
        for axis, size, origin, mode in zip(axes, *given, strict=True)
        if size > 1
    ]


def reflected_origins(origin: Any, sizes: Sequence[Any]) -> list[int]:
    """The origins at which a reversed window lies over the mirror images of its elements."""
    origins = [as_integer("origin", each) for each in per_axis("origin", origin, len(sizes))]
    return [-each - (int(size) % 2 == 0) for each, size in zip(origins, sizes, strict=True)]


def check_sizes(sizes: Sequence[int]) -> None:
    if min(sizes, default=1) < 1 or math.prod(sizes) > _MOST_ELEMENTS:
        raise InvalidJobError(f"the window's size is {tuple(sizes)}; it must have from 1 to {_MOST_ELEMENTS} elements")


def _checked_cval(cval: Any) -> Any:
    is_per_job = is_traced(cval)
    if np.ndim(cval) or not (is_per_job or np.asarray(cval).dtype.kind in "biufc"):
        raise InvalidJobError(f"cval is {cval!r}; it must be one number")
    return cval if is_per_job else complex(cval) if np.iscomplexobj(cval) else float(cval)
