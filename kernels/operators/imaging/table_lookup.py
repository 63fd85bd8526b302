"""`TableLookup`, which replaces each 8- or 16-bit element with its entry in a table."""

import contextlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from clspool.kernels.authoring.checks import check_dtype, check_inputs, elementwise_cuts, size_class
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import REAL_DTYPES, Array, DType, bits_type, native
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.vectorisation import vectorise
from clspool.kernels.authoring.window import Window

_SOURCE = Path(__file__).with_suffix(".cl")


@dataclass(frozen=True, init=False)
class TableLookup(Operator):
    """Replace each element `x` with `table[x]`.

    Takes an array of 8- or 16-bit integers, and gives one of the same shape in the table's dtype. A negative element
    counts from the table's end, as in NumPy.

    Parameters
    ----------
    table : array_like
        256 entries for an 8-bit input, or 65,536 for a 16-bit one. It is copied.

    Examples
    --------
    >>> invert = k.TableLookup(np.arange(256, dtype=np.uint8)[::-1])
    >>> engine.run(invert, np.uint8([0, 5, 255]))
    array([255, 250,   0], dtype=uint8)
    """

    _info: TensorInfo | None
    _entries: bytes = field(repr=False)

    def __init__(self, table: ArrayLike | Constant) -> None:
        info, entries = None, b""
        with contextlib.suppress(TypeError, ValueError):
            array = np.asarray(table.array if isinstance(table, Constant) else table)
            info, entries = TensorInfo(array.shape, array.dtype), array.astype(native(array.dtype)).tobytes()
        object.__setattr__(self, "_info", info)
        object.__setattr__(self, "_entries", entries)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "x")
        (source,) = inputs
        check_dtype(self, "the input", source.dtype, ("uint8", "int8", "uint16", "int16"))
        size = 256**source.dtype.itemsize
        if self._info is None or self._info.shape != (size,):
            raise self.refusal(
                f"table is {self._info or 'no array'}; it must have shape ({size},), "
                f"with an entry for every {source.dtype}"
            )
        check_dtype(self, "table", self._info.dtype, REAL_DTYPES)
        return (TensorInfo(source.shape, self._info.dtype),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        (source,), (result,) = inputs, self.validate(*inputs)
        vectorisation = vectorise(target, source.dtype, result.dtype)
        types = {"IN_T": bits_type(source.dtype), "OUT_T": bits_type(result.dtype)}
        return Configuration(
            config_id=f"{self.label}/{source.dtype}/{result.dtype}/{size_class(source.size)}",
            window=Window.over((source.size,), (vectorisation.step,)),
            local_size=vectorisation.local_size,
            program=load_program(target, _SOURCE, name=self.label, defines={**types, **vectorisation.defines}),
            trial=_trial(source.dtype, result.dtype),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        (source,), (result,) = queue.inputs, queue.outputs
        table = queue.constant(np.frombuffer(self._entries, result.dtype))
        queue.launch("table_lookup", window, reads=[source, table], writes=[result], scalars=[np.int64(source.size)])

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return elementwise_cuts(inputs[0].ndim, 1, 1)


@cache
def _trial(source: DType, result: DType) -> Trial:
    table = (np.arange(256**source.itemsize) % 101).astype(result)
    return Trial(TableLookup(table), (TensorInfo(259, source),), _reference)


def _reference(op: TableLookup, x: Array) -> Array:
    assert op._info
    entries: Array = np.frombuffer(op._entries, op._info.dtype)[x]
    return entries
