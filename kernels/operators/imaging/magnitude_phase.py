"""`MagnitudePhase`, which turns gradients into lengths and angles."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_choice, check_dtype, check_inputs, elementwise_cuts
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.job_table import LONG, Routine, TableLaunch, TableOperator, tuned_group
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.vectorisation import vectorise
from clspool.kernels.authoring.window import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_TYPES: dict[str, dict[str, str | int]] = {
    "int16": {"T": "short", "WIDE_T": "uint", "SIGNED_WIDE_T": "int", "LARGEST": 2**15 - 1},
    "int32": {"T": "int", "WIDE_T": "ulong", "SIGNED_WIDE_T": "long", "LARGEST": 2**31 - 1},
    "float32": {"T": "float", "FLOATING": True},
}
_WORKING = {"int16": "int32", "int32": "int64", "float32": "float32"}


@dataclass(frozen=True)
class MagnitudePhase(TableOperator):
    """The length and the angle of each gradient.

    Takes `gx` and `gy` of one shape and dtype (int16, int32 or float32), and gives `(magnitude, phase)`.

    Parameters
    ----------
    magnitude : {"l2", "l1", None}
        sqrt(gx² + gy²) or abs(gx) + abs(gy), in the inputs' dtype. Integers round to nearest and saturate. `None`
        drops this output.
    phase : {"signed", "unsigned", None}
        The angle as uint8: in 256ths of a turn, or in degrees from 0 to 180. `None` drops this output.

    Examples
    --------
    >>> engine.run(k.MagnitudePhase(), np.int16([3, 0]), np.int16([4, 2]))
    (array([5, 2], dtype=int16), array([38, 64], dtype=uint8))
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

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        gx = inputs[0]
        # A CPU is limited by arithmetic, so its vectors suit the wider working type. A GPU is limited by memory.
        vectorisation = vectorise(target, np.dtype(_WORKING[gx.dtype.name]) if target.is_cpu else gx.dtype)
        defines: Defines = {
            **_TYPES[gx.dtype.name],
            **vectorisation.defines,
            "MAGNITUDE": self.magnitude,
            "PHASE": self.phase and f"{self.phase}_phase",
            "NVIDIA": "ptx" in target.features,
        }
        program = load_program(target, _SOURCE, name=self.label, defines=defines)
        config_id, group = tuned_group(target, program, f"{self.label}/{gx.dtype}", gx.size)
        items, writes = ceil_div(gx.size, vectorisation.step), (2, 3) if self.magnitude and self.phase else (2,)
        launch = TableLaunch(program, "magnitude_phase", items, group, (0, 1), writes, ((LONG, gx.size),))
        trial = Trial(MagnitudePhase(self.magnitude, self.phase), (TensorInfo(1003, gx.dtype),) * 2, _reference)
        return Routine((launch,), config_id=config_id, trial=trial)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return elementwise_cuts(inputs[0].ndim, 2, len(self.validate(*inputs)))


def _reference(op: MagnitudePhase, gx: Array, gy: Array) -> list[Array]:
    x, y = gx.astype(np.float64), gy.astype(np.float64)
    outputs = []
    if op.magnitude:
        length = np.hypot(x, y) if op.magnitude == "l2" else abs(x) + abs(y)
        outputs.append(length if gx.dtype.kind == "f" else np.minimum(np.rint(length), np.iinfo(gx.dtype).max))
    if op.phase:
        turns = np.arctan2(y, x) / (2 * np.pi)
        steps = (turns * 256 + 0.5) % 256 if op.phase == "signed" else turns * 360 % 180
        # Near the edge of a step, the kernel's arctangent may fall on either side.
        outputs.append(np.ma.masked_where(abs(steps - np.rint(steps)) < 0.01, np.floor(steps)))
    return outputs
