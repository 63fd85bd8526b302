"""The geometry of cutting a job into smaller jobs of the same operator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from clspool.engine.jobs import Input
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Cut, Operator
from clspool.kernels.authoring.tensor import TensorInfo

# Stencils take a last axis of up to four elements for an image's channels, so no piece is made that narrow.
_NARROWEST_LAST_AXIS = 5


class PieceOutput(NamedTuple):
    """The elements of a piece's output from `origin` on belong in `destination`. The rest are halo."""

    destination: Array
    origin: tuple[int, ...]

    def fill(self, output: Array) -> None:
        kept = (slice(start, start + size) for start, size in zip(self.origin, self.destination.shape, strict=True))
        self.destination[...] = output[tuple(kept)]


class Piece(NamedTuple):
    inputs: Sequence[Input]
    outputs: Sequence[PieceOutput]

    @classmethod
    def whole(cls, inputs: Sequence[Input], outputs: Sequence[Array]) -> Piece:
        return cls(inputs, [PieceOutput(output, (0,) * output.ndim) for output in outputs])

    @property
    def nbytes(self) -> int:
        """Those that cross to the device and back."""
        arrays = [value for value in self.inputs if not isinstance(value, Constant)]
        return sum(array.nbytes for array in (*arrays, *(output.destination for output in self.outputs)))

    def fill(self, arrays: Sequence[Array]) -> None:
        for output, array in zip(self.outputs, arrays, strict=True):
            output.fill(array)

    def choose_cut(self, operator: Operator, count: int, capacity: int, *, thin: bool) -> tuple[Cut, int] | None:
        """The outermost cut that makes the pieces smaller and keeps their halos small, and how many it can give.

        Failing that, and if the pieces may be `thin`, the longest cut in two. `capacity` is the device's memory.
        """
        cuts = self._cuts(operator)
        for cut in sorted(cuts, key=lambda cut: self._leaves_too_much_whole(cut, capacity)):
            if (most := self._most_pieces(cut, 4 * (cut.before + cut.after))) > 1:
                return cut, min(most, count)
        possible = [cut for cut in cuts if thin and self._most_pieces(cut, 1) > 1]
        return (max(possible, key=self._length), 2) if possible else None

    def split(self, cut: Cut, count: int) -> Iterator[Piece]:
        lengths = [value.shape[axis] for value, axis in zip(self.inputs, cut.inputs, strict=True) if axis is not None]
        first, length = self.outputs[0].origin[cut.outputs[0]], self._length(cut)
        for start, stop in pairwise(length * index // count for index in range(count + 1)):
            low = max(first + start - cut.before, 0)
            # Inputs may differ in length, by what cropping stencils take from one of them. Each loses
            # the same number of elements at its end, which keeps those differences.
            lost = max(min(lengths) - (first + stop + cut.after), 0)
            inputs = [
                value if axis is None else _slice(_array(value), axis, low, value.shape[axis] - lost)
                for value, axis in zip(self.inputs, cut.inputs, strict=True)
            ]
            outputs = [
                PieceOutput(
                    _slice(destination, axis, start, stop), (*origin[:axis], first + start - low, *origin[axis + 1 :])
                )
                for (destination, origin), axis in zip(self.outputs, cut.outputs, strict=True)
            ]
            yield Piece(inputs, outputs)

    def without_large_constants(self, operator: Operator, capacity: int) -> Piece | None:
        """With plain arrays for the constants that a cut could shrink, if those take much of `capacity`."""
        cuts = self._cuts(operator)
        inputs = [
            _array(value) if any(cut.inputs[position] is not None for cut in cuts) else value
            for position, value in enumerate(self.inputs)
        ]
        piece = self._replace(inputs=inputs)
        return piece if piece.nbytes - self.nbytes > capacity // 4 else None

    def _cuts(self, operator: Operator) -> tuple[Cut, ...]:
        return operator.cuts(*(TensorInfo(value.shape, value.dtype) for value in self.inputs))

    def _leaves_too_much_whole(self, cut: Cut, capacity: int) -> bool:
        """As cutting a product by rows does, when it is `b` that is large."""
        whole = [value for value, axis in zip(self.inputs, cut.inputs, strict=True) if axis is None]
        constant_bytes = sum(value.array.nbytes for value in whole if isinstance(value, Constant))
        other_bytes = sum(value.nbytes for value in whole if not isinstance(value, Constant))
        return constant_bytes > capacity // 4 or other_bytes > self.nbytes // 2

    def _length(self, cut: Cut) -> int:
        return max(int(output.destination.shape[axis]) for output, axis in zip(self.outputs, cut.outputs, strict=True))

    def _most_pieces(self, cut: Cut, thinnest: int) -> int:
        pairs = [(value, axis) for value, axis in zip(self.inputs, cut.inputs, strict=True) if axis is not None]
        if any(axis == len(value.shape) - 1 >= 2 for value, axis in pairs):
            thinnest = max(thinnest, _NARROWEST_LAST_AXIS + cut.before + cut.after)
        return self._length(cut) // max(thinnest, 1) if pairs else 0


def _array(value: Input) -> Array:
    return value.array if isinstance(value, Constant) else value


def _slice(array: Array, axis: int, start: int, stop: int) -> Array:
    return array[(slice(None),) * axis + (slice(start, stop),)]
