"""Groups jobs into chunks, each of which goes to a Dask worker as one task."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from clspool.engine.dispatch.admission import Admission, ConstantInfo, InvalidJob, ValidJob
from clspool.engine.streams.items import Item
from clspool.kernels.authoring.operator import Operator

T = TypeVar("T")

CHUNK_BYTES = 8 << 20  # of inputs and outputs
_CHUNK_SECONDS = 0.2  # on the worker: long beside a round trip, short enough to balance
_MAX_JOBS = 4096
_READING_SECONDS = 0.05  # the longest that items already read wait while more are read


class ChunkSizer:
    """`jobs` is the most for the next chunk. It starts at one, since a job may take minutes."""

    def __init__(self, max_growth: int = _MAX_JOBS) -> None:
        self.jobs = 1
        self._max_growth = max_growth

    def note(self, jobs: int, seconds: float, nbytes: int) -> None:
        """A chunk of `jobs` took `seconds` on its worker, and `nbytes` there and back."""
        growth = min(_CHUNK_SECONDS / max(seconds, 1e-6), CHUNK_BYTES / nbytes, self._max_growth)
        self.jobs = max(1, min(_MAX_JOBS, int(jobs * growth)))


def admitted_chunks(op: Operator, items: Iterator[Item], sizer: ChunkSizer) -> Iterator[list[ValidJob | Exception]]:
    """Validating here keeps invalid jobs at home, and tells the size of the outputs."""
    admission = Admission()
    shared: tuple[ConstantInfo, ...] = ()  # the last job's constants, which cost the next one nothing

    def within_limits() -> Iterator[ValidJob | Exception]:
        nonlocal shared
        nbytes, slice_ends = 0, time.perf_counter() + _READING_SECONDS
        for item in islice(items, sizer.jobs):
            job: ValidJob | Exception
            inputs = item if isinstance(item, tuple) else (item,)
            try:
                job = admission.in_memory(admission.admit(op, inputs))
            except Exception as error:
                job, job_bytes = InvalidJob.because(error, inputs)
            else:
                job_bytes = job.type.job_bytes + sum(c.nbytes for c in job.type.constants if c not in shared)
                shared = job.type.constants
            nbytes += job_bytes
            yield job
            if nbytes >= CHUNK_BYTES or time.perf_counter() > slice_ends:
                return

    return _chunks(iter(within_limits, None))


def unloaded_chunks(items: Iterator[Item], sizer: ChunkSizer) -> Iterator[list[Item]]:
    """For items that the workers load, whose size only the earlier chunks can tell."""

    def within_limits() -> Iterator[Item]:
        slice_ends = time.perf_counter() + _READING_SECONDS
        for item in islice(items, sizer.jobs):
            yield item
            if time.perf_counter() > slice_ends:
                return

    return _chunks(iter(within_limits, None))


def counted_chunks(items: Iterator[T], size: int) -> Iterator[list[T]]:
    return _chunks(iter(lambda: islice(items, size), None))


def _chunks(parts: Iterable[Iterable[T]]) -> Iterator[list[T]]:
    """Each part as a list, until one is empty. What was read before an exception is still given."""
    for part in parts:
        chunk: list[T] = []
        try:
            chunk.extend(part)
        except Exception:
            if chunk:
                yield chunk
            raise
        if not chunk:
            return
        yield chunk
