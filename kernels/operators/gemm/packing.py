"""Operands in the layouts that the product kernels read. pack.cl describes them."""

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

COLUMN_GROUP = 32  # packed columns, and every table with a cell for each, come in whole groups

_SOURCE = Path(__file__).with_name("pack.cl")


class Layout(NamedTuple):
    """How many cells of K share a word. With a `run`, B is in slabs for tensor cores, else in panels."""

    word_depth: int
    run: int | None = None

    def words(self, depth: int) -> int:
        """The words that hold `depth` cells: whole slabs, or whole turns of a loop, and never none."""
        return round_up(ceil_div(max(depth, 1), self.word_depth), 32 if self.run else 8)

    def program(self, target: Target) -> Program:
        defines = {"WORD_DEPTH": self.word_depth, "RUN": self.run, "SLICES": _slices(target)}
        return load_program(target, _SOURCE, name="pack", defines=defines)


@dataclass(frozen=True)
class PackColumns(Operator):
    """Maps B of (matrices, K, N) to its packed form and the sums of its columns, as if it were uint8."""

    layout: Layout

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        matrices, depth, columns = inputs[0].shape
        words, columns = self.layout.words(depth), round_up(columns, COLUMN_GROUP)
        blocks = (words // 32, columns * 32) if self.layout.run else (columns // 16, words * 16)
        return TensorInfo((matrices, *blocks), np.uint32), TensorInfo((matrices, 1, columns), np.uint32)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return Configuration(
            config_id=f"{self.label}/{size_class(inputs[0].size)}",
            window=Window.over(self.validate(*inputs)[1].shape, (1, 1, 8)),
            program=self.layout.program(target),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        (b,) = queue.inputs
        _, depth, columns = b.shape
        chunks = self.layout.words(depth) // 4
        queue.launch(
            "pack_columns",
            window,
            reads=[b],
            writes=queue.outputs,
            scalars=[np.int64(columns), np.int32(depth), np.int32(chunks), np.uint8(flip_of(b.dtype))],
            local_size=(min(8 if queue.target.is_cpu else 4, queue.target.max_local_size), _slices(queue.target)),
        )


@dataclass(frozen=True)
class PackRows(Operator):
    """Maps A of (matrices, M, K) to rows that hold their sum and then their words, as if it were uint8."""

    layout: Layout

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        matrices, rows, depth = inputs[0].shape
        return (TensorInfo((matrices, rows, 1 + self.layout.words(depth)), np.uint32),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        matrices, rows, _ = inputs[0].shape
        return Configuration(
            config_id=f"{self.label}/{size_class(inputs[0].size)}",
            window=Window.over((matrices * rows,)),
            program=self.layout.program(target),
            local_size=(min(8, target.max_local_size),),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        flip = np.uint8(flip_of(queue.inputs[0].dtype))
        queue.launch("pack_rows", window, reads=queue.inputs, writes=queue.outputs, scalars=[flip])


def flip_of(dtype: DType) -> int:
    """The bit to flip to make a cell uint8, which also is how much that adds to it."""
    return 0x80 if dtype.kind == "i" else 0


def _slices(target: Target) -> int:
    return 1 if target.is_cpu else min(64, max(target.max_local_size // 4, 1))
