"""Gradients to polar form."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from clspool.kernels.model.arguments import normalise_arguments
from clspool.kernels.model.checks import check_choice, check_dtype, check_inputs, elementwise_cuts, size_class
from clspool.kernels.model.grain import grain_for
from clspool.kernels.model.operator import Configuration, Cut, Operator
from clspool.kernels.model.program import load_program
from clspool.kernels.model.recorder import Recorder
from clspool.kernels.model.target import Target
from clspool.kernels.model.tensor import TensorInfo
from clspool.kernels.model.window import Window

_SOURCE = Path(__file__).with_suffix(".cl")
_TYPES: dict[str, dict[str, str | int]] = {
    "int16": {"T": "short", "WIDE_T": "uint", "SIGNED_WIDE_T": "int", "LARGEST": 2**15 - 1},
    "int32": {"T": "int", "WIDE_T": "ulong", "SIGNED_WIDE_T": "long", "LARGEST": 2**31 - 1},
    "float32": {"T": "float", "FLOATING": True},
}
_WORKING = {"int16": "int32", "int32": "int64", "float32": "float32"}


@dataclass(frozen=True)
class MagnitudePhase(Operator):
    """`(magnitude, phase)` of the vectors `(gx, gy)`. An argument that is `None` drops that output.

    Magnitude has the inputs' dtype; integers are rounded to nearest and saturate. Phase is uint8:
    256ths of a turn if "signed", and degrees from 0 to 180 if "unsigned".
    """

    magnitude: Literal["l1", "l2"] | None = "l2"
    phase: Literal["signed", "unsigned"] | None = "signed"

    def __post_init__(self) -> None:
        normalise_arguments(self)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_choice(self, "magnitude", self.magnitude, ("l1", "l2", None))
        check_choice(self, "phase", self.phase, ("signed", "unsigned", None))
        if self.magnitude is None and self.phase is None:
            raise self.refusal("magnitude and phase are both None, which leaves no output")
        check_inputs(self, inputs, "gx", "gy")
        gx, gy = inputs
        check_dtype(self, "gx", gx.dtype, _TYPES)
        if gx != gy:
            raise self.refusal(f"gx is {gx} and gy is {gy}; they must have the same shape and dtype")
        outputs = ((self.magnitude, gx), (self.phase, TensorInfo(gx.shape, np.uint8)))
        return tuple(info for mode, info in outputs if mode)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        gx = inputs[0]
        # A CPU is bound by arithmetic, which is done in 32 bits or more. A GPU is bound by its accesses.
        grain = grain_for(target, np.dtype(_WORKING[gx.dtype.name]) if target.is_cpu else gx.dtype)
        modes = {"MAGNITUDE": self.magnitude, "PHASE": self.phase and f"{self.phase}_phase"}
        return Configuration(
            config_id=f"{self.label}/{gx.dtype}/{size_class(gx.size)}",
            window=Window.over((gx.size,), (grain.step,)),
            local_size=grain.local_size,
            program=load_program(
                target, _SOURCE, name=self.label, defines={**_TYPES[gx.dtype.name], **modes, **grain.defines}
            ),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        size = np.int64(queue.inputs[0].size)
        queue.launch("magnitude_phase", window, reads=queue.inputs, writes=queue.outputs, scalars=[size])

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return elementwise_cuts(inputs[0].ndim, 2, len(self.validate(*inputs)))
