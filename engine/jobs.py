"""A job for a channel, and the options that every job has."""

import math
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import trio

from clspool.errors import InvalidJobError, JobTimeoutError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo

Input: TypeAlias = Array | Constant
# What users may pass: also a Python number, any array in host memory with `__array__`, DLPack or a buffer, and one that
# is read by slicing.
InputLike: TypeAlias = Any
# A NumPy array or one that is written by slicing, such as Zarr's; a tuple or dict of those; or `None`.
Out: TypeAlias = Any


def example_of(value: InputLike | TensorInfo) -> InputLike:
    """Zeros that take no memory for a `TensorInfo`, and any other input as it is."""
    return np.broadcast_to(np.zeros((), value.dtype), value.shape) if isinstance(value, TensorInfo) else value


class Options(NamedTuple):
    """`timeout` counts from submission, or with `from_start`, as in a `map`, from when the job reaches a worker."""

    priority: float = 0
    timeout: float | None = None
    copy: bool = False
    from_start: bool = False

    def check(self) -> None:
        if not (type(self.priority) is int or isinstance(self.priority, Real)) or not math.isfinite(self.priority):
            raise InvalidJobError(f"priority is {self.priority!r}; it must be a finite number")
        if self.timeout is not None and not (isinstance(self.timeout, Real) and self.timeout >= 0):
            raise InvalidJobError(f"timeout is {self.timeout!r}; it must be None or seconds, 0 or more")

    def deadline(self) -> float:
        """For a job that is submitted now."""
        return math.inf if self.timeout is None or self.from_start else trio.current_time() + self.timeout

    @property
    def time_limit(self) -> float:
        return float(self.timeout) if self.timeout is not None and self.from_start else math.inf

    def timeout_error(self, label: str) -> JobTimeoutError:
        return JobTimeoutError(f"{label} did not end within its timeout of {self.timeout:g} s")


class Job:
    """An operator and its inputs, to send to a `JobChannel`.

    Parameters
    ----------
    op : Operator or str
        What to compute. On a `Connection`, it is the name that the server has for that.
    *inputs : array, Constant or number
        The operator's inputs. Only a pipeline, and a `CustomKernel` with `arguments`, take Python numbers.
    id : any msgpack value, optional
        Comes back with the result. By default it is the job's position in its channel.
    priority : float
        Higher goes first.
    timeout : float, optional
        Seconds from when it is sent, after which it fails with `JobTimeoutError`.
    copy : bool
        Snapshot the inputs when it is sent. Otherwise they are borrowed until the result arrives.
    """

    __slots__ = ("copy", "id", "inputs", "op", "priority", "timeout")

    def __init__(
        self,
        op: Operator | str,
        *inputs: InputLike,
        id: Any = None,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
    ) -> None:
        self.op: Any = op
        self.inputs = inputs
        self.id = id
        self.priority = priority
        self.timeout = timeout
        self.copy = copy

    def __repr__(self) -> str:
        return f"<Job {self.id!r}: {self.op!r} on {len(self.inputs)} inputs>"
