"""Arrays that stay on the device from job to job."""

import hashlib
import itertools

import numpy as np

from clspool.kernels.authoring.dtypes import Array, DType, as_array, native
from clspool.kernels.authoring.tensor import TensorInfo

next_serial = itertools.count().__next__


class Constant:
    """A read-only copy of an array, which stays on the devices from job to job. `clspool.constant` makes one.

    Attributes
    ----------
    array : ndarray
        The copy on the host, whose `shape` and `dtype` the constant also has.
    key : str
        The name by which devices know it.
    serial : int
        It is higher for a newer constant.
    """

    __slots__ = ("__weakref__", "array", "info", "key", "serial")

    def __init__(self, array: Array, key: str) -> None:
        self.array = array
        self.info = TensorInfo(array.shape, array.dtype)
        self.key = key
        self.serial = next_serial()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.info.shape

    @property
    def dtype(self) -> DType:
        return self.info.dtype

    def __reduce__(self) -> tuple[object, ...]:
        # Keys are unique only within a process, so a copy elsewhere takes a new one.
        return constant, (self.array,)

    def __repr__(self) -> str:
        return f"<constant {self.info}>"


def constant(array: Array | Constant) -> Constant:
    """Make an input that stays on the device from job to job, such as weights.

    Parameters
    ----------
    array : array
        It is copied, so later changes are not seen.

    Returns
    -------
    Constant
        It is uploaded once to each device, and freed with its last reference.

    Examples
    --------
    >>> weights = clspool.constant(np.float32([[10], [20]]))
    >>> [engine.run(k.MatMul(), np.float32([[x, 1]]), weights).item() for x in (1, 2)]
    [30.0, 40.0]
    """
    if isinstance(array, Constant):
        return array
    return Constant(_snapshot(array), str(next_serial()))


def table(array: Array) -> Constant:
    """A constant whose key is a hash of its content, so that plans that compute equal tables share one upload."""
    snapshot = _snapshot(array)
    return Constant(snapshot, hashlib.sha256(snapshot.data).hexdigest())


def _snapshot(array: Array) -> Array:
    array = as_array(array, "the constant")
    snapshot = np.array(array, dtype=native(array.dtype), order="C")
    snapshot.flags.writeable = False
    return snapshot
