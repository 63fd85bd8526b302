"""Puts a batch's tensors where a kernel that takes bare pointers can use them, and do no harm."""

from collections.abc import Collection

from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import round_up
from clspool.kernels.planning.recorder import PlanRecorder


class Pointers:
    """The tensors of one launch for all the jobs `together`, or else of one launch for each job.

    An input that is not `read_only` is copied, since it could be a constant, another step's input or the
    user's own array. Outputs are cleared, since an element that the kernel skips or adds to would otherwise
    show what an earlier job left there.
    """

    def __init__(
        self, queue: PlanRecorder, *, together: bool, shared: Collection[int], read_only: Collection[int]
    ) -> None:
        self._queue = queue
        self._together = together
        self._inputs = list(queue.inputs)
        self._copied_for_each_launch = set()
        for position, tensor in enumerate(queue.inputs):
            in_common = tensor.jobs == 1 and (position in shared or not together)
            jobs = 1 if in_common else queue.jobs
            if in_common and position not in read_only:
                self._copied_for_each_launch.add(position)
            elif position not in read_only or not self._is_in_reach(tensor, jobs):
                self._inputs[position] = self._copy(tensor, jobs)
        self._outputs = [
            tensor if self._is_in_reach(tensor, queue.jobs) else self._scratch(tensor.info, queue.jobs)
            for tensor in queue.outputs
        ]
        for tensor in self._outputs:
            queue.clear(tensor)

    def inputs(self, launch: int) -> list[Tensor]:
        return [
            self._copy(tensor, 1) if position in self._copied_for_each_launch else self._part(tensor, launch)
            for position, tensor in enumerate(self._inputs)
        ]

    def outputs(self, launch: int) -> list[Tensor]:
        return [self._part(tensor, launch) for tensor in self._outputs]

    def deliver(self) -> None:
        """After the last launch, copy the outputs that were written elsewhere to their place."""
        for written, output in zip(self._outputs, self._queue.outputs, strict=True):
            if written is not output:
                self._queue.copy(written, output)

    def _part(self, tensor: Tensor, launch: int) -> Tensor:
        return tensor if self._together else tensor.job(launch)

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
