"""Operators, and the model for writing your own. Nothing here touches a driver."""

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
from clspool.kernels.simple.simple_kernel import SimpleKernel
from clspool.kernels.simple.stencil3x3 import Box3x3, Dilate, Erode, Gaussian3x3, Median3x3, Sobel3x3

__all__ = [
    "Border",
    "Box3x3",
    "Configuration",
    "Cut",
    "Dilate",
    "Erode",
    "Gaussian3x3",
    "LocalMemory",
    "MagnitudePhase",
    "Median3x3",
    "Operator",
    "Pipeline",
    "Program",
    "Recorder",
    "SimpleKernel",
    "Sobel3x3",
    "Symbol",
    "Target",
    "Tensor",
    "TensorInfo",
    "Trial",
    "Window",
    "load_program",
    "pipeline",
]
