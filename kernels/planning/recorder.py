"""Makes a plan for a batch, by letting its operator record launches."""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from clspool.kernels.authoring.constant import Constant, table
from clspool.kernels.authoring.dtypes import C_TYPES, Array, name_of
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Operator, Recorder, Scalar
from clspool.kernels.authoring.program import LocalMemory, Program
from clspool.kernels.authoring.target import Choice, Target
from clspool.kernels.authoring.tensor import Space, Storage, Tensor, TensorInfo
from clspool.kernels.authoring.vectorisation import vectorise
from clspool.kernels.authoring.window import Dimension, Window, round_up
from clspool.kernels.planning.copies import place_in_storage
from clspool.kernels.planning.linker import Linker
from clspool.kernels.planning.plan import (
    Argument,
    Derived,
    Launch,
    NumberArgument,
    Plan,
    PointerArgument,
    ScalarArgument,
    TensorArgument,
    Uploaded,
)

Splitter: TypeAlias = Callable[[Window], Iterable[Window]]

_COPY = Path(__file__).with_name("copy.cl")
_CLEAR = Path(__file__).with_name("clear.cl")
_pack_window = struct.Struct("16q").pack


class Recording(NamedTuple):
    """A plan, the constants that its operators captured, and how each operator was configured."""

    plan: Plan
    captured: tuple[Constant, ...]
    configurations: tuple[Configuration, ...]


def record_plan(
    operator: Operator,
    target: Target,
    inputs: Sequence[TensorInfo],
    *,
    constants: Sequence[int] = (),
    jobs: int = 1,
    split: Splitter | None = None,
) -> Recording:
    """Plan a batch of `jobs`. `constants` are the positions of the inputs that are constant.

    With `split`, every operator runs on the sub-windows that it gives, in place of the whole.
    """
    planning = _Planning(target, split, given_constants=len(constants))
    linker = Linker(target.alignment)
    tensors = [
        _resident(info, Uploaded(constants.index(position), info.nbytes))
        if position in constants
        else _allocate(linker, Space.INPUT, info, jobs)
        for position, info in enumerate(inputs)
    ]
    outputs = [_allocate(linker, Space.OUTPUT, info, jobs) for info in operator.validate(*inputs)]
    planning.run(linker, operator, tensors, outputs)
    plan = linker.link([t.storage for t in tensors if not t.is_constant], [t.storage for t in outputs])
    if planning.derivations:
        plan = plan._replace(derivations=tuple(planning.derivations.items()))
    captured = tuple(constant for _, constant in planning.captured.values())
    return Recording(plan, captured, tuple(planning.configurations))


