"""Validates jobs, once for each signature."""

import threading
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np

from clspool.engine.jobs import Input
from clspool.engine.stored import StoredArray, as_stored
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.caches import PerOperator, arguments_of, array_bytes
from clspool.kernels.authoring.constant import Constant, next_serial
from clspool.kernels.authoring.dtypes import C_TYPES, Array, as_array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import NUMBER_INFOS, SCALAR_INFOS, TensorInfo, info_of
from clspool.kernels.operators.custom.custom_kernel import CustomKernel
from clspool.kernels.operators.custom.small_jobs import SMALL_JOB_BYTES
from clspool.kernels.operators.custom.values import as_number
from clspool.kernels.tracing.number_uses import Numbers
from clspool.kernels.tracing.pipeline import Pipeline
from clspool.kernels.tracing.status import JobStatus
from clspool.kernels.tracing.traces import Trace
from clspool.schedules.records import Group
from clspool.workers.host_batch import JobSignature

_SIGNATURES_FOR_AN_OPERATOR = 8192
_SMALLEST_SIZE_CLASS = 16  # all the jobs of an operator up to 2**16 bytes share batches
_WIDE_SIZE_CLASSES = 22  # up to this one, jobs that may share launches share batches within a factor of four, not two
_NUMBER_BYTES = 8

_nbytes = attrgetter("nbytes")
_RAISED_IN = "Raised in:\n"


class ConstantInfo(NamedTuple):
    """A `Constant` without its data."""

    key: str
    serial: int
    nbytes: int


class JobType(NamedTuple):
    """What all the jobs of one shape have in common. It refers to no operator or constant, so caching it frees both."""

    signature: JobSignature
    group: Group
    job_bytes: int  # of its outputs, and its inputs that are not constant
    constants: tuple[ConstantInfo, ...]  # among the inputs, and those that the operator holds
    # These are as in a pipeline's `Trace`. With a `status`, the last of the signature's outputs is not the user's.
    names: tuple[str, ...] | None = None
    status: JobStatus | None = None
    numbers: Numbers | None = None
    is_stored: bool = False  # an input is a `StoredArray`, which must be read before a worker gets it

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """Those that the user gets, before any is trimmed."""
        return self.signature.outputs[:-1] if self.status else self.signature.outputs


class ValidJob(NamedTuple):
    """One valid job, with its arrays and numbers apart from its constants."""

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


class UntracedError(Exception):
    """A pipeline's function must run first, which may take long."""


@dataclass
class _Known:
    """What is known of one operator. Its dicts are emptied when they are full, which is safe from any thread."""

    is_pipeline: bool = False  # `isinstance` is slow for an abstract class
    takes_scalars: bool = False  # as a user's kernel does, to which NumPy's are numbers too
    serial: int = field(default_factory=next_serial)
    types: dict[Hashable, JobType] = field(default_factory=dict)
    groups: dict[Hashable, Group] = field(default_factory=dict)
    held: tuple[ConstantInfo, ...] | None = None


class Admission:
    """Safe from several threads."""

    def __init__(self) -> None:
        self._known = PerOperator(_Known)
        self._lock = threading.Lock()
        self._latest: tuple[Callable[[], Operator | None], _Known] = (lambda: None, _Known())

    def admit(self, operator: Operator, inputs: Sequence[object], *, may_trace: bool = True) -> ValidJob:
        """Raises `InvalidJobError`, whatever a user's pipeline or operator raises, or else `UntracedError`."""
        latest, known = self._latest
        if operator is None or latest() is not operator:
            known = self._known_of(operator)
        arrays: list[Array] = []
        constants: tuple[Constant, ...] = ()
        key: list[Hashable] = []
        for value in inputs:
            if type(value) is not np.ndarray or value.dtype not in C_TYPES:
                if isinstance(value, Constant):
                    constants += (value,)
                    key += None, value.key
                    continue
                if known.is_pipeline and type(value) in NUMBER_INFOS:
                    arrays.append(value)  # type: ignore[arg-type]
                    key += (), type(value).__name__
                    continue
                name = f"{operator.label}: input {len(key) // 2}"
                if known.takes_scalars and (number := as_number(value, name)) is not None:
                    arrays.append(number)
                    key += (number.shape, number.dtype) if type(number) is np.ndarray else ((), type(number).__name__)
                    continue
                if stored := as_stored(value, name):
                    arrays.append(cast(Array, stored))
                    key += stored.shape, (StoredArray, stored.dtype)
                    continue
                value = as_array(value, name)
            arrays.append(value)
            # Byte order is in the key, so that staging can judge a whole batch by its first job.
            key += value.shape, value.dtype
        job_type = known.types.get(shapes := tuple(key))
        if job_type is None:
            if len(known.types) >= _SIGNATURES_FOR_AN_OPERATOR:
                known.types, known.groups = {}, {}
            job_type = known.types[shapes] = _validate(operator, shapes, arrays, constants, known, may_trace)
        if job_type.numbers:
            job_type.numbers.check(inputs)
        return ValidJob(operator, job_type, constants, arrays)

    def in_memory(self, job: ValidJob) -> ValidJob:
        """The same job with its stored arrays read whole, which may take long."""
        if not job.type.is_stored:
            return job
        return self.admit(
            job.operator, [np.asarray(each) if isinstance(each, StoredArray) else each for each in job.inputs()]
        )

    def _known_of(self, operator: Operator) -> _Known:
        check_operator(operator)
        try:
            with self._lock:
                known = self._known[operator]
        except TypeError as error:
            raise operator.refusal(f"an operator and its arguments must be hashable ({error})") from None
        known.is_pipeline = isinstance(operator, Pipeline)
        known.takes_scalars = isinstance(operator, CustomKernel) and operator.takes_numbers
        self._latest = weakref.ref(operator), known
        return known


