"""A job for a channel, and the options that every job has."""

import math
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import trio

from clspool.errors import InvalidJobError, JobTimeoutError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator

Input: TypeAlias = Array | Constant
# What users may pass: also any array in host memory that has `__array__`, DLPack or the buffer protocol.
InputLike: TypeAlias = Any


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

    def timeout_error(self, operator: Operator) -> JobTimeoutError:
        return JobTimeoutError(f"{operator.label} did not end within its timeout of {self.timeout:g} s")


class Job:
    """An operator and its inputs, to send to a `JobChannel`.

    Parameters
    ----------
    op : Operator
        What to compute.
    *inputs : array or Constant
        The operator's inputs.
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
        op: Operator,
        *inputs: InputLike,
        id: Any = None,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.id = id
        self.priority = priority
        self.timeout = timeout
        self.copy = copy

    def __repr__(self) -> str:
        return f"<Job {self.id!r}: {self.op!r} on {len(self.inputs)} inputs>"
