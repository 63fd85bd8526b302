"""Puts a batch's tensors where a kernel that takes bare pointers can use them, and do no harm."""

from collections.abc import Collection, Sequence

from clspool.kernels.authoring.dtypes import name_of
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import round_up
from clspool.kernels.operators.custom.wiring import Wiring
from clspool.kernels.planning.plan import Argument, JobNumberArgument
from clspool.kernels.planning.recorder import PlanRecorder


class Pointers:
    """The tensors of one launch for all the jobs `together`, or else of one launch for each job.

    An input that is not `read_only` is copied, since it could be a constant, another step's input or the
    user's own array. Outputs are cleared, since an element that the kernel skips or adds to would otherwise
    show what an earlier job left there. With `is_stacked`, the kernel sees an axis for the jobs even if there is one.
    """

    def __init__(
        self,
        queue: PlanRecorder,
        wiring: Wiring,
        *,
        together: bool,
        is_stacked: bool,
        shared: Collection[int],
        read_only: Collection[int],
    ) -> None:
        self._queue = queue
        self._wiring = wiring
        self._together = together
        self._is_stacked = is_stacked
        self._shared = shared
        self._inputs = {at: tensor for at, tensor in enumerate(queue.inputs) if at not in wiring.in_place}
        self._copied_for_each_launch = set()
        for position, tensor in self._inputs.items():
            in_common = tensor.jobs == 1 and (position in shared or not together)
            jobs = 1 if in_common else queue.jobs
            if wiring.is_number(position, tensor.info):
                continue
            if in_common and position not in read_only:
                self._copied_for_each_launch.add(position)
            elif position not in read_only or not self._is_in_reach(tensor, jobs):
                self._inputs[position] = self._copy(tensor, jobs)
        self._outputs = [
            tensor if self._is_in_reach(tensor, queue.jobs) else self._scratch(tensor.info, queue.jobs)
            for tensor in queue.outputs
        ]
        for position, output in wiring.in_place.items():
            queue.private_copy(queue.inputs[position], self._outputs[output])
        for position, tensor in enumerate(self._outputs):
            if position not in wiring.in_place.values():
                queue.clear(tensor)

    def of_launch(
        self, launch: int, scratch: Sequence[TensorInfo]
    ) -> tuple[list[Argument], list[Tensor], list[Tensor]]:
        """Its arguments up to the scalars, and the tensors that it reads and writes."""
        queue, arguments, reads = self._queue, list[Argument](), []
        for position, tensor in self._inputs.items():
            original = queue.place_of(self._part(queue.inputs[position], launch))
            if self._wiring.is_number(position, tensor.info):
                arguments.append(JobNumberArgument(*original, name_of(tensor.dtype)))
                continue
            own = self._copy(tensor, 1) if position in self._copied_for_each_launch else self._part(tensor, launch)
            shape = own.shape if position in self._shared else self._shape(own)
            arguments.append(queue.pointer(own, shape, written=False, original=original))
            reads.append(own)

        writes = [self._part(tensor, launch) for tensor in self._outputs]
        arguments += [queue.pointer(tensor, self._shape(tensor), written=True) for tensor in writes]
        for info in scratch:
            writes.append(queue.scratch(info, jobs=1))
            queue.clear(writes[-1])
            arguments.append(queue.pointer(writes[-1], info.shape, written=True))
        return arguments, reads, writes

    def deliver(self) -> None:
        """After the last launch, copy the outputs that were written elsewhere to their place."""
        for written, output in zip(self._outputs, self._queue.outputs, strict=True):
            if written is not output:
                self._queue.private_copy(written, output)

    def _part(self, tensor: Tensor, launch: int) -> Tensor:
        return tensor if self._together else tensor.job(launch)

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        return (tensor.jobs, *tensor.shape) if self._is_stacked else tensor.shape

    def _is_in_reach(self, tensor: Tensor, jobs: int) -> bool:
        elements = self._queue.target.alignment // tensor.dtype.itemsize
        well_spaced = tensor.is_stackable if self._together else tensor.job_stride % elements == 0
        return tensor.jobs == jobs and tensor.offset % elements == 0 and well_spaced

    def _scratch(self, info: TensorInfo, jobs: int) -> Tensor:
        elements = 1 if self._together else self._queue.target.alignment // info.dtype.itemsize
        return self._queue.scratch(info, jobs=jobs, job_stride=round_up(info.size, elements))

    def _copy(self, tensor: Tensor, jobs: int) -> Tensor:
        copy = self._scratch(tensor.info, jobs)
        self._queue.private_copy(tensor, copy)
        return copy
