"""`TableLookup`, which replaces each 8- or 16-bit element with its entry in a table."""

import contextlib
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from clspool.kernels.authoring import constant
from clspool.kernels.authoring.checks import check_dtype, check_inputs, elementwise_cuts
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import REAL_DTYPES, Array, DType, native
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.tracing.composite import Composite


@dataclass(frozen=True, init=False)
class TableLookup(Composite):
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

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        (x,) = inputs
        unsigned = nodes.cast(x, f"u{x.dtype.itemsize}")
        return (nodes.gather(nodes.constant(constant.table(self._table)), [unsigned]),)

    def trial(self, *inputs: TensorInfo) -> Trial:
        return _trial(inputs[0].dtype, self._table.dtype)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return elementwise_cuts(inputs[0].ndim, 1, 1)

    @property
    def _table(self) -> Array:
        assert self._info
        return np.frombuffer(self._entries, self._info.dtype)


@cache
def _trial(source: DType, result: DType) -> Trial:
    table = (np.arange(256**source.itemsize) % 101).astype(result)
    return Trial(TableLookup(table), (TensorInfo(259, source),), _reference)


def _reference(op: TableLookup, x: Array) -> Array:
    entries: Array = op._table[x]
    return entries
