"""What a product or a convolution does to each sum, after its bias, before it stores it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Cut, Operator, Recorder
from clspool.kernels.authoring.tensor import Tensor, TensorInfo

EPILOGUE_SOURCE = Path(__file__).with_suffix(".cl")

Function = Literal["gelu", "silu", "hardswish"]


class Epilogue(NamedTuple):
    """Adds a residual, applies the `function`, multiplies what is negative by `slope`, and clamps, in that order.

    A residual has the output's shape, and is the operator's input after the bias. Only a `function` needs a program of
    its own.
    """

    low: float = -math.inf
    high: float = math.inf
    slope: float = 1
    function: Function | None = None

    @classmethod
    def of(cls, *, relu: bool) -> "Epilogue":
        return cls(low=0) if relu else cls()

    @property
    def defines(self) -> dict[str, bool]:
        return {self.function.upper(): True} if self.function else {}

    @property
    def for_trial(self) -> "Epilogue":
        """One with the same program, which hides no error by clamping."""
        return Epilogue(function=self.function)

    def argument(self, residual: list[Tensor]) -> Array:
        """What `finished` in epilogue.cl takes."""
        return np.array([self.low, self.high, self.slope, len(residual)], np.float32)

    def reference(self, sums: Array) -> Array:
        if self.function == "gelu":
            sums = sums * (1 + np.vectorize(math.erf)(sums / math.sqrt(2))) / 2
        elif self.function == "silu":
            sums = sums * (1 + np.tanh(sums / 2)) / 2
        elif self.function == "hardswish":
            sums = sums * np.clip(sums / 6 + 0.5, 0, 1)
        return np.clip(np.where(sums < 0, sums * self.slope, sums), self.low, self.high)


@dataclass(frozen=True, kw_only=True)
class Fused(Operator):
    """A first base class that gives a product or a convolution any epilogue, and perhaps a residual after the bias."""

    epilogue: Epilogue = field(default=Epilogue())

    def __post_init__(self) -> None:
        """Its arguments are the importer's, and plain already."""

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return super().validate(*inputs[:3])  # type: ignore[safe-super]  # the second base class has it

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        """A residual is cut as the output is."""
        cuts = super().cuts(*inputs[:3])
        return tuple(cut._replace(inputs=cut.inputs + cut.outputs * len(inputs[3:])) for cut in cuts)

    @property
    def _epilogue(self) -> Epilogue:
        return self.epilogue


def residual_or(queue: Recorder, residual: list[Tensor], unused: Tensor) -> Tensor:
    """The residual with its jobs as far apart as the output's. If there is none, any tensor will do."""
    if not residual:
        return unused
    (given,), output = residual, queue.outputs[0]
    if given.job_stride == output.job_stride:
        return given
    copy = queue.scratch(output.info, job_stride=output.job_stride)
    queue.copy(given, copy)
    return copy
