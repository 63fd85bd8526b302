"""Matrix products of 8-bit integers."""

from clspool.kernels.operators.gemm.gemm_lowp import GemmLowp
from clspool.kernels.operators.gemm.product import MatMulInteger
from clspool.kernels.operators.gemm.quantized_matmul import QuantizedMatMul
from clspool.kernels.operators.gemm.reshape import Interleave4x4, Transpose1xW

__all__ = ["GemmLowp", "Interleave4x4", "MatMulInteger", "QuantizedMatMul", "Transpose1xW"]
