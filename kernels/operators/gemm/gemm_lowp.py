"""`GemmLowp`: the uint8 matrix product of google/gemmlowp and Arm Compute Library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from clspool.kernels.authoring.checks import check_choice, check_dtype, check_inputs, check_integer
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.operator import Cut, Recorder, Trial
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.operators.gemm.product import INT32_MAX, INT32_MIN, IntegerProduct, OutputStage
from clspool.kernels.operators.gemm.reshape import Interleave4x4, Restore, Transpose1xW
from clspool.kernels.operators.gemm.variants import Variant
from clspool.kernels.operators.matrices import product_shape


@dataclass(frozen=True)
class GemmLowp(IntegerProduct):
    """The product of uint8 matrices, scaled back to uint8.

    Takes `a` of shape (..., M, K) and `b` of (K, N) or (..., K, N), and gives (..., M, N)::

        acc = sum over k of (a + a_offset) * (b + b_offset)
        out = clamp((acc + output_offset) * output_mult_int / 2^shift, 0, 255)

    Parameters
    ----------
    a_offset, b_offset : int
        Added to the operands, so each is minus a zero point.
    output_offset, output_mult_int : int
        Added to the sum, and then multiplied with it. Like the other offsets, they must fit int32.
    shift : int
        From 0 to 63.
    rounding : {"nearest", "floor"}
        How the division rounds. With "nearest", ties go up.
    reshaped : (int, int), optional
        (M, N), if `a` comes from `Interleave4x4` and `b` from `Transpose1xW`.

    Examples
    --------
    >>> engine.run(k.GemmLowp(a_offset=-1, shift=1), np.uint8([[2, 3]]), np.uint8([[10], [20]]))
    array([[25]], dtype=uint8)
    """

    a_offset: int = 0
    b_offset: int = 0
    output_offset: int = 0
    output_mult_int: int = 1
    shift: int = 0
    rounding: Literal["nearest", "floor"] = "nearest"
    reshaped: tuple[int, int] | None = None

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        for name in ("a_offset", "b_offset", "output_offset", "output_mult_int"):
            check_integer(self, name, getattr(self, name), INT32_MIN, INT32_MAX)
        check_integer(self, "shift", self.shift, 0, 63)
        check_choice(self, "rounding", self.rounding, ("nearest", "floor"))
        check_inputs(self, inputs, "a", "b")
        for name, info in zip("ab", inputs, strict=True):
            check_dtype(self, name, info.dtype, ["uint8"])
        if self.reshaped is not None:
            self._check_reshaped(*inputs)
        a, b = self._matrices(inputs)
        shape = product_shape(self, a, b)
        self._check_depth(a, b)
        if max(self._addend, *self._scaled_range(a, b)) >= 2**63:
            raise self.refusal(
                f"(acc + output_offset) * output_mult_int could overflow 64 bits with output_offset "
                f"{self.output_offset} and output_mult_int {self.output_mult_int}; halve output_mult_int "
                "and lower shift by one"
            )
        return (TensorInfo(shape, np.uint8),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        # `reshaped` fixes M and N, so a piece with fewer rows or columns would not be a job of this operator.
        cuts = super().cuts(*inputs)
        return cuts if self.reshaped is None else cuts[:-2]

    def _check_reshaped(self, a: TensorInfo, b: TensorInfo) -> None:
        if not isinstance(self.reshaped, tuple) or len(self.reshaped) != 2:
            raise self.refusal(f"reshaped is {self.reshaped!r}; it must be (M, N) or None")
        for name, size in zip("MN", self.reshaped, strict=True):
            check_integer(self, f"reshaped's {name}", size, 0, 2**63 - 1)
        if min(a.ndim, b.ndim) >= 2:
            plain_a, plain_b = self._matrices((a, b))
            if (a, b) == Interleave4x4().validate(plain_a) + Transpose1xW().validate(plain_b):
                return
        raise self.refusal(
            f"a is {a.shape} and b is {b.shape}; with reshaped={self.reshaped} they must be "
            "(..., ⌈M/4⌉, 4K) from Interleave4x4 and (..., ⌈N/16⌉, 16K) from Transpose1xW"
        )

    def _matrices(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, TensorInfo]:
        a, b = inputs
        if self.reshaped is None:
            return a, b
        (rows, columns), depth = self.reshaped, a.shape[-1] // 4
        return (TensorInfo((*a.shape[:-2], rows, depth), a.dtype), TensorInfo((*b.shape[:-2], depth, columns), b.dtype))

    def _operands(self, queue: Recorder) -> tuple[Tensor, Tensor]:
        a, b = queue.inputs
        if self.reshaped is not None:
            plain_a, plain_b = self._matrices((a.info, b.info))
            (a,) = queue.record(Restore(Interleave4x4(), plain_a), a)
            (b,) = queue.record(Restore(Transpose1xW(), plain_b), b)
        return a, b

    @property
    def _offsets(self) -> tuple[int, int]:
        return self.a_offset, self.b_offset

    @property
    def _addend(self) -> int:
        half = 2**self.shift >> 1 if self.rounding == "nearest" else 0
        return self.output_offset * self.output_mult_int + half

    def _scaled_range(self, a: TensorInfo, b: TensorInfo) -> list[int]:
        """The extremes that the scaled sum can reach, before the shift."""
        return [a.shape[-1] * end * self.output_mult_int + self._addend for end in self._product_range(a, b)]

    def _stage_defines(self, variant: Variant, a: TensorInfo, b: TensorInfo) -> Defines:
        fits = all(INT32_MIN <= end >> self.shift <= INT32_MAX for end in self._scaled_range(a, b))
        return {"STAGE_LOWP": True, "SCALED_FITS_INT32": fits and variant.uses_tensor_cores}

    def _stage(self, queue: Recorder) -> OutputStage:
        return OutputStage((self.output_mult_int, self.shift, 0, 0), self._addend)

    def _trial(self, a: TensorInfo, b: TensorInfo) -> Trial:
        shift = 9 + a.shape[-1].bit_length() // 2
        return Trial(GemmLowp(-127, -128, 42 << shift, 3, shift), (a, b), GemmLowp._reference)

    def _reference(self, a: Array, b: Array) -> Array:
        scaled: Array = (self._exact_sums(a, b) * self.output_mult_int + self._addend) >> self.shift
        return scaled.clip(0, 255)
