"""`ScaledProduct`: an 8-bit product with ONNX's rounding, whose scales and zero points are inputs."""

from dataclasses import dataclass

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.operator import Cut, Recorder, Trial
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import round_up
from clspool.kernels.operators.gemm.packing import COLUMN_GROUP
from clspool.kernels.operators.gemm.product import IntegerProduct, MatMulInteger, OutputStage
from clspool.kernels.operators.gemm.variants import Variant


@dataclass(frozen=True)
class ScaledProduct(IntegerProduct):
    """`rint(float32(a @ b + bias) * scale) + zero_point`, saturated to `dtype`.

    Takes `a` and `b` as `MatMulInteger` does, an int32 bias of (N,), and an int32 table with a row for each column:
    the bits of its float32 scale, and its zero point. The table is padded to `table_rows(N)`.
    """

    dtype: str

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return (TensorInfo(MatMulInteger().validate(*inputs[:2])[0].shape, self.dtype),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return tuple(cut._replace(inputs=(*cut.inputs, None, None)) for cut in super().cuts(*inputs[:2])[:-1])

    @property
    def _offsets(self) -> tuple[int, int]:
        return 0, 0

    def _stage_defines(self, variant: Variant, a: TensorInfo, b: TensorInfo) -> Defines:
        return {"STAGE_QUANTIZED": True, "FLOAT_SCALES": True}

    def _stage(self, queue: Recorder) -> OutputStage:
        limits, (depth, columns) = np.iinfo(self.dtype), queue.inputs[1].shape[-2:]
        tensors = queue.inputs[2:] or [queue.constant(each) for each in _trial_tables(depth, columns)]
        return OutputStage((0, limits.min, limits.max, 0), tensors=tensors)

    def _trial(self, a: TensorInfo, b: TensorInfo) -> Trial:
        """Random tables would saturate every output, so a job of just `a` and `b` gets tame ones."""
        return Trial(self, (a, b), ScaledProduct._reference)

    def _reference(self, a: Array, b: Array) -> Array:
        bias, table = _trial_tables(*b.shape)
        scale, zero_point = table[: len(bias), 0].view(np.float32), table[: len(bias), 1]
        scaled: Array = np.rint((self._exact_sums(a, b) + bias).astype(np.float32) * scale) + zero_point
        return scaled.clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max).astype(self.dtype)


def table_rows(columns: int) -> int:
    return round_up(columns, COLUMN_GROUP)


def _trial_tables(depth: int, columns: int) -> tuple[Array, Array]:
    rows = np.arange(table_rows(columns), dtype=np.int32)
    scales = (0.5 ** (rows % 8) / (100 * depth**0.5)).astype(np.float32)
    return rows[:columns] * 99, np.stack([scales.view(np.int32), 50 + rows % 9], 1)
