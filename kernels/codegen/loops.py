"""The axes that a kernel loops over, with neighbours merged wherever its indices allow."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from clspool.kernels.authoring.sizes import Size, SizeLike, is_same, substitute, terms_of, variable
from clspool.kernels.graph.nodes import Shape

# An axis that is known to be this short, such as a pixel's channels, is unrolled and never the one to vectorise.
SHORT = 4


class Axis(NamedTuple):
    """`name` is its coordinate's."""

    name: str
    size: SizeLike
    is_reduced: bool = False

    @property
    def is_short(self) -> bool:
        return type(self.size) is not Size and self.size <= SHORT


def loop_coordinates(shape: Shape) -> tuple[SizeLike, ...]:
    return tuple(0 if is_same(size, 1) else variable(_name(axis, shape)) for axis, size in enumerate(shape))


def merged_axes(shape: Shape, indices: Iterable[SizeLike], reduced: Collection[int] = ()) -> list[Axis]:
    """The loops over `shape`, outermost first. An axis joins the next if each index sees the two only as one offset.

    The coordinate of an axis that has gone is 0.
    """
    axes: list[Axis] = []
    indices = {each for each in indices if type(each) is Size}
    for number in reversed(range(len(shape))):
        axis = Axis(_name(number, shape), shape[number], number in reduced)
        if is_same(axis.size, 1):
            continue
        if axes and axes[0].is_reduced == axis.is_reduced and all(_sees_one(each, axis, axes[0]) for each in indices):
            axes[0] = axes[0]._replace(size=axis.size * axes[0].size)
            indices = {substitute(each, {axis.name: 0}) for each in indices}
        else:
            axes.insert(0, axis)
    return axes


def count_of(axes: Sequence[Axis]) -> SizeLike:
    return math.prod(axis.size for axis in axes)


def offset_along(axes: Sequence[Axis]) -> SizeLike:
    """The offset in a dense array with these axes."""
    return sum(variable(axis.name) * count_of(axes[number + 1 :]) for number, axis in enumerate(axes))


def step_along(index: SizeLike, axis: Axis) -> int | None:
    """By how much the index grows along the axis, if that is a plain integer."""
    terms = {atoms: factor for atoms, factor in terms_of(index).items() if any(axis.name in a.variables for a in atoms)}
    return sum(terms.values()) if set(terms) <= {(axis.name,)} else None


def _name(axis: int, shape: Shape) -> str:
    """Counted from the last axis, so that arrays of any rank share a program once their axes are merged."""
    return f"i{len(shape) - 1 - axis}"


def _sees_one(index: SizeLike, outer: Axis, inner: Axis) -> bool:
    offset = variable(outer.name) * inner.size + variable(inner.name)
    return is_same(index, substitute(index, {outer.name: 0, inner.name: offset}))
