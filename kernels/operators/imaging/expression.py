"""A user's OpenCL C expression, as a formula of the graph and as a stencil."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType
from clspool.kernels.authoring.job_table import Routine, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Trial
from clspool.kernels.authoring.program import WRITTEN_AS_EXPRESSION
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.vectorisation import index_dtype, vectorise
from clspool.kernels.codegen.formulas import stored_type
from clspool.kernels.operators.imaging.functions import adapt
from clspool.kernels.operators.imaging.stencil import BORDER_SOURCE, Stencil

_NEIGHBOURHOOD = Path(__file__).with_name("neighbourhood.cl")


@dataclass(frozen=True)
class Expression:
    """`code` is on one line. `reads` and `writes` are the dtypes of the input and the output."""

    label: str
    code: str
    reads: DType
    writes: DType

    @property
    def takes(self) -> DType:
        """The dtype of `x`. Small types are promoted to 32 bits, as C's arithmetic would do anyway."""
        return self.reads if self.reads.itemsize >= 4 else np.dtype(np.float32 if self.reads.kind == "f" else np.int32)

    @property
    def gives(self) -> DType:
        """Rounding to float16 is left to the caller. A float64 gets there directly, or it would be rounded twice."""
        if self.writes != np.float16:
            return self.writes
        return self.reads if self.reads == np.float64 else np.dtype(np.float32)

    def source(self, target: Target, name: str) -> str:
        functions, value = self.translate(target, f"{name}_")
        return f"{functions}\nINLINE {C_TYPES[self.gives]} {name}(const {C_TYPES[self.takes]} x) {{ return {value}; }}"

    def translate(self, target: Target, prefix: str) -> tuple[str, str]:
        """The functions that it calls, whose names begin with `prefix`, and its value as the type that it `gives`."""
        has_double = "fp64" in target.features
        code, functions, narrowed = adapt(self.code, self.reads, self.writes, prefix, has_double=has_double)
        if narrowed:
            warnings.warn(
                f"{self.label}: {target.architecture} has no float64 and computes {', '.join(narrowed)} in float32, "
                "so its results may differ from other devices'; to get float32 on all, write 1.0f for 1.0 and (float)x "
                "for x",
                RuntimeWarning,
                stacklevel=1,
            )
        if self.gives.kind in "iu":
            # PoCL does not turn NaN into 0 by itself. The unary plus promotes a bool, which has no conversion.
            return functions, f"({code}) == ({code}) ? SATURATE({C_TYPES[self.gives]}, +({code})) : 0"
        return functions, f"({code}) != 0" if self.gives.kind == "b" else f"({C_TYPES[self.gives]})({code})"


@dataclass(frozen=True)
class Neighbourhood(Stencil, TableOperator):
    """The step of a `SimpleKernel` whose expression reads neighbours."""

    expression: Expression
    radius: int

    @property
    def label(self) -> str:
        return "SimpleKernel"

    @property
    def _radius(self) -> int:
        return self.radius

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return (TensorInfo(self._output_shape(inputs[0]), self.expression.writes),)

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        expression = self.expression
        functions, value = expression.translate(target, "clspool_")
        vectorisation = vectorise(target, expression.reads, expression.writes)
        defines: Defines = {
            "IN_T": stored_type(expression.reads),
            "IN_HALF": expression.reads == np.float16,
            "VALUE_T": C_TYPES[expression.takes],
            "EXPRESSION": value,
            "RESULT_T": C_TYPES[expression.gives],
            "OUT_HALF": expression.writes == np.float16,
            "OUT_T": stored_type(expression.writes),
            "RADIUS": self.radius,
            "CHANNELS_LAST": bool(self.channels_last),
            "INDEX_T": C_TYPES[index_dtype(target, inputs[0])],
            "ROWS": 1,
            **vectorisation.defines,
        }
        sources = WRITTEN_AS_EXPRESSION, functions, BORDER_SOURCE, _NEIGHBOURHOOD
        program = load_program(target, *sources, name=expression.label, defines=defines)
        return self._routine(target, program, "neighbourhood", inputs[0], (1, vectorisation.step), _TRIAL)


def _reference(op: Neighbourhood, image: Array) -> Array:
    padded = np.pad(image, 1, "edge")
    result: Array = padded[:-2, :-2] ^ padded[2:, 2:]
    return result


# NumPy cannot evaluate the user's expression, so a fixed one tests the code around it.
_BYTE = np.dtype(np.uint8)
_CORNERS = Expression("SimpleKernel", "at(-1, -1) ^ at(1, 1)", _BYTE, _BYTE)
_TRIAL = Trial(Neighbourhood(_CORNERS, 1), (TensorInfo((7, 53), _BYTE),), _reference)
