"""`Concatenate`, which joins arrays along an axis."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_dtype, check_integer, size_class
from clspool.kernels.authoring.dtypes import REAL_DTYPES, Array, DType, bits_type
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.vectorisation import vectorise
from clspool.kernels.authoring.window import Window, round_up
from clspool.kernels.operators.quantization import Quantization, check_quantization

_SOURCE = Path(__file__).with_suffix(".cl")
_PARTS_PER_LAUNCH = 4


@dataclass(frozen=True)
class Concatenate(Operator):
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

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        (result,) = self.validate(*inputs)
        vectorisation = vectorise(target, result.dtype)
        defines: Defines = {
            "T": bits_type(result.dtype),
            # With 64-bit indices a GPU spends longer finding a vector than moving it.
            "INDEX_T": "long" if target.is_cpu or result.size >= 2**32 else "uint",
            "REQUANTISED": self._requantises,
            **vectorisation.defines,
        }
        largest = max((sum(inputs[position].size for position in group) for group in _groups(inputs)), default=0)
        return Configuration(
            config_id=f"{self.label}/{result.dtype}/{size_class(result.size)}",
            window=Window.over((largest,), (vectorisation.step,)),
            local_size=vectorisation.local_size,
            program=load_program(target, _SOURCE, name=self.label, defines=defines),
            trial=self._trial(result.dtype),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        (result,) = queue.outputs
        rows = math.prod(result.shape[: self.axis])
        start, end, step = window[0]
        first = 0
        for group in _groups([tensor.info for tensor in queue.inputs]):
            # The kernel always takes four inputs, so a short group repeats its last one, with a width of zero.
            padded = (group + group[-1:] * _PARTS_PER_LAUNCH)[:_PARTS_PER_LAUNCH]
            widths = [queue.inputs[position].size // rows for position in group]
            ends = list(accumulate(widths + [0] * (_PARTS_PER_LAUNCH - len(group))))
            reads = [queue.inputs[position] for position in padded]
            if self._requantises:
                reads.append(queue.constant(self._tables(padded, result.dtype)))
            stop = max(start, min(end, round_up(rows * ends[-1], step)))
            scalars = [np.array(ends, np.int64), *np.array([rows, first, result.size // rows], np.int64)]
            queue.launch("concatenate", Window((start, stop, step)), reads=reads, writes=[result], scalars=scalars)
            first += ends[-1]

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        ndim = inputs[0].ndim
        return tuple(Cut((axis,) * len(inputs), (axis,)) for axis in range(ndim) if axis != self.axis % ndim)

    @property
    def _requantises(self) -> bool:
        return self.quantization is not None

    def _trial(self, dtype: DType) -> Trial:
        parts = tuple(TensorInfo((5, width), dtype) for width in (67, 3, 32))
        if not self._requantises:
            return Trial(Concatenate(), parts, Concatenate._reference)
        scales = [Quantization(scale) for scale in (0.5, 0.75, 1)]
        return Trial(Concatenate(quantization=scales, output_quantization=scales[-1]), parts, Concatenate._reference)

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


def _groups(inputs: Sequence[TensorInfo]) -> list[list[int]]:
    """The positions of the inputs that each launch copies. Empty inputs are skipped."""
    filled = [position for position, info in enumerate(inputs) if info.size]
    return [filled[at : at + _PARTS_PER_LAUNCH] for at in range(0, len(filled), _PARTS_PER_LAUNCH)]


def _as_float32(quantization: Any) -> np.float32:
    with np.errstate(over="ignore", under="ignore"):
        return np.float32(quantization.scale)
