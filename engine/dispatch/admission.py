"""Validates jobs, once for each signature."""

import traceback
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from clspool.engine.jobs import Input
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.caches import PerOperator, RecentlyUsed, arguments_of, array_bytes
from clspool.kernels.authoring.constant import Constant, next_serial
from clspool.kernels.authoring.dtypes import C_TYPES, Array, as_array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph.pipeline import Pipeline
from clspool.schedules.records import Group
from clspool.workers.runner import JobSignature

_SIGNATURES_FOR_AN_OPERATOR = 1024

_RAISED_IN = "Raised in:\n"


class ConstantInfo(NamedTuple):
    """A `Constant` without its data."""

    key: str
    serial: int
    nbytes: int


class JobType(NamedTuple):
    """What all the jobs of a group have in common. It refers to no operator or constant, so caching it frees both."""

    signature: JobSignature
    group: Group
    constants: tuple[ConstantInfo, ...]  # among the inputs, and those that the operator holds


class ValidJob(NamedTuple):
    """One valid job, with its arrays apart from its constants."""

    operator: Operator
    type: JobType
    constants: tuple[Constant, ...]
    arrays: list[Array]

    def columns(self) -> list[list[Array]]:
        """Its arrays as the columns of a batch of one."""
        return [[array] for array in self.arrays]

    def inputs(self) -> list[Input]:
        constants, arrays, signature = iter(self.constants), iter(self.arrays), self.type.signature
        return [next(constants) if i in signature.constants else next(arrays) for i in range(len(signature.inputs))]


class InvalidJob(NamedTuple):
    """A refused job. `nbytes` are those of its inputs, which a user's own exception may refer to."""

    error: Exception
    nbytes: int

    @classmethod
    def because(cls, error: Exception, inputs: Iterable[object]) -> "InvalidJob":
        _replace_tracebacks_by_notes(error)
        arrays = (value.array if isinstance(value, Constant) else value for value in inputs)
        return cls(error, sum(array.nbytes for array in arrays if isinstance(array, np.ndarray)))


def _replace_tracebacks_by_notes(error: BaseException | None) -> None:
    """A traceback's frames would keep the job's inputs and operator for as long as the error is kept."""
    while error and error.__traceback__:
        frames = [
            (frame, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not frame.f_globals.get("__name__", "").startswith("clspool.")
        ]
        if frames and not any(note.startswith(_RAISED_IN) for note in getattr(error, "__notes__", ())):
            error.add_note(_RAISED_IN + "".join(traceback.StackSummary.extract(iter(frames)).format()).rstrip())
        error.__traceback__, error = None, error.__cause__ or error.__context__


@dataclass
class _Known:
    serial: int = field(default_factory=next_serial)
    shapes: RecentlyUsed[Hashable, JobType] = field(default_factory=lambda: RecentlyUsed(_SIGNATURES_FOR_AN_OPERATOR))


class Admission:
    def __init__(self) -> None:
        self._known = PerOperator(_Known)

    def admit(self, operator: Operator, inputs: Sequence[Input]) -> ValidJob:
        """Raises `InvalidJobError`, or whatever a user's pipeline or operator raises."""
        known = self._known_of(operator)
        arrays: list[Array] = []
        constants: list[Constant] = []
        key: list[Hashable] = []
        for position, value in enumerate(inputs):
            if isinstance(value, Constant):
                constants.append(value)
                key.append(value.key)
                continue
            if type(value) is not np.ndarray or value.dtype not in C_TYPES:
                value = as_array(value, f"{operator.label}: input {position}")
            arrays.append(value)
            # Byte order is in the key, so that staging can judge a whole batch by its first job.
            key.append((value.shape, value.dtype))
        shape = known.shapes.get(tuple(key)) or known.shapes.put(tuple(key), _validate(operator, inputs, known.serial))
        return ValidJob(operator, shape, tuple(constants), arrays)

    def _known_of(self, operator: Operator) -> _Known:
        check_operator(operator)
        try:
            return self._known[operator]
        except TypeError as error:
            raise operator.refusal(f"an operator and its arguments must be hashable ({error})") from None


def check_operator(operator: object) -> None:
    if isinstance(operator, Operator):
        return
    if isinstance(operator, type) and issubclass(operator, Operator):
        raise InvalidJobError(f"{operator.__name__} is a class; pass an instance, such as {operator.__name__}()")
    hint = "; decorate it with @clspool.kernels.pipeline" if callable(operator) else ""
    raise InvalidJobError(f"the operator is a {type(operator).__name__}, not a clspool operator{hint}")


def _validate(operator: Operator, inputs: Sequence[Input], serial: int) -> JobType:
    infos = tuple(TensorInfo(value.shape, value.dtype) for value in inputs)
    outputs = operator.validate(*infos)
    if not (isinstance(outputs, tuple) and outputs and all(isinstance(info, TensorInfo) for info in outputs)):
        raise operator.refusal(f"validate returned {outputs!r}; it must return a tuple of TensorInfo")
    constants = tuple(position for position, value in enumerate(inputs) if isinstance(value, Constant))
    all_bytes = sum(info.nbytes for info in (*infos, *outputs))
    job_bytes = all_bytes - sum(infos[position].nbytes for position in constants)
    kind = serial, job_bytes.bit_length(), all_bytes.bit_length(), *(info.dtype.num for info in infos)
    owned = operator.constants(*infos) if isinstance(operator, Pipeline) else arguments_of(operator)
    held = {ConstantInfo(c.key, c.serial, c.array.nbytes) for c in (*inputs, *owned) if isinstance(c, Constant)}
    if nbytes := array_bytes(operator, constants=False):
        held.add(ConstantInfo(f"operator {serial}", serial, nbytes))
    return JobType(JobSignature(infos, constants, outputs), Group(next_serial(), kind, job_bytes), tuple(held))
