"""Descriptions of arrays: on their own, and at their place in a plan."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType, native
from clspool.kernels.authoring.sizes import Size


@dataclass(frozen=True, slots=True, init=False)
class TensorInfo:
    """The shape and dtype of an array: all that an operator needs in order to validate a job."""

    shape: tuple[int, ...]
    dtype: DType

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike) -> None:
        try:
            given: Any = shape if type(shape) is tuple or isinstance(shape, Iterable) else (shape,)
            sizes: Any = tuple([size if type(size) is Size else operator.index(size) for size in given])
            object.__setattr__(self, "dtype", native(np.dtype(dtype)))
        except TypeError as error:
            raise InvalidJobError(f"TensorInfo({shape!r}, {dtype!r}): {error}") from None
        if any(size < 0 for size in sizes):
            raise InvalidJobError(f"TensorInfo: the shape {sizes} has a negative size")
        object.__setattr__(self, "shape", sizes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, *shape: int) -> TensorInfo:
        """The same elements in another shape. One size may be -1."""
        if shape == self.shape:
            return self
        known = math.prod(size for size in shape if size != -1)
        sizes = tuple(self.size // known if size == -1 and known else size for size in shape)
        if shape.count(-1) > 1 or math.prod(sizes) != self.size:
            raise InvalidJobError(f"cannot reshape {self.shape} to {shape}")
        return TensorInfo(sizes, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


class NumberInfo(TensorInfo):
    """Describes a number that is a job's input. A Python `bool`, `int` or `float` has NumPy's default dtype for it."""

    __slots__ = ()

    def __str__(self) -> str:
        kind = type(self.dtype.type().item())
        return f"a Python {kind.__name__}" if self.dtype == kind else f"a {self.dtype}"


NUMBER_INFOS: dict[type, TensorInfo] = {kind: NumberInfo((), kind) for kind in (bool, int, float)}
# NumPy's scalars too, which a user's kernel takes as numbers. To a pipeline they are arrays, as they are to NumPy.
SCALAR_INFOS = NUMBER_INFOS | {dtype.type: NumberInfo((), dtype) for dtype in C_TYPES if dtype.kind != "c"}


def info_of(array: Array) -> TensorInfo:
    return unchecked_info(array.shape, array.dtype if array.dtype.isnative else native(array.dtype))


def unchecked_info(shape: tuple[int, ...], dtype: DType) -> TensorInfo:
    """For a shape and a native dtype that are known to be valid. The checks would triple the cost."""
    info = object.__new__(TensorInfo)
    _set_shape(info, shape)
    _set_dtype(info, dtype)
    return info


_set_shape, _set_dtype = (vars(TensorInfo)[name].__set__ for name in ("shape", "dtype"))


class Space(IntEnum):
    INPUT = 0
    OUTPUT = 1
    SCRATCH = 2
    RESIDENT = 3


@dataclass(eq=False, slots=True)
class Storage:
    """Device memory that tensors point into, while a plan is being recorded."""

    space: Space
    nbytes: int
    offset: int = 0
    resident: Any = None  # the plan's description of a constant


@dataclass(frozen=True, slots=True)
class Tensor:
    """An array on the device, once for each of `jobs` jobs.

    Each job's copy is dense and in C order. `offset` and `job_stride` count elements; a tensor that
    all jobs share has a `job_stride` of 0. The storage starts on a multiple of `Target.alignment`.
    """

    info: TensorInfo
    storage: Storage
    jobs: int
    job_stride: int
    offset: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.info.shape

    @property
    def dtype(self) -> DType:
        return self.info.dtype

    @property
    def size(self) -> int:
        return self.info.size

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(self.info.ndim))

    @property
    def is_constant(self) -> bool:
        return self.storage.space is Space.RESIDENT

    @property
    def is_stackable(self) -> bool:
        """Whether the jobs lie end to end, as `stacked` needs."""
        return self.jobs == 1 or self.job_stride == self.size

    def reshape(self, *shape: int) -> Tensor:
        return Tensor(self.info.reshape(*shape), self.storage, self.jobs, self.job_stride, self.offset)

    def as_bytes(self) -> Tensor:
        scale = self.dtype.itemsize
        info = TensorInfo(self.info.nbytes, np.uint8)
        return Tensor(info, self.storage, self.jobs, self.job_stride * scale, self.offset * scale)

    def rows(self, start: int, stop: int) -> Tensor:
        """`[start:stop]` of each job's tensor."""
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        info = TensorInfo((max(stop - start, 0), *self.shape[1:]), self.dtype)
        return Tensor(info, self.storage, self.jobs, self.job_stride, self.offset + start * self.strides[0])

    def job(self, index: int) -> Tensor:
        """One job's tensor, as a batch of one."""
        return Tensor(self.info, self.storage, 1, 0, self.offset + index * self.job_stride)

    def stacked(self) -> Tensor:
        """All the jobs as one job, with a new first axis."""
        if not self.is_stackable:
            raise ValueError("the jobs of this tensor do not lie end to end")
        return Tensor(TensorInfo((self.jobs, *self.shape), self.dtype), self.storage, 1, 0, self.offset)
