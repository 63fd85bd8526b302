"""Matrix products in float32."""

import math
from dataclasses import dataclass

from clspool.kernels.model.checks import check_dtype, check_inputs
from clspool.kernels.model.operator import Configuration, Cut, Operator
from clspool.kernels.model.recorder import Recorder
from clspool.kernels.model.target import Target
from clspool.kernels.model.tensor import TensorInfo
from clspool.kernels.model.window import Window
from clspool.kernels.network.arguments import check_bias, check_flag
from clspool.kernels.network.product import LARGEST_DEPTH, matrix_product


@dataclass(frozen=True, kw_only=True)
class MatMul(Operator):
    """`a @ b + bias` in float32: `a` is (..., M, K), `b` (K, N) or (..., K, N), and `bias` (N,) or absent."""

    relu: bool = False

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_flag(self, "relu", self.relu)
        check_inputs(self, inputs, "a", "b", "bias", optional=1)
        a, b, *bias = inputs
        for name, info, axes in (("a", a, "(..., M, K)"), ("b", b, "(K, N) or (..., K, N)")):
            check_dtype(self, name, info.dtype, ["float32"])
            if info.ndim < 2:
                raise self.refusal(f"{name} has shape {info.shape}; it must be {axes}")
        shapes = f"a is {a.shape} and b is {b.shape}"
        if a.shape[-1] != b.shape[-2]:
            raise self.refusal(f"{shapes}; a's columns must equal b's rows")
        if b.ndim > 2 and a.shape[:-2] != b.shape[:-2]:
            raise self.refusal(f"{shapes}; b must be one matrix, or have the same leading axes as a")
        if max(b.shape[-2:]) > LARGEST_DEPTH:
            raise self.refusal(f"{shapes}; K and N must be at most {LARGEST_DEPTH}")
        check_bias(self, bias, b.shape[-1], "column of b")
        return (TensorInfo((*a.shape[:-1], b.shape[-1]), a.dtype),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        """The window is over the rows that share one `b`, or else over the matrices."""
        a, b = inputs[:2]
        parts = math.prod(a.shape[:-1] if b.ndim == 2 else a.shape[:-2])
        return Configuration(config_id=self.label, window=Window.over((parts,)))

    def run(self, window: Window, queue: Recorder) -> None:
        a, b, *bias = queue.inputs
        parts, (start, end, _) = queue.configuration.window[0].end, window[0]
        depth, columns = b.shape[-2:]
        if b.info.ndim == 2:
            planes, rows = 1, end - start
        else:
            planes, rows = end - start, a.shape[-2]
            b = b.reshape(parts, -1).rows(start, end)
        a, out = (tensor.reshape(parts, -1).rows(start, end) for tensor in (a, *queue.outputs))
        product = matrix_product(planes, rows, depth, columns, relu=self.relu)
        queue.record(product, a, b, *bias, outputs=[out.reshape(*product.output.shape)])

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        a, b, *bias = inputs
        rows = a.ndim - 2
        of_a = (
            Cut((axis, axis if axis < b.ndim - 2 else None, *[None] * len(bias)), (axis,))
            for axis in range(rows + 1)
        )
        return (*of_a, Cut((None, b.ndim - 1, *[0] * len(bias)), (rows + 1,)))
