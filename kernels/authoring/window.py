"""The part of an operator's work that one launch covers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple


def ceil_div(value: int, divisor: int) -> int:
    return (value + divisor - 1) // divisor


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class Dimension(NamedTuple):
    start: int
    end: int
    step: int = 1

    @property
    def steps(self) -> int:
        return (self.end - self.start) // self.step


@dataclass(frozen=True, slots=True, init=False)
class Window:
    """The part of an operator's work that a launch covers. A work-item covers one step of it.

    Parameters
    ----------
    *dimensions : (int, int, int)
        The start, end and step of each dimension, outermost first. Each must span a whole number of steps.

    Examples
    --------
    >>> window = k.Window.over((2, 10), steps=(1, 4))
    >>> window == k.Window((0, 2, 1), (0, 12, 4))
    True
    >>> window.global_size
    (2, 3)
    """

    dimensions: tuple[Dimension, ...]

    def __init__(self, *dimensions: tuple[int, int, int]) -> None:
        for start, end, step in dimensions:
            if step < 1 or not 0 <= start <= end or (end - start) % step:
                raise ValueError(f"Window: {start} to {end} is not a whole number of steps of {step}")
        object.__setattr__(self, "dimensions", tuple(Dimension(*each) for each in dimensions))

    @classmethod
    def over(cls, shape: Sequence[int], steps: Sequence[int] | None = None) -> Window:
        """The window that covers `shape` in `steps`, by default of 1. A last step may overhang, so check the bounds."""
        pairs = zip(shape, steps or [1] * len(shape), strict=True)
        return cls(*((0, round_up(size, step), step) for size, step in pairs))

    def __getitem__(self, axis: int) -> Dimension:
        return self.dimensions[axis]

    def __len__(self) -> int:
        return len(self.dimensions)

    @property
    def global_size(self) -> tuple[int, ...]:
        """Work-items in each dimension, outermost first."""
        return tuple(dimension.steps for dimension in self.dimensions)

    def contains(self, other: Window) -> bool:
        """Whether `other` is a sub-window: inside this one, with the same steps, and starting on one."""
        return len(self) == len(other) and all(
            outer.start <= inner.start
            and inner.end <= outer.end
            and inner.step == outer.step
            and (inner.start - outer.start) % outer.step == 0
            for outer, inner in zip(self.dimensions, other.dimensions, strict=True)
        )

    def split(self, axis: int, parts: int) -> tuple[Window, ...]:
        """Up to `parts` sub-windows of near equal size that together cover this one."""
        axis = range(len(self))[axis]
        whole = self[axis]
        edges = sorted({whole.start + whole.steps * part // parts * whole.step for part in range(parts + 1)})
        before, after = self.dimensions[:axis], self.dimensions[axis + 1 :]
        return tuple(Window(*before, (start, end, whole.step), *after) for start, end in pairwise(edges))
