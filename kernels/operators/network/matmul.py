"""`MatMul`: matrix products in float32."""

import math
from dataclasses import dataclass, replace

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_choice, check_dtype, check_flag, check_inputs
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators.matrices import product_cuts, product_shape
from clspool.kernels.operators.network.epilogue import Epilogue, Fused
from clspool.kernels.operators.network.product import MAX_DEPTH, matrix_product
from clspool.kernels.operators.network.product_variants import PRECISIONS, Precision
from clspool.kernels.operators.network.weights import check_bias


@dataclass(frozen=True, kw_only=True)
class MatMul(Operator):
    """The matrix product `a @ b + bias` in float32.

    Takes `a` of shape (..., M, K), `b` of (K, N) or (..., K, N), and an optional `bias` of (N,). Gives (..., M, N).
    Pass weights as `clspool.constant(b)`, so that they are uploaded and packed only once.

    Parameters
    ----------
    relu : bool
        Whether negative results become zero.
    precision : {"float32", "tf32"}
        "tf32" lets a device that has that format round the factors to 11 bits. The sums stay float32.

    Examples
    --------
    >>> engine.run(k.MatMul(), np.float32([[1, 2]]), np.float32([[10], [20]]))
    array([[50.]], dtype=float32)
    """

    relu: bool = False
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        normalise_arguments(self)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_flag(self, "relu", self.relu)
        check_choice(self, "precision", self.precision, PRECISIONS)
        check_inputs(self, inputs, "a", "b", "bias", optional=1)
        a, b, *bias = inputs
        check_dtype(self, "a", a.dtype, ["float32"])
        check_dtype(self, "b", b.dtype, ["float32"])
        shape = product_shape(self, a, b)
        if max(b.shape[-2:]) > MAX_DEPTH:
            raise self.refusal(f"b is {b.shape}; K and N must be at most {MAX_DEPTH}")
        check_bias(self, bias, b.shape[-1], "column of b")
        return (TensorInfo(shape, a.dtype),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        """The window is over the rows that share one `b`, or else over the matrices."""
        a, b = inputs[:2]
        parts = math.prod(a.shape[:-1] if b.ndim == 2 else a.shape[:-2])
        return Configuration(config_id=self.label, window=Window.over((parts,)))

    def run(self, window: Window, queue: Recorder) -> None:
        a, b, *others = queue.inputs
        parts, (start, end, _) = queue.configuration.window[0].end, window[0]
        depth, columns = b.shape[-2:]
        if b.info.ndim == 2:
            planes, rows = 1, end - start
        else:
            planes, rows = end - start, a.shape[-2]
            b = b.reshape(parts, -1).rows(start, end)
        a, out, *residual = (each.reshape(parts, -1).rows(start, end) for each in (a, *queue.outputs, *others[1:]))
        product = replace(
            matrix_product(planes, rows, depth, columns), epilogue=self._epilogue, precision=self.precision
        )
        queue.record(product, a, b, *others[:1], *residual, outputs=[out.reshape(*product.output.shape)])

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return product_cuts(*inputs)

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue.of(relu=self.relu)


@dataclass(frozen=True, kw_only=True)
class FusedMatMul(Fused, MatMul):
    pass
