"""Low-precision matrix products."""

from clspool.kernels.gemm.gemm_lowp import GemmLowp
from clspool.kernels.gemm.product import MatMulInteger
from clspool.kernels.gemm.quantized_matmul import QuantizedMatMul
from clspool.kernels.gemm.reshape import Interleave4x4, Transpose1xW

__all__ = ["GemmLowp", "Interleave4x4", "MatMulInteger", "QuantizedMatMul", "Transpose1xW"]
