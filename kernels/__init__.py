"""The built-in operators, and the classes for writing your own. Nothing here calls a driver.

An operator describes a computation, and an engine runs it. The examples in the docstrings assume::

    import numpy as np
    import clspool
    from clspool import kernels as k

    engine = clspool.open_blocking()
"""

from clspool.kernels import ndimage
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Border, Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.program import LocalMemory, Program, Sampler
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators import numpy_functions  # noqa: F401 (importing it registers them)
from clspool.kernels.operators.concatenate import Concatenate
from clspool.kernels.operators.custom.custom_kernel import CustomKernel
from clspool.kernels.operators.custom.entries import In, InOut, Out, Scratch
from clspool.kernels.operators.gemm import GemmLowp, Interleave4x4, MatMulInteger, QuantizedMatMul, Transpose1xW
from clspool.kernels.operators.imaging.canny import Canny
from clspool.kernels.operators.imaging.crop import Crop
from clspool.kernels.operators.imaging.formulas import Activation, Convert, Threshold
from clspool.kernels.operators.imaging.grey import Grey
from clspool.kernels.operators.imaging.magnitude_phase import MagnitudePhase
from clspool.kernels.operators.imaging.otsu import Otsu
from clspool.kernels.operators.imaging.region_props import RegionProps
from clspool.kernels.operators.imaging.resize import Resize
from clspool.kernels.operators.imaging.simple_kernel import SimpleKernel
from clspool.kernels.operators.imaging.stencil3x3 import Box3x3, Dilate, Erode, Gaussian3x3, Median3x3, Sobel3x3
from clspool.kernels.operators.imaging.table_lookup import TableLookup
from clspool.kernels.operators.network import (
    Add,
    Conv2d,
    MatMul,
    Pool2d,
    WinogradFilterTransform,
    WinogradInfo,
    WinogradInputTransform,
    WinogradOutputTransform,
)
from clspool.kernels.operators.onnx import load_onnx
from clspool.kernels.operators.quantization import Quantization
from clspool.kernels.tracing.pipeline import Pipeline, pipeline
from clspool.kernels.tracing.symbol import Symbol

__all__ = [
    "Activation",
    "Add",
    "Border",
    "Box3x3",
    "Canny",
    "Concatenate",
    "Configuration",
    "Conv2d",
    "Convert",
    "Crop",
    "CustomKernel",
    "Cut",
    "Dilate",
    "Erode",
    "Gaussian3x3",
    "GemmLowp",
    "Grey",
    "In",
    "InOut",
    "Interleave4x4",
    "LocalMemory",
    "MagnitudePhase",
    "MatMul",
    "MatMulInteger",
    "Median3x3",
    "Operator",
    "Otsu",
    "Out",
    "Pipeline",
    "Pool2d",
    "Program",
    "Quantization",
    "QuantizedMatMul",
    "Recorder",
    "RegionProps",
    "Resize",
    "Sampler",
    "Scratch",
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
    "load_onnx",
    "load_program",
    "ndimage",
    "pipeline",
]
