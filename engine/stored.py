"""Arrays that are read and written by slicing, such as Zarr's and h5py's. Neither library is imported here."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from clspool.errors import Error, FormatError, InvalidJobError
from clspool.kernels.authoring.dtypes import C_TYPES, Array, as_array, native
from clspool.kernels.graph import boxes
from clspool.kernels.graph.boxes import Box

_IN_MEMORY = ("__array_interface__", "__dlpack__", "__cuda_array_interface__")
_CONVERTED_BYTES = 16 << 20  # up to this size, an object that has `__array__` and no chunks is converted whole
_RUN_BYTES = 64 << 10  # what stands for a chunk where there are none: a run that is worth a system call
_PART_BYTES = 32 << 20


class WriteError(Error):
    """An `out` could not be written. The library's exception is its cause."""


class StoredArray:
    """An array that stays in its store, and whose slices are NumPy arrays. Reading and writing may block.

    `chunks` is the shape that the store decodes at once, and `shards` the one that it writes at once. Errors
    begin with `name`.
    """

    def __init__(self, source: Any, name: str) -> None:
        self.source = source
        self.name = name
        self.shape: tuple[int, ...] = tuple(map(int, source.shape))
        self.dtype = native(np.dtype(source.dtype.str))
        run = [1] * (self.ndim - 1) + [_RUN_BYTES // max(self.dtype.itemsize, 1)]
        self.chunks = _grid(getattr(source, "chunks", None), self.shape) or _grid(run, self.shape)
        self.shards = _grid(getattr(source, "shards", None), self.shape) or self.chunks

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_writable(self) -> bool:
        is_read_only = getattr(self.source, "read_only", False)  # as Zarr says it, and below as h5py does
        is_read_only = is_read_only or getattr(getattr(self.source, "file", None), "mode", None) == "r"
        return hasattr(self.source, "__setitem__") and not is_read_only

    def __getitem__(self, index: Any) -> Array:
        try:
            return as_array(self.source[index], "its slice").astype(self.dtype, copy=False)
        except MemoryError:
            raise
        except Exception as error:  # decoders raise all sorts on damaged data
            raise FormatError(f"{self.name} cannot be read: {_described(error)}") from error

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(self.shape[0]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.read(boxes.whole(self.shape)), dtype, copy=copy or None)

    def __repr__(self) -> str:
        return f"<stored array {self.dtype} {self.shape}>"

    def read(self, box: Box) -> Array:
        shape = boxes.shape_of(box)
        array = self[boxes.slices_of(box)] if all(shape) else np.empty(shape, self.dtype)
        if array.shape != shape:
            raise FormatError(f"{self.name} gave {array.shape} for a slice of {shape}; was it resized?")
        return array

    def write(self, box: Box, array: Array) -> None:
        """Two writes that share a shard must not run at once, since each replaces all of it."""
        try:
            if array.size:
                self.source[boxes.slices_of(box)] = array
        except Exception as error:
            raise WriteError(f"{self.name} cannot be written: {_described(error)}") from error

    def parts(self) -> Iterator[Box]:
        """Boxes of whole shards that cover it, for going through it with little memory."""
        lengths = list(self.shards)
        for axis in reversed(range(self.ndim)):
            count = max(_PART_BYTES // (math.prod(lengths) * self.dtype.itemsize), 1)
            lengths[axis] = min(lengths[axis] * count, max(self.shape[axis], 1))
        return itertools.product(*map(spans, self.shape, lengths))

    def is_same_as(self, other: StoredArray) -> bool:
        """Also if they were opened separately, as far as Zarr and h5py tell."""
        return self.source is other.source or _place_of(self.source) == _place_of(other.source)


def as_stored(value: Any, name: str) -> StoredArray | None:
    """`None` for what is no such array, which includes any that is in memory already."""
    if isinstance(value, StoredArray):
        return value
    if isinstance(value, np.ndarray | np.generic) or not hasattr(type(value), "__getitem__"):
        return None
    try:
        if any(hasattr(type(value), protocol) for protocol in _IN_MEMORY):
            return None
        shape, dtype = getattr(value, "shape", None), getattr(value, "dtype", None)
        if not (isinstance(shape, tuple) and isinstance(dtype, np.dtype)):
            return None
        is_small = math.prod(shape) * dtype.itemsize <= _CONVERTED_BYTES
        if is_small and hasattr(value, "__array__") and not hasattr(value, "chunks"):
            return None
        stored = StoredArray(value, name) if native(dtype) in C_TYPES else None
    except Exception as error:  # as from a file that has been closed
        raise InvalidJobError(f"{name} is a {type(value).__name__} that cannot be used: {_described(error)}") from None
    if stored is None:
        raise InvalidJobError(f"{name} has dtype {dtype}; devices take booleans and numbers of 8 to 64 bits")
    return stored


def spans(size: int, length: int) -> list[range]:
    """An axis in spans of that length. The last may be shorter."""
    return [range(start, min(start + length, size)) for start in range(0, size, length)]


def _grid(lengths: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Empty if `lengths` are not one for each axis. Dask lists every chunk's length, of which the first will do."""
    if not isinstance(lengths, tuple | list) or len(lengths) != len(shape):
        return ()
    return tuple([max(min(int(np.ravel(own)[0]), size), 1) for own, size in zip(lengths, shape, strict=True)])


def _place_of(source: Any) -> object:
    if hasattr(source, "store_path"):
        _, is_local, path = (address := str(source.store_path)).partition("file://")
        return os.path.realpath(path) if is_local else address
    return source.id if hasattr(source, "file") and hasattr(source, "id") else id(source)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
