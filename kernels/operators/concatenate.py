"""`Concatenate`, which joins arrays along an axis."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_dtype, check_integer
from clspool.kernels.authoring.constant import table
from clspool.kernels.authoring.dtypes import C_TYPES, REAL_DTYPES, Array, DType, bits_type
from clspool.kernels.authoring.job_table import Routine, TableLaunch, TableOperator, tuned_group
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo, unchecked_info
from clspool.kernels.authoring.vectorisation import index_dtype, vectorise
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.quantization import Quantization, check_quantization
from clspool.kernels.tracing.composite import Composite

_SOURCE = Path(__file__).with_suffix(".cl")
_PARTS_PER_LAUNCH = 4
_MANY_PARTS = 16


@dataclass(frozen=True)
class Concatenate(Composite):
    """Join arrays along an axis, as `numpy.concatenate` does.

    Takes any number of arrays of one dtype, which differ only in the size of that axis, and gives one.

    Parameters
    ----------
    axis : int
        By default the last, unlike NumPy's.
    quantization : sequence of Quantization, optional
        One for each input. The inputs must then be uint8 or int8, and are requantised to `output_quantization`.
    output_quantization : Quantization, optional
        Required with `quantization`.

    Examples
    --------
    >>> engine.run(k.Concatenate(), np.uint8([1, 2]), np.uint8([3]))
    array([1, 2, 3], dtype=uint8)
    """

    axis: int = -1
    _: KW_ONLY
    quantization: Sequence[Quantization] | None = None
    output_quantization: Quantization | None = None

    def __post_init__(self) -> None:
        normalise_arguments(self)
        if isinstance(self.quantization, Quantization):
            object.__setattr__(self, "quantization", (self.quantization,))

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        if not inputs:
            raise self.refusal("takes at least 1 input but got 0")
        inputs = _known_if_many(inputs)
        first = inputs[0]
        check_dtype(self, "input 0", first.dtype, REAL_DTYPES)
        if not first.ndim:
            raise self.refusal("input 0 has no axes; reshape it to (1,)")
        check_integer(self, "axis", self.axis, -first.ndim, first.ndim - 1)
        axis = self.axis % first.ndim
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for position, info in enumerate(inputs):
            others = info.shape[:axis], info.shape[axis + 1 :]
            if info.dtype != first.dtype or info.ndim != first.ndim or others != (before, after):
                raise self.refusal(
                    f"input 0 is {first} and input {position} is {info}; "
                    f"they may differ only in the size of axis {self.axis}"
                )
        if self.quantization is not None or self.output_quantization is not None:
            self._check_quantization(len(inputs), first.dtype)
        return (TensorInfo((*before, sum(info.shape[axis] for info in inputs), *after), first.dtype),)

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        filled = [position for position, each in enumerate(inputs) if all(each.shape)]
        operands = [inputs[position] for position in filled or range(len(inputs))]
        if filled and self._requantises:
            operands.append(nodes.constant(table(self._tables(filled, inputs[0].dtype))))
        join = _Join(self.axis, bool(filled) and self._requantises)
        return nodes.call(join, operands, join.validate(*(each.info for each in operands)))

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        ndim = inputs[0].ndim
        return tuple(Cut((axis,) * len(inputs), (axis,)) for axis in range(ndim) if axis != self.axis % ndim)

    @property
    def _requantises(self) -> bool:
        return self.quantization is not None

    def _reference(self, *parts: Array) -> Array:
        if self._requantises:
            tables = self._tables(range(len(parts)), parts[0].dtype)
            parts = tuple(table[part] for table, part in zip(tables, parts, strict=True))
        return np.concatenate(parts, self.axis)

    def _check_quantization(self, inputs: int, dtype: DType) -> None:
        check_dtype(self, "a quantised input", dtype, ("uint8", "int8"))
        if not isinstance(self.quantization, tuple) or len(self.quantization) != inputs:
            raise self.refusal(
                f"quantization is {self.quantization!r}; it must hold a Quantization for each of the {inputs} inputs"
            )
        named = {f"quantization[{position}]": each for position, each in enumerate(self.quantization)}
        for name, each in {**named, "output_quantization": self.output_quantization}.items():
            check_quantization(self, name, each, dtype)
            if not 0 < _as_float32(each) < math.inf:
                raise self.refusal(f"{name} is {each!r}, whose scale float32 cannot hold")

    def _tables(self, positions: Sequence[int], dtype: DType) -> Array:
        """A table for each input, of every byte's requantised value. Made here, since a device may divide inexactly."""
        assert self.quantization and self.output_quantization
        sources, output = [self.quantization[position] for position in positions], self.output_quantization
        elements = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
        with np.errstate(over="ignore", under="ignore"):
            real = np.stack([(elements - each.zero_point) * _as_float32(each) for each in sources])
            rounded = np.rint(real / _as_float32(output) + output.zero_point)
        tables: Array = rounded.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        return tables


