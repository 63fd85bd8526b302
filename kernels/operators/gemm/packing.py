"""Rearranges an integer product's operands into the order in which its kernel reads them. pack.cl has the layouts."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.checks import size_class
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Operator, Recorder
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div, round_up

COLUMN_GROUP = 32  # packed matrices and tables of columns are padded to a multiple of this many columns

_SOURCE = Path(__file__).with_name("pack.cl")


class Packing(NamedTuple):
    """A packed layout. `word_depth` neighbours along K share a 32-bit word.

    B is stored in panels of 16 columns. For tensor cores it is stored in slabs, which are 128 deep along K, and `run`
    is the number of neighbouring columns whose results a work-item holds.
    """

    word_depth: int
    run: int | None = None

    def words(self, depth: int) -> int:
        """The words for `depth` elements: at least one, and rounded up to what a step of the kernel's loop reads."""
        return round_up(ceil_div(max(depth, 1), self.word_depth), 32 if self.run else 8)

    def program(self, target: Target) -> Program:
        defines = {"WORD_DEPTH": self.word_depth, "RUN": self.run, "SLICES": _slices(target)}
        return load_program(target, _SOURCE, name="pack", defines=defines)


@dataclass(frozen=True)
class PackColumns(Operator):
    """Maps B of (matrices, K, N) to its packed form and the sums of its columns, as if it were uint8."""

    packing: Packing

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        matrices, depth, columns = inputs[0].shape
        words, columns = self.packing.words(depth), round_up(columns, COLUMN_GROUP)
        blocks = (words // 32, columns * 32) if self.packing.run else (columns // 16, words * 16)
        return TensorInfo((matrices, *blocks), np.uint32), TensorInfo((matrices, 1, columns), np.uint32)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return Configuration(
            config_id=f"{self.label}/{size_class(inputs[0].size)}",
            window=Window.over(self.validate(*inputs)[1].shape, (1, 1, 8)),
            program=self.packing.program(target),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        (b,) = queue.inputs
        _, depth, columns = b.shape
        chunks = self.packing.words(depth) // 4
        queue.launch(
            "pack_columns",
            window,
            reads=[b],
            writes=queue.outputs,
            scalars=[np.int64(columns), np.int32(depth), np.int32(chunks), np.uint8(sign_bit(b.dtype))],
            local_size=(min(8 if queue.target.is_cpu else 4, queue.target.max_local_size), _slices(queue.target)),
        )


@dataclass(frozen=True)
class PackRows(Operator):
    """Maps A of (matrices, M, K) to rows that hold their sum and then their words, as if it were uint8."""

    packing: Packing

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        matrices, rows, depth = inputs[0].shape
        return (TensorInfo((matrices, rows, 1 + self.packing.words(depth)), np.uint32),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        matrices, rows, _ = inputs[0].shape
        return Configuration(
            config_id=f"{self.label}/{size_class(inputs[0].size)}",
            window=Window.over((matrices * rows,)),
            program=self.packing.program(target),
            local_size=(min(8, target.max_local_size),),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        flip = np.uint8(sign_bit(queue.inputs[0].dtype))
        queue.launch("pack_rows", window, reads=queue.inputs, writes=queue.outputs, scalars=[flip])


def sign_bit(dtype: DType) -> int:
    """0x80 for int8 and 0 for uint8. Flipping that bit turns an element into a uint8 that is so much higher."""
    return 0x80 if dtype.kind == "i" else 0


def _slices(target: Target) -> int:
    """How many work-items share the depth of a column while it is packed."""
    return 1 if target.is_cpu else min(64, max(target.max_local_size // 4, 1))
