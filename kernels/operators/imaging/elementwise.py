"""What the operators that map each cell on its own share."""

from pathlib import Path

import numpy as np

from clspool.kernels.model.checks import size_class
from clspool.kernels.model.dtypes import DType
from clspool.kernels.model.grain import grain_for
from clspool.kernels.model.operator import Configuration
from clspool.kernels.model.program import Defines, load_program
from clspool.kernels.model.recorder import Recorder, Scalar
from clspool.kernels.model.target import Target
from clspool.kernels.model.tensor import TensorInfo
from clspool.kernels.model.window import Window
from clspool.kernels.simple.cells import CELLS_SOURCE, cell_defines

_SOURCE = Path(__file__).with_suffix(".cl")


def configure_elementwise(
    target: Target, source: TensorInfo, result: DType, preamble: Path | str, defines: Defines, *, name: str
) -> Configuration:
    """`defines` holds the EXPRESSION, which may use what `preamble` declares."""
    grain = grain_for(target, source.dtype, result)
    defines = {**cell_defines(source.dtype, result), **grain.defines, **defines}
    return Configuration(
        config_id=f"elementwise/{source.dtype}/{result}/{size_class(source.size)}",
        window=Window.over((source.size,), (grain.step,)),
        local_size=grain.local_size,
        program=load_program(target, preamble, CELLS_SOURCE, _SOURCE, name=name, defines=defines),
    )


def launch_elementwise(window: Window, queue: Recorder, *parameters: Scalar) -> None:
    scalars = [np.int64(queue.inputs[0].size), *parameters]
    queue.launch("elementwise", window, reads=queue.inputs, writes=queue.outputs, scalars=scalars)
