"""Configures and launches the kernel that applies an OpenCL C expression to each element of an array."""

from pathlib import Path

import numpy as np

from clspool.kernels.authoring.checks import size_class
from clspool.kernels.authoring.dtypes import DType, name_of
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Configuration, Recorder, Scalar
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.vectorisation import vectorise
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators.imaging.element_types import ELEMENT_TYPES_SOURCE, element_defines

_SOURCE = Path(__file__).with_suffix(".cl")


def configure_elementwise(
    target: Target, source: TensorInfo, result: DType, preamble: Path | str, defines: Defines, *, name: str
) -> Configuration:
    """`defines` holds the EXPRESSION, which may use what `preamble` declares."""
    vectorisation = vectorise(target, source.dtype, result)
    defines = {**element_defines(source.dtype, result), **vectorisation.defines, **defines}
    return Configuration(
        config_id=f"elementwise/{name_of(source.dtype)}/{name_of(result)}/{size_class(source.size)}",
        window=Window.over((source.size,), (vectorisation.step,)),
        local_size=vectorisation.local_size,
        program=load_program(target, preamble, ELEMENT_TYPES_SOURCE, _SOURCE, name=name, defines=defines),
    )


def launch_elementwise(window: Window, queue: Recorder, *parameters: Scalar) -> None:
    scalars = [np.int64(queue.inputs[0].size), *parameters]
    queue.launch("elementwise", window, reads=queue.inputs, writes=queue.outputs, scalars=scalars)
