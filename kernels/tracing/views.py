"""How the arrays in a pipeline share memory, so that a write to one shows in the others as it does in NumPy."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from clspool.kernels.authoring.sizes import SizeLike, is_same, simplified, terms_of, text_of, variables_of
from clspool.kernels.codegen.statements import flat_offset
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, Origin, Shape, current_origin, index_at, position, positions


class Layout(enum.IntEnum):
    """What is known of the strides that NumPy would have. They decide whether `reshape` gives a view or a copy."""

    UNKNOWN = 0
    ORDERED = 1  # the axes are in C order, perhaps with gaps or reversed
    CONTIGUOUS = 2


@dataclass(eq=False, slots=True)
class Memory:
    """The present value of an array that owns its elements.

    Arrays that NumPy may or may not keep in one memory each have their own, and share the steps that are `writers`.
    """

    node: Node
    writers: list[Origin] = field(default_factory=list)
    writes_seen: int = 0

    @property
    def is_in_doubt(self) -> bool:
        return self.writes_seen < len(self.writers)

    def write(self, node: Node) -> None:
        self.node = node
        self.writers.append(current_origin.get())
        self.writes_seen += 1


class View(NamedTuple):
    """The array of `shape` that has a base's elements at `index`, or in C order if there is no index."""

    shape: Shape
    index: tuple[SizeLike, ...] | None = None  # type: ignore[assignment]

    @classmethod
    def of(cls, shape: Sequence[SizeLike], index: Sequence[SizeLike]) -> View:
        shape = tuple(map(simplified, shape))
        return cls(shape, index_at(index, positions(shape)))

    @property
    def start(self) -> tuple[SizeLike, ...]:
        """The index of its first element."""
        return index_at(self.index or (), [0] * len(self.shape))

    @property
    def text(self) -> str:
        """For comparisons that note no guard."""
        return str([sizes and [*map(text_of, sizes)] for sizes in self])

    def after(self, views: tuple[View, ...], whole: Shape) -> tuple[View, ...]:
        """The chain from a memory of the shape `whole` to this view. It is kept short, so that writes stay cheap."""
        if views and self.index is None and views[-1].index is None:
            return (*views[:-1], self)
        if views and self.index is not None and views[-1].index is not None:
            return (*views[:-1], View(self.shape, index_at(views[-1].index, self.index)))
        if self.index is None and len(views) > 3:  # only contiguous views are reshaped, so this is one run of elements
            pairs = zip(views, [whole, *(view.shape for view in views)], strict=False)
            start = sum(flat_offset(view.start, base) for view, base in pairs if view.index)
            return View((math.prod(whole),)), View.of([math.prod(self.shape)], [start + position(0)]), self
        return (*views, self)

    def layout(self, base: Shape) -> Layout:
        """Its layout if the base is contiguous."""
        if self.index is None:
            return Layout.CONTIGUOUS
        own = positions(self.shape)
        distance = flat_offset(self.index, tuple(map(simplified, base))) - flat_offset(own, self.shape)
        if not variables_of([distance]) & variables_of(own):
            return Layout.CONTIGUOUS
        followed = [[axis for axis, _ in steps] for steps in map(self._steps, self.index) if steps]
        is_ordered = followed == [[axis] for axis, size in enumerate(self.shape) if not is_same(size, 1)]
        return Layout.ORDERED if is_ordered else Layout.UNKNOWN

    def read(self, base: Node) -> Node:
        return nodes.reshape(base, self.shape) if self.index is None else nodes.index_map(base, self.shape, self.index)

    def write(self, base: Node, value: Node) -> Node:
        """The base with the view's elements replaced. Each of the base's axes must follow at most one of the view's."""
        if self.index is None:
            return nodes.reshape(value, base.shape)
        if not all(self.shape):
            return base
        starts = list(self.start)
        sizes: list[SizeLike] = [1] * base.ndim
        steps = [1] * base.ndim
        source: list[SizeLike] = [0] * value.ndim
        for axis, each in enumerate(self.index):
            for own, step in self._steps(each):
                sizes[axis], steps[axis], source[own] = self.shape[own], abs(step), position(axis)
                if step < 0:
                    starts[axis] += step * (sizes[axis] - 1)
                    source[own] = sizes[axis] - 1 - position(axis)
        return nodes.overlay(base, nodes.index_map(value, sizes, source), starts, steps)

    def _steps(self, index: SizeLike) -> list[tuple[int, int]]:
        """The view's axes along which an index moves, each with the step."""
        factors = {"*".join(atoms): factor for atoms, factor in terms_of(index).items()}
        return [(axis, step) for axis in range(len(self.shape)) if (step := factors.get(position(axis).text))]