@dataclass
class _Planning:
    """What the recorders of one plan and of its derived plans share."""

    target: Target
    split: Splitter | None
    given_constants: int
    captured: dict[str, tuple[int, Constant]] = field(default_factory=dict)  # by key, with their positions
    zero_from: dict[Storage, int] = field(default_factory=dict)  # the byte from which a storage holds only zeros
    derivations: dict[str, Plan] = field(default_factory=dict)
    configurations: list[Configuration] = field(default_factory=list)

    def run(self, linker: Linker, op: Operator, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if not any(tensor.size for tensor in outputs):
            return
        for tensor in (*inputs, *outputs):
            if "fp64" not in self.target.features and C_TYPES[tensor.dtype].startswith("double"):
                raise op.refusal(f"this device has no {tensor.dtype}; use float32 or another device")
        target, configuration = self._configure(op, [tensor.info for tensor in inputs])
        self.configurations.append(configuration)
        start = linker.launch_count
        queue = self._record(op, PlanRecorder(self, linker, target, configuration, tuple(inputs), tuple(outputs)))
        # A `Window` is repeated for each job, but any other grid may have been written with one job in mind.
        if queue.jobs > 1 and queue._may_miss_jobs:
            linker.rewind(start)
            self.zero_from.clear()
            self._record_job_by_job(op, queue)

    def _record(self, op: Operator, queue: PlanRecorder) -> PlanRecorder:
        whole = queue.configuration.window
        for window in self.split(whole) if self.split else [whole]:
            if window is not whole and not whole.contains(window):
                raise ValueError(f"{window} is not a sub-window of {whole}")
            op.run(window, queue)
        return queue

    def _record_job_by_job(self, op: Operator, queue: PlanRecorder) -> None:
        inputs, outputs = ([queue._aligned(tensor) for tensor in tensors] for tensors in (queue.inputs, queue.outputs))
        for given, aligned in zip(queue.inputs, inputs, strict=True):
            if aligned is not given:
                queue.copy(given, aligned)
        for job in range(queue.jobs):
            parts = (tuple(tensor.job(job) for tensor in tensors) for tensors in (inputs, outputs))
            self._record(op, PlanRecorder(self, queue._linker, queue.target, queue.configuration, *parts))
        for given, aligned in zip(queue.outputs, outputs, strict=True):
            if aligned is not given:
                queue.copy(aligned, given)

    def _configure(self, op: Operator, inputs: Sequence[TensorInfo]) -> tuple[Target, Configuration]:
        """An operator whose program takes only small work-groups chooses again, as if the device did."""
        target = self.target
        while True:
            configuration = op.configure(target, *inputs)
            limited = target.for_program(configuration.program)
            if limited is target:
                return target, configuration
            target = limited


class PlanRecorder(Recorder):
    """The one `Recorder`. The methods that it adds are for `CustomKernel` alone."""

    def __init__(
        self,
        planning: _Planning,
        linker: Linker,
        target: Target,
        configuration: Configuration,
        inputs: tuple[Tensor, ...],
        outputs: tuple[Tensor, ...],
    ) -> None:
        self._planning = planning
        self._linker = linker
        self.target = target
        self.configuration = configuration
        self.inputs = inputs
        self.outputs = outputs
        self.jobs = outputs[0].jobs
        self._may_miss_jobs = False
        self._copying: tuple[object, object] | None = None

    def launch(
        self,
        kernel: str,
        grid: Window | Sequence[int],
        *,
        reads: Sequence[Tensor],
        writes: Sequence[Tensor],
        scalars: Sequence[Scalar] = (),
        local_size: Sequence[int] | None = None,
        program: Program | None = None,
        whole_batch: bool = False,
    ) -> None:
        if isinstance(grid, Window):
            z, y, x = (Dimension(0, 1),) * (3 - len(grid)) + grid.dimensions
            fields = [z.start, y.start, x.start, z.step, y.step, x.step, z.steps, y.steps, x.steps, *[0] * 7]
            window = [ScalarArgument("int64", _pack_window(*fields))]
            global_size: Sequence[int] = (x.steps, y.steps, z.steps * writes[0].jobs)
            local_size = (*(local_size or self._local_size(len(grid), program)), 1, 1)[:3]
        else:
            window, global_size = [], grid
            self._may_miss_jobs |= not whole_batch
            local_size = (*(local_size or self._local_size(len(grid), program)), 1, 1)[: len(grid)]
        rounded = tuple(round_up(int(size), group) for size, group in zip(global_size, local_size, strict=True))
        arguments = (*window, *map(self._tensor, (*reads, *writes)), *map(_scalar, scalars))
        self.add(Launch(self._program(program), kernel, rounded, tuple(local_size), arguments), reads, writes)

    def launch_plain(
        self,
        kernel: str,
        global_size: Sequence[int],
        *,
        reads: Sequence[Tensor],
        writes: Sequence[Tensor],
        scalars: Sequence[Scalar | Argument] = (),
        local_size: Sequence[int] | None = None,
        program: Program | None = None,
        whole_batch: bool = False,
    ) -> None:
        self._may_miss_jobs |= not whole_batch
        arguments = (
            *(self.pointer(tensor, tensor.shape, written=False) for tensor in reads),
            *(self.pointer(tensor, tensor.shape, written=True) for tensor in writes),
            *map(_scalar, scalars),
        )
        group = None if local_size is None else tuple(map(int, local_size))
        self.add(Launch(self._program(program), kernel, tuple(map(int, global_size)), group, arguments), reads, writes)

    def record(self, operator: Operator, *inputs: Tensor, outputs: Sequence[Tensor | None] = ()) -> tuple[Tensor, ...]:
        infos = operator.validate(*(tensor.info for tensor in inputs))
        given = [tensor for tensor in outputs if tensor is not None]
        if not given and all(tensor.is_constant for tensor in inputs):
            return self._derive(operator, inputs, infos)
        jobs = max(tensor.jobs for tensor in (*inputs, *given))
        results = tuple(
            tensor or self.scratch(info, jobs=jobs)
            for tensor, info in zip(outputs or [None] * len(infos), infos, strict=True)
        )
        if tuple(tensor.info for tensor in results) != infos:
            raise ValueError(f"{operator.label} gives {infos}, which the given outputs do not match")
        self._planning.run(self._linker, operator, inputs, results)
        return results

    def scratch(self, info: TensorInfo, *, jobs: int | None = None, job_stride: int | None = None) -> Tensor:
        return _allocate(self._linker, Space.SCRATCH, info, jobs or self.jobs, job_stride)

    def constant(self, array: Array | Constant) -> Tensor:
        value = array if isinstance(array, Constant) else table(array)
        captured = self._planning.captured
        position, _ = captured.setdefault(value.key, (self._planning.given_constants + len(captured), value))
        return _resident(value.info, Uploaded(position, value.info.nbytes))

    def copy(self, source: Tensor, destination: Tensor) -> None:
        nbytes, program = source.info.nbytes, load_program(self.target, _COPY, name="copy")
        self.launch(
            "copy",
            Window.over((nbytes,), (16,)),
            reads=[source.as_bytes()],
            writes=[destination.as_bytes()],
            scalars=[np.int64(nbytes)],
            local_size=_default_local_size(self.target.for_program(program), 1),
            program=program,
        )

    def private_copy(self, source: Tensor, destination: Tensor) -> None:
        """A `copy` to memory that holds nothing yet, which the linker may find needless."""
        self._copying = place_in_storage(source.as_bytes()), place_in_storage(destination.as_bytes())
        self.copy(source, destination)
        self._copying = None

    def clear(self, tensor: Tensor) -> None:
        """Set each job's tensor to zero."""
        storage, as_bytes, zero_from = tensor.storage, tensor.as_bytes(), self._planning.zero_from
        if as_bytes.offset >= zero_from.get(storage, math.inf):
            return
        # The first part of a storage to be cleared takes the others with it, as each may be one job's.
        is_first = not self._linker.has_seen(storage)
        if is_first and self._linker.start_as_zeros(storage):
            zero_from[storage] = 0
            return
        if is_first:
            as_bytes = Tensor(TensorInfo(storage.nbytes, np.uint8), storage, 1, 0)
        nbytes = as_bytes.size
        vectorisation = vectorise(self.target, as_bytes.dtype)
        self.launch(
            "clear",
            Window.over((nbytes,), (vectorisation.step,)),
            reads=[],
            writes=[as_bytes],
            scalars=[np.int64(nbytes)],
            program=load_program(self.target, _CLEAR, name="clear", defines=vectorisation.defines),
            local_size=vectorisation.local_size,
        )
        if is_first:
            zero_from[storage] = 0

    def place_of(self, tensor: Tensor) -> tuple[int, int]:
        """Its slot, and its offset there in bytes."""
        return self._linker.slot(tensor.storage), tensor.offset * tensor.dtype.itemsize

    def pointer(
        self, tensor: Tensor, shape: tuple[int, ...], *, written: bool, original: tuple[int, int] | None = None
    ) -> PointerArgument:
        slot, offset = self.place_of(tensor)
        if offset % self.target.alignment:
            raise ValueError(f"a bare pointer must start on a multiple of {self.target.alignment} bytes")
        nbytes = tensor.stacked().info.nbytes
        return PointerArgument(slot, name_of(tensor.dtype), offset, nbytes, written, shape, original)

    def add(self, launch: Launch, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        zero_from = self._planning.zero_from
        for tensor in writes:
            if tensor.storage in zero_from:
                end = (tensor.offset + (tensor.jobs - 1) * tensor.job_stride + tensor.size) * tensor.dtype.itemsize
                zero_from[tensor.storage] = max(zero_from[tensor.storage], end)
        if all(launch.global_size):
            self._linker.add(launch, [each.storage for each in reads], [each.storage for each in writes], self._copying)

    def _aligned(self, tensor: Tensor) -> Tensor:
        """The tensor if a bare pointer can point to each of its jobs, or else scratch memory where one can."""
        elements = self.target.alignment // tensor.dtype.itemsize
        if tensor.job_stride % elements == 0:
            return tensor
        return self.scratch(tensor.info, jobs=tensor.jobs, job_stride=round_up(tensor.size, elements))

    def _derive(self, op: Operator, inputs: Sequence[Tensor], infos: Sequence[TensorInfo]) -> tuple[Tensor, ...]:
        linker = Linker(self.target.alignment)
        outputs = [_allocate(linker, Space.OUTPUT, info, 1) for info in infos]
        self._planning.run(linker, op, inputs, outputs)
        plan = linker.link([], [tensor.storage for tensor in outputs])
        sources = {
            position
            for resident in plan.residents
            for position in ([resident.constant] if isinstance(resident, Uploaded) else resident.constants)
        }
        digest = hashlib.blake2b(repr(plan).encode(), digest_size=16).hexdigest()
        self._planning.derivations[digest] = plan
        derived = Derived(digest, plan.output_bytes, tuple(sorted(sources)))
        return tuple(_resident(tensor.info, derived, tensor.storage.offset) for tensor in outputs)

    def _program(self, program: Program | None) -> Program:
        program = program or self.configuration.program
        if program is None:
            raise ValueError("a launch needs a program, of its own or from the operator's Configuration")
        return program

    def _local_size(self, ndim: int, program: Program | None) -> tuple[int, ...]:
        target = self.target.for_program(program)
        tuned = self.target.tuning.get(self.configuration.config_id, Choice()).local_size
        if tuned and math.prod(tuned) <= target.max_local_size:
            return tuned
        return self.configuration.local_size or _default_local_size(target, ndim)

    def _tensor(self, tensor: Tensor) -> TensorArgument:
        layout = (tensor.job_stride, *(0, 0, 0, 0, *tensor.strides)[-4:])
        slot = self._linker.slot(tensor.storage)
        return TensorArgument(slot, name_of(tensor.dtype), tensor.dtype.itemsize, tensor.offset, layout)


def _default_local_size(target: Target, ndim: int) -> tuple[int, ...]:
    # Never fitted to the grid: PoCL compiles a kernel again for each new local size.
    items = min(64 if target.is_cpu else 128, target.max_local_size)
    return (items,) if target.is_cpu or ndim == 1 or items < 32 else (32, items // 32)


def _allocate(linker: Linker, space: Space, info: TensorInfo, jobs: int, job_stride: int | None = None) -> Tensor:
    job_stride = info.size if job_stride is None else job_stride
    storage = linker.allocate(space, ((jobs - 1) * job_stride + info.size) * info.dtype.itemsize)
    return Tensor(info, storage, jobs, job_stride if jobs > 1 else 0)


def _resident(info: TensorInfo, resident: Uploaded | Derived, offset: int = 0) -> Tensor:
    return Tensor(info, Storage(Space.RESIDENT, info.nbytes, offset, resident), jobs=1, job_stride=0)


def _scalar(value: Scalar | Argument) -> Argument:
    if isinstance(value, LocalMemory | ScalarArgument | NumberArgument):
        return value
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"the scalar {value!r} needs a size: pass a NumPy scalar, such as np.int32({value!r})")
    return ScalarArgument(name_of(value.dtype), value.tobytes())
