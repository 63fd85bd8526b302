"""Copies between users' arrays and a batch's blocks."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.planning.plan import Plan, Slot
from clspool.workers.memory.pool import Block, HostPool

Column: TypeAlias = Sequence[Array]  # one input or output of every job in a batch

# Under this, an upload of its own costs more than a copy into the batch's.
SMALLEST_DIRECT_UPLOAD = 256 << 10
# Under this, giving up the GIL for a copy costs more than the copy.
_TINY_JOB = 16 << 10
# Under this, a batch's results are copied rather than made to hold a block.
_TINY_OUTPUT = 64 << 10
_BYTES_FOR_A_THREAD = 4 << 20


class Upload(NamedTuple):
    """`nbytes` from `start` in a host block, to `offset` in the batch's input."""

    block: Block
    start: int
    nbytes: int
    offset: int


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Stager:
    """One thread copies at a tenth of a GPU link's rate, so large copies are shared among several."""

    def __init__(self, pool: HostPool) -> None:
        self._pool = pool
        self._helpers = min(usable_cores() // 2, 6)
        self._threads = ThreadPoolExecutor(max(2 * self._helpers, 1), "clspool-staging")

    def stage(self, plan: Plan, infos: Sequence[TensorInfo], columns: Sequence[Column], block: Block) -> list[Upload]:
        """Gather the inputs in `block`, but for those that are pinned already."""
        direct: list[Upload] = []
        staged: list[Upload] = []
        copies: list[tuple[Array, Array]] = []
        for position, info, column in zip(plan.inputs, infos, columns, strict=True):
            slot = plan.slots[position]
            if not slot.nbytes:
                continue
            if uploads := self._direct_uploads(slot, column):
                direct += uploads
                continue
            staged.append(Upload(block, slot.offset, slot.nbytes, slot.offset))
            if not _write_tiny(block, slot, column):
                copies += zip(_jobs(block.array, slot, info, len(column)), column, strict=True)
        self._copy(copies)
        if staged and not direct:
            return [Upload(block, 0, plan.input_bytes, 0)]
        return staged + direct

    def collect(self, plan: Plan, infos: Sequence[TensorInfo], jobs: int, block: Block) -> list[Column]:
        """The outputs of each job. Takes over `block`."""
        slots = [plan.slots[position] for position in plan.outputs]

        def views(memory: Array) -> list[Column]:
            return [_jobs(memory, slot, info, jobs) for slot, info in zip(slots, infos, strict=True)]

        if plan.output_bytes > _TINY_OUTPUT and self._pool.can_lease:
            return views(self._pool.lease(block))
        try:
            if plan.output_bytes <= _TINY_OUTPUT:
                return views(np.frombuffer(bytearray(block.array[: plan.output_bytes].data), np.uint8))
            # Each result owns its memory, so one that is kept holds nothing else.
            columns: list[Column] = [[np.empty(info.shape, info.dtype) for _ in range(jobs)] for info in infos]
            pairs = zip(columns, views(block.array), strict=True)
            self._copy([pair for fresh, pinned in pairs for pair in zip(fresh, pinned, strict=True)])
            return columns
        finally:
            self._pool.give_back(block)

    def close(self) -> None:
        self._threads.shutdown()

    def _direct_uploads(self, slot: Slot, column: Column) -> list[Upload]:
        nbytes = slot.nbytes // len(column)
        uploads: list[Upload] = []
        for job, array in enumerate(column):
            place = self._pool.locate(array) if nbytes >= SMALLEST_DIRECT_UPLOAD else None
            if place is None:
                return []
            if uploads and place == (uploads[-1].block, uploads[-1].start + uploads[-1].nbytes):
                uploads[-1] = uploads[-1]._replace(nbytes=uploads[-1].nbytes + nbytes)
            else:
                uploads.append(Upload(*place, nbytes, slot.offset + job * nbytes))
        return uploads

    def _copy(self, copies: list[tuple[Array, Array]]) -> None:
        total = sum(destination.nbytes for destination, _ in copies)
        threads = min(self._helpers, round(total / _BYTES_FOR_A_THREAD))
        if threads < 2:
            _copy_all(copies)
            return
        parts = [part for pair in copies for part in _split(*pair, round(threads * pair[0].nbytes / total))]
        futures = [self._threads.submit(_copy_all, parts[index::threads]) for index in range(1, threads)]
        try:
            _copy_all(parts[::threads])
        finally:
            errors = [future.exception() for future in futures]
        if error := next(filter(None, errors), None):
            raise error


def _jobs(memory: Array, slot: Slot, info: TensorInfo, jobs: int) -> list[Array]:
    stack: Array = np.ndarray((jobs, *info.shape), info.dtype, memory, slot.offset)
    # Iterating would turn 0-d arrays into scalars.
    return list(stack) if info.shape else [stack[job, ...] for job in range(jobs)]


def _write_tiny(block: Block, slot: Slot, column: Column) -> bool:
    """The fast path for tiny arrays that are dense and native. The jobs of a batch agree on byte order."""
    if column[0].nbytes > _TINY_JOB or not column[0].dtype.isnative:
        return False
    block.memory.seek(slot.offset)
    try:
        deque(map(block.memory.write, column), maxlen=0)  # type: ignore[arg-type]
    except (ValueError, BufferError):
        return False
    return block.memory.tell() == slot.offset + slot.nbytes


def _split(destination: Array, source: Array, parts: int) -> list[tuple[Array, Array]]:
    if parts < 2:
        return [(destination, source)]
    axis = next((axis for axis, size in enumerate(source.shape) if size >= parts), 0)
    return list(zip(np.array_split(destination, parts, axis), np.array_split(source, parts, axis), strict=True))


def _copy_all(copies: Sequence[tuple[Array, Array]]) -> None:
    for destination, source in copies:
        destination[...] = source
