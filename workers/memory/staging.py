"""Copies between users' arrays and a batch's blocks."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo, info_of
from clspool.kernels.operators.custom.small_jobs import SMALL_JOB_BYTES
from clspool.workers.memory.pool import Block, HostPool

Column: TypeAlias = Sequence[Array]  # one input or output of every job in a batch
Stack: TypeAlias = tuple[int, TensorInfo, int]  # like arrays end to end in a block: their offset, kind and number

# Under this, an upload of its own costs more than a copy into the batch's.
SMALLEST_DIRECT_UPLOAD = 2 * SMALL_JOB_BYTES
# Under this, giving up the GIL for a copy costs more than the copy. So it does for a larger array that is alone
# in its column, as those of unlike jobs are, since each has its set-up too.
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


def is_worth_reading_in_place(array: Array) -> bool:
    flags = array.flags
    return array.nbytes >= SMALLEST_DIRECT_UPLOAD and flags.c_contiguous and flags.aligned and array.dtype.isnative


class Stager:
    """One thread copies at a tenth of a GPU link's rate, so large copies are shared among several."""

    def __init__(self, pool: HostPool) -> None:
        self._pool = pool
        self._helpers = min(usable_cores() // 2, 6)
        self._threads = ThreadPoolExecutor(max(2 * self._helpers, 1), "clspool-staging")

    def stage(self, inputs: Sequence[tuple[int, Column]], nbytes: int, block: Block) -> list[Upload]:
        """Gather each column at its offset in `block`, but for those that are pinned already. They take `nbytes`."""
        direct: dict[int, list[Upload]] = {}
        copies: list[tuple[Array, Array]] = []
        for offset, column in inputs:
            first = column[0]
            is_tiny = first.nbytes < SMALLEST_DIRECT_UPLOAD if len(column) == 1 else first.nbytes <= _TINY_JOB
            if is_tiny and _write_tiny(block, offset, column):
                continue
            if first.nbytes >= SMALLEST_DIRECT_UPLOAD and (uploads := self._direct_uploads(offset, column)):
                direct[offset] = uploads
            else:
                copies += zip(_jobs(block.array, offset, info_of(first), len(column)), column, strict=True)
        self._copy(copies)
        if not direct:
            return [Upload(block, 0, nbytes, 0)] if nbytes else []
        staged = [
            Upload(block, offset, len(column) * column[0].nbytes, offset)
            for offset, column in inputs
            if offset not in direct and column[0].nbytes
        ]
        return staged + [upload for uploads in direct.values() for upload in uploads]

    def collect(self, outputs: Sequence[Stack], nbytes: int, block: Block) -> list[Column]:
        """The arrays of each stack in `block`, where they take `nbytes`. Takes over the block."""
        if nbytes > _TINY_OUTPUT and self._pool.can_lease:
            return views(self._pool.lease(block), outputs)
        try:
            if nbytes <= _TINY_OUTPUT:
                return views(bytearray(block.array[:nbytes].data), outputs)
            # Each result owns its memory, so one that is kept holds nothing else.
            columns: list[Column] = [[np.empty(i.shape, i.dtype) for _ in range(jobs)] for _, i, jobs in outputs]
            pairs = zip(columns, views(block.array, outputs), strict=True)
            self._copy([pair for fresh, pinned in pairs for pair in zip(fresh, pinned, strict=True)])
            return columns
        finally:
            self._pool.give_back(block)

    def close(self) -> None:
        self._threads.shutdown()

    def _direct_uploads(self, offset: int, column: Column) -> list[Upload]:
        nbytes = column[0].nbytes
        uploads: list[Upload] = []
        for job, array in enumerate(column):
            place = self._pool.locate(array)
            if place is None:
                return []
            if uploads and place == (uploads[-1].block, uploads[-1].start + uploads[-1].nbytes):
                uploads[-1] = uploads[-1]._replace(nbytes=uploads[-1].nbytes + nbytes)
            else:
                uploads.append(Upload(*place, nbytes, offset + job * nbytes))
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


def views(memory: Array | bytearray, stacks: Sequence[Stack]) -> list[Column]:
    return [
        [np.ndarray(info.shape, info.dtype, memory, offset)] if jobs == 1 else _jobs(memory, offset, info, jobs)
        for offset, info, jobs in stacks
    ]


def _jobs(memory: Array | bytearray, offset: int, info: TensorInfo, jobs: int) -> list[Array]:
    stack: Array = np.ndarray((jobs, *info.shape), info.dtype, memory, offset)
    # Iterating would turn 0-d arrays into scalars.
    return list(stack) if info.shape else [stack[job, ...] for job in range(jobs)]


def _write_tiny(block: Block, offset: int, column: Sequence[Any]) -> bool:
    """The fast path for tiny arrays that are dense and native. The jobs of a batch agree on byte order."""
    if not column[0].dtype.isnative:
        return False
    memory = block.memory
    try:
        memory.seek(offset)
        written = memory.write(column[0]) if len(column) == 1 else sum(map(memory.write, column))
    except (ValueError, BufferError):
        return False
    return bool(written == len(column) * column[0].nbytes)


def _split(destination: Array, source: Array, parts: int) -> list[tuple[Array, Array]]:
    if parts < 2:
        return [(destination, source)]
    axis = next((axis for axis, size in enumerate(source.shape) if size >= parts), 0)
    return list(zip(np.array_split(destination, parts, axis), np.array_split(source, parts, axis), strict=True))


def _copy_all(copies: Sequence[tuple[Array, Array]]) -> None:
    for destination, source in copies:
        destination[...] = source