@dataclass(frozen=True)
class _Join(TableOperator):
    """Takes the parts and then, if it `requantises`, their tables."""

    axis: int
    requantises: bool

    @property
    def label(self) -> str:
        return "Concatenate"

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        inputs = _known_if_many(inputs)
        shape = list(inputs[0].shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in inputs[: len(inputs) - self.requantises])
        return (TensorInfo(shape, inputs[0].dtype),)

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        inputs = _known_if_many(inputs)
        (result,), parts = self.validate(*inputs), len(inputs) - self.requantises
        vectorisation, index = vectorise(target, result.dtype), index_dtype(target, result)
        defines: Defines = {
            "T": bits_type(result.dtype),
            "INDEX_T": f"u{C_TYPES[index]}",
            "REQUANTISED": self.requantises,
            **vectorisation.defines,
        }
        program = load_program(target, _SOURCE, name=self.label, defines=defines)
        config_id, group = tuned_group(target, program, f"{self.label}/{result.dtype}", result.size)
        rows, result_width = math.prod(result.shape[: self.axis]), math.prod(result.shape[self.axis :])
        launches, first = [], 0
        for start in range(0, parts, _PARTS_PER_LAUNCH):
            # The kernel always takes four parts, so the last is repeated, with a width of zero.
            own = range(start, start + _PARTS_PER_LAUNCH)
            ends = list(accumulate(math.prod(inputs[each].shape[self.axis :]) if each < parts else 0 for each in own))
            reads = *(min(each, parts - 1) for each in own), *range(parts, len(inputs))
            fields = tuple((index, each) for each in (*ends, rows, first, result_width, start))
            items = ceil_div(rows * ends[-1] + vectorisation.lanes - 1, vectorisation.step)
            launches.append(TableLaunch(program, "concatenate", items, group, reads, (len(inputs),), fields))
            first += ends[-1]
        return Routine(tuple(launches), config_id=config_id, trial=self._trial(result.dtype))

    def _trial(self, dtype: DType) -> Trial:
        parts = tuple(TensorInfo((5, width), dtype) for width in (67, 3, 32))
        if not self.requantises:
            return Trial(Concatenate(), parts, Concatenate._reference)
        scales = [Quantization(scale) for scale in (0.5, 0.75, 1)]
        return Trial(Concatenate(quantization=scales, output_quantization=scales[-1]), parts, Concatenate._reference)


def _known_if_many(parts: tuple[TensorInfo, ...]) -> tuple[TensorInfo, ...]:
    """Adding up variable sizes takes time in the square of their number, so many parts get a trace for each shape."""
    if len(parts) <= _MANY_PARTS:
        return parts
    return tuple(unchecked_info(tuple(map(int, part.shape)), part.dtype) for part in parts)


def _as_float32(quantization: Any) -> np.float32:
    with np.errstate(over="ignore", under="ignore"):
        return np.float32(quantization.scale)
