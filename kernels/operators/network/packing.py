"""Rearranges the right-hand side of a float32 product into the order in which its kernel reads it."""

from dataclasses import dataclass

import numpy as np

from clspool.kernels.authoring.operator import Configuration, Operator, Recorder
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div, round_up
from clspool.kernels.operators.network.product_variants import VARIANTS, square_local_size


@dataclass(frozen=True)
class Pack(Operator):
    """`b` of a `Product` as panels of columns, padded with zeros.

    `prepare` runs here, into scratch memory, so that only the panels of a constant stay on the device.
    """

    variant: str
    planes: int
    depth: int
    columns: int
    transposed: bool
    prepare: Operator | None

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        variant = VARIANTS[self.variant]
        panels, depth = ceil_div(self.columns, variant.panel), round_up(self.depth, variant.step)
        return (TensorInfo((self.planes, panels, depth, variant.panel * variant.parts), np.float32),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        variant = VARIANTS[self.variant]
        shape = (self.planes, round_up(self.depth, variant.step), round_up(self.columns, variant.panel))
        return Configuration(
            config_id=f"{self.label}/{self.variant}",
            window=Window.over(shape, (1, 1, variant.lanes)),
            program=variant.program(target),
            local_size=square_local_size(target),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        (b,) = queue.inputs
        if self.prepare:
            (b,) = queue.record(self.prepare, b, outputs=[queue.scratch(*self.prepare.validate(b.info))])
        strides = (1, self.depth) if self.transposed else (self.columns, 1)
        shape = np.array([self.depth, self.columns, *strides], np.int64)
        queue.launch("pack", window, reads=[b], writes=queue.outputs, scalars=[shape])