def check_operator(operator: object) -> None:
    if isinstance(operator, Operator):
        return
    if isinstance(operator, type) and issubclass(operator, Operator):
        raise InvalidJobError(f"{operator.__name__} is a class; pass an instance, such as {operator.__name__}()")
    hint = "; decorate it with @clspool.kernels.pipeline" if callable(operator) else ""
    raise InvalidJobError(f"the operator is a {type(operator).__name__}, not a clspool operator{hint}")


def _validate(
    operator: Operator,
    key: tuple[Hashable, ...],
    arrays: list[Array],
    constants: tuple[Constant, ...],
    known: _Known,
    may_trace: bool,
) -> JobType:
    """`key` has two entries for each input: an array's shape and dtype, or `None` and a constant's key."""
    infos = [SCALAR_INFOS.get(type(each)) or info_of(each) for each in arrays]
    job_bytes = sum([getattr(each, "nbytes", _NUMBER_BYTES) for each in arrays])
    positions: tuple[int, ...] = ()
    if constants:
        positions = tuple(position for position, shape in enumerate(key[::2]) if shape is None)
        for position, constant in zip(positions, constants, strict=True):
            infos.insert(position, constant.info)
    call = operator.checked_call(infos) if type(operator) is CustomKernel and not operator.batched else None
    trace = None
    if known.is_pipeline:
        trace, outputs = _trace(cast(Pipeline, operator), infos, may_trace)
    else:
        outputs = call.outputs if call else _checked_outputs(operator, infos)
    job_bytes = job_bytes + sum(map(_nbytes, outputs)) or 1

    size_class = max((job_bytes - 1).bit_length(), _SMALLEST_SIZE_CLASS)
    if size_class < _WIDE_SIZE_CLASSES and (trace or operator.takes_any_size):
        size_class += size_class % 2
    group_key: Hashable = size_class, key[1::2], trace and (len(outputs), trace.names, trace.status)
    group = known.groups.get(group_key)
    if group is None:
        constant_bytes = sum(constant.array.nbytes for constant in constants)
        kind = known.serial, constant_bytes.bit_length(), *(info.dtype.num for info in infos)
        group = known.groups[group_key] = Group(next_serial(), kind, size_class)

    if known.held is None:
        known.held = _infos_of(each for each in arguments_of(operator) if isinstance(each, Constant))
        if nbytes := array_bytes(operator, constants=False):
            known.held += (ConstantInfo(f"operator {known.serial}", known.serial, nbytes),)
    if trace:
        constants += trace.constants
    held = tuple({*known.held, *_infos_of(constants)}) if constants else known.held
    is_small = call and job_bytes + sum(map(_nbytes, call.scratch)) <= SMALL_JOB_BYTES
    signature = JobSignature(tuple(infos), positions, outputs, call if is_small else None)
    is_stored = StoredArray in map(type, arrays)
    if trace:
        return JobType(signature, group, job_bytes, held, trace.names, trace.status, trace.numbers, is_stored)
    return JobType(signature, group, job_bytes, held, is_stored=is_stored)


def _trace(pipeline: Pipeline, inputs: Sequence[TensorInfo], may_trace: bool) -> tuple[Trace, tuple[TensorInfo, ...]]:
    found = pipeline.trace(inputs) if may_trace else pipeline.traces.find(inputs)
    if found is None:
        raise UntracedError
    return found


def _checked_outputs(operator: Operator, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
    outputs = operator.validate(*inputs)
    if not (isinstance(outputs, tuple) and outputs and all(isinstance(info, TensorInfo) for info in outputs)):
        raise operator.refusal(f"validate returned {outputs!r}; it must return a tuple of TensorInfo")
    return outputs


def _infos_of(constants: Iterable[Constant]) -> tuple[ConstantInfo, ...]:
    return tuple({ConstantInfo(each.key, each.serial, each.array.nbytes) for each in constants})
