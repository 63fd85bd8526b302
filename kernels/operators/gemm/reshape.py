"""`Interleave4x4` and `Transpose1xW`: the operand layouts of Arm Compute Library's matrix products."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from clspool.kernels.authoring.checks import check_dtype, check_inputs, elementwise_cuts, size_class
from clspool.kernels.authoring.dtypes import REAL_DTYPES, Array, bits_type
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")


class _Strips(Operator):
    """Divides matrices into strips of a few lines, which are rows or columns, and interleaves each strip's lines."""

    _OF_ROWS: ClassVar[bool]

    @abstractmethod
    def _lanes(self, matrix: TensorInfo) -> int: ...

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "matrix")
        (matrix,) = inputs
        check_dtype(self, "matrix", matrix.dtype, REAL_DTYPES)
        if matrix.ndim < 2:
            raise self.refusal(f"matrix has shape {matrix.shape}; it must be (..., rows, columns)")
        lines, depth = self._lines_and_depth(matrix)
        lanes = self._lanes(matrix)
        return (TensorInfo((*matrix.shape[:-2], ceil_div(lines, lanes), lanes * depth), matrix.dtype),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return self._configure(target, inputs[0], restore=False)

    def run(self, window: Window, queue: Recorder) -> None:
        self._launch(window, queue, queue.inputs[0].info)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return elementwise_cuts(inputs[0].ndim - 2, 1, 1)

    def _lines_and_depth(self, matrix: TensorInfo) -> tuple[int, int]:
        rows, columns = matrix.shape[-2:]
        return (rows, columns) if self._OF_ROWS else (columns, rows)

    def _configure(self, target: Target, matrix: TensorInfo, *, restore: bool) -> Configuration:
        lines, depth = self._lines_and_depth(matrix)
        lanes = self._lanes(matrix)
        strips = ceil_div(lines, lanes)
        defines: Defines = {
            "T": bits_type(matrix.dtype),
            "LANES": lanes,
            "STRIPS_OF_ROWS": self._OF_ROWS,
            "RESTORE": restore,
        }
        plane = (strips, depth) if self._OF_ROWS else (depth, strips)
        return Configuration(
            config_id=f"{self.label}{'/restore' * restore}/{matrix.dtype}/{size_class(matrix.size)}",
            window=Window.over((math.prod(matrix.shape[:-2]), *plane)),
            program=load_program(target, _SOURCE, name=self.label, defines=defines),
            trial=self._trial(TensorInfo((21, 19), matrix.dtype), restore=restore),
        )

    def _trial(self, matrix: TensorInfo, *, restore: bool) -> Trial:
        reshape = Interleave4x4() if self._OF_ROWS else Transpose1xW()
        if restore:
            return Trial(Restore(reshape, matrix), reshape.validate(matrix), Restore._reference)
        return Trial(reshape, (matrix,), _Strips._reference)

    def _reference(self, matrix: Array) -> Array:
        lines, lanes = matrix if self._OF_ROWS else matrix.T, self._lanes(TensorInfo(matrix.shape, matrix.dtype))
        strips = np.pad(lines, [(0, -len(lines) % lanes), (0, 0)]).reshape(-1, lanes, lines.shape[1])
        return strips.swapaxes(1, 2).reshape(len(strips), -1)

    def _launch(self, window: Window, queue: Recorder, matrix: TensorInfo) -> None:
        queue.launch(
            "reshape",
            window,
            reads=[_as_matrices(queue.inputs[0])],
            writes=[_as_matrices(queue.outputs[0])],
            scalars=[np.int64(size) for size in self._lines_and_depth(matrix)],
        )


@dataclass(frozen=True)
class Interleave4x4(_Strips):
    """Interleave each four rows of a matrix: the layout of `a` for `GemmLowp` with `reshaped`.

    Takes `a` of shape (..., M, K) and gives (..., ⌈M/4⌉, 4K), where `out[i // 4, 4k + i % 4] = a[i, k]`. Missing rows
    are zeros.

    Examples
    --------
    >>> engine.run(k.Interleave4x4(), np.uint8([[1, 2], [3, 4], [5, 6]]))
    array([[1, 3, 5, 0, 2, 4, 6, 0]], dtype=uint8)
    """

    _OF_ROWS = True

    def _lanes(self, matrix: TensorInfo) -> int:
        return 4


@dataclass(frozen=True)
class Transpose1xW(_Strips):
    """Transpose a matrix in blocks of 16 bytes: the layout of `b` for `GemmLowp` with `reshaped`.

    Takes `b` of shape (..., K, N) and gives (..., ⌈N/W⌉, WK), where W elements make 16 bytes and
    `out[j // W, Wk + j % W] = b[k, j]`. Missing columns are zeros.

    Examples
    --------
    >>> engine.run(k.Transpose1xW(), np.ones((3, 20), np.uint8)).shape
    (2, 48)
    """

    _OF_ROWS = False

    def _lanes(self, matrix: TensorInfo) -> int:
        return 16 // matrix.dtype.itemsize


@dataclass(frozen=True)
class Restore(Operator):
    """Gives back the `matrix` that `reshape` was applied to."""

    reshape: _Strips
    matrix: TensorInfo

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return (self.matrix,)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return self.reshape._configure(target, self.matrix, restore=True)

    def run(self, window: Window, queue: Recorder) -> None:
        self.reshape._launch(window, queue, self.matrix)

    def _reference(self, strips: Array) -> Array:
        count, depth = self.reshape._lines_and_depth(self.matrix)
        lines = strips.reshape(len(strips), depth, -1).swapaxes(1, 2).reshape(-1, depth)[:count]
        return lines if self.reshape._OF_ROWS else lines.T


def _as_matrices(tensor: Tensor) -> Tensor:
    """`tensor` with exactly one leading axis."""
    return tensor.reshape(math.prod(tensor.shape[:-2]), *tensor.shape[-2:])
