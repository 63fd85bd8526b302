"""`QuantizedMatMul`: the product of quantised matrices, as in a network's fully connected layer."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from clspool.kernels.authoring.checks import check_dtype, check_flag, check_inputs
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.operator import Cut, Recorder, Trial
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import round_up
from clspool.kernels.operators.gemm.packing import COLUMN_GROUP
from clspool.kernels.operators.gemm.product import BYTES, IntegerProduct, OutputStage
from clspool.kernels.operators.gemm.variants import Variant
from clspool.kernels.operators.matrices import product_shape
from clspool.kernels.operators.quantization import Quantization, check_quantization

# Below this range of right shifts, every sum but zero saturates. Above it, every sum rounds to zero.
_SHIFT_RANGE = (-10, 34)


@dataclass(frozen=True)
class QuantizedMatMul(IntegerProduct):
    """`a @ b + bias` on quantised matrices, requantised in integer arithmetic.

    Takes `a` of shape (..., M, K) and `b` of (K, N) or (..., K, N), uint8 or int8 in any mix, and gives (..., M, N) in
    a's dtype. An optional third input is the bias: int32 of shape (N,), in units of a's scale times b's.

    Parameters
    ----------
    a, b, out : Quantization
        Those of the operands and of the output. `b` may have a scale for each column.
    relu : bool
        Whether negative results become zero, which is `out.zero_point`.

    Examples
    --------
    >>> half, whole = k.Quantization(0.5), k.Quantization(1, zero_point=100)
    >>> engine.run(k.QuantizedMatMul(half, half, whole), np.uint8([[2, 4]]), np.uint8([[6], [8]]))
    array([[111]], dtype=uint8)
    """

    a: Quantization
    b: Quantization
    out: Quantization
    _: KW_ONLY
    relu: bool = False

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_flag(self, "relu", self.relu)
        check_inputs(self, inputs, "a", "b", "bias", optional=1)
        a, b, *bias = inputs
        check_dtype(self, "a", a.dtype, BYTES)
        check_dtype(self, "b", b.dtype, BYTES)
        shape = product_shape(self, a, b)
        check_quantization(self, "a", self.a, a.dtype)
        check_quantization(self, "b", self.b, b.dtype, columns=shape[-1])
        check_quantization(self, "out", self.out, a.dtype)
        if bias and bias[0] != (needed := TensorInfo(shape[-1], np.int32)):
            raise self.refusal(f"bias is {bias[0]}; it must be {needed}, one for each of b's columns")
        self._check_depth(a, b)
        return (TensorInfo(shape, a.dtype),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        # A scale for each column fixes N, so a piece with fewer would not be a job of this operator.
        cuts = super().cuts(*inputs)
        return cuts[:-1] if isinstance(self.b.scale, tuple) else cuts

    @property
    def _offsets(self) -> tuple[int, int]:
        return -self.a.zero_point, -self.b.zero_point

    def _stage_defines(self, variant: Variant, a: TensorInfo, b: TensorInfo) -> Defines:
        return {"STAGE_QUANTIZED": True}

    def _stage(self, queue: Recorder) -> OutputStage:
        (output,) = queue.outputs
        columns, limits = output.shape[-1], np.iinfo(output.dtype)
        bias = queue.inputs[2] if len(queue.inputs) == 3 else queue.constant(np.zeros(columns, np.int32))
        lowest = self.out.zero_point if self.relu else limits.min
        scales = queue.constant(self._fixed_point_scales(columns))
        return OutputStage((self.out.zero_point, lowest, limits.max, 0), tensors=(bias, scales))

    def _trial(self, a: TensorInfo, b: TensorInfo) -> Trial:
        depth, columns = b.shape
        a_zero, b_zero = (np.iinfo(info.dtype).min + 127 for info in (a, b))
        scales = np.linspace(0.5, 1.5, columns) / (200 * depth**0.5)
        operator = QuantizedMatMul(Quantization(1, a_zero), Quantization(scales, b_zero), Quantization(1, a_zero))
        return Trial(operator, (a, b), QuantizedMatMul._reference)

    def _reference(self, a: Array, b: Array) -> Array:
        """For scales under a half, with no bias and no relu."""
        multiplier, shift = self._fixed_point_scales(b.shape[1])[: b.shape[1]].T
        high = (self._exact_sums(a, b) * multiplier.astype(np.uint32) + 2**30) >> 31
        scaled: Array = np.sign(high) * ((abs(high) + (1 << shift - 1)) >> shift) + self.out.zero_point
        return scaled.clip(np.iinfo(a.dtype).min, np.iinfo(a.dtype).max)

    def _fixed_point_scales(self, columns: int) -> Array:
        """The multiplier and right shift of each column. A multiplier may be 2^31, so it is unsigned."""
        # Exponents are kept apart, so that no product of extreme scales overflows.
        (a, a_exponent), (b, b_exponent), (out, out_exponent) = (
            np.frexp(np.asarray(each.scale, np.float64)) for each in (self.a, self.b, self.out)
        )
        fraction, exponent = np.frexp(a * b / out)
        table = np.zeros((round_up(columns, COLUMN_GROUP), 2), np.int64)
        table[:columns, 0] = np.rint(fraction * 2**31)
        table[:columns, 1] = np.clip(out_exponent - a_exponent - b_exponent - exponent, *_SHIFT_RANGE)
        return table.astype(np.int32)
