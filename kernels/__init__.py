"""Operators, and the model for writing your own. Nothing here touches a driver."""

from clspool.kernels.concatenate import Concatenate
from clspool.kernels.custom.custom_kernel import CustomKernel
from clspool.kernels.gemm import GemmLowp, Interleave4x4, MatMulInteger, QuantizedMatMul, Transpose1xW
from clspool.kernels.magnitude_phase import MagnitudePhase
from clspool.kernels.model.operator import Border, Configuration, Cut, Operator, Trial
from clspool.kernels.model.pipeline import Pipeline, pipeline
from clspool.kernels.model.plan import LocalMemory, Program
from clspool.kernels.model.program import load_program
from clspool.kernels.model.recorder import Recorder
from clspool.kernels.model.target import Target
from clspool.kernels.model.tensor import Tensor, TensorInfo
from clspool.kernels.model.tracing import Symbol
from clspool.kernels.model.window import Window
from clspool.kernels.network import (
    Add,
    Conv2d,
    MatMul,
    Pool2d,
    WinogradFilterTransform,
    WinogradInfo,
    WinogradInputTransform,
    WinogradOutputTransform,
)
from clspool.kernels.quantization import Quantization
from clspool.kernels.simple.pointwise import Activation, Convert, Threshold
from clspool.kernels.simple.simple_kernel import SimpleKernel
from clspool.kernels.simple.stencil3x3 import Box3x3, Dilate, Erode, Gaussian3x3, Median3x3, Sobel3x3
from clspool.kernels.simple.table_lookup import TableLookup

__all__ = [
    "Activation",
    "Add",
    "Border",
    "Box3x3",
    "Concatenate",
    "Configuration",
    "Conv2d",
    "Convert",
    "CustomKernel",
    "Cut",
    "Dilate",
    "Erode",
    "Gaussian3x3",
    "GemmLowp",
    "Interleave4x4",
    "LocalMemory",
    "MagnitudePhase",
    "MatMul",
    "MatMulInteger",
    "Median3x3",
    "Operator",
    "Pipeline",
    "Pool2d",
    "Program",
    "Quantization",
    "QuantizedMatMul",
    "Recorder",
    "SimpleKernel",
    "Sobel3x3",
    "Symbol",
    "TableLookup",
    "Target",
    "Tensor",
    "TensorInfo",
    "Threshold",
    "Transpose1xW",
    "Trial",
    "Window",
    "WinogradFilterTransform",
    "WinogradInfo",
    "WinogradInputTransform",
    "WinogradOutputTransform",
    "load_program",
    "pipeline",
]
