"""Turns a `map`'s items into jobs on threads, where that is slow: with `load`, or when a pipeline must be traced."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from clspool.engine.dispatch.admission import InvalidJob, ValidJob
from clspool.engine.dispatch.submissions import JobRun
from clspool.engine.jobs import Options
from clspool.engine.streams.items import Item
from clspool.engine.streams.stream import Stream
from clspool.engine.threads import run_aside

Admitted: TypeAlias = ValidJob | InvalidJob

_CHUNK_SECONDS = 0.001  # long beside a change of threads
_LARGEST_CHUNK = 256
_FIRST_GUESS = 32 << 20  # a job's bytes, until one has been loaded


@dataclass(eq=False, slots=True)
class _Chunk:
    """Items that one thread loads. `jobs` are those that it has loaded and the stream has not accepted."""

    next_id: int
    items: list[Item]
    jobs: deque[Admitted] | None = None


class Loader:
    """An item counts against the stream's credit from when it is added: at a guess of its size, until it is loaded.

    `admit` runs on up to `threads` threads, and never raises.
    """

    def __init__(self, stream: Stream, admit: Callable[[Item], Admitted], options: Options, threads: int) -> None:
        self._stream = stream
        self._admit = admit
        self._options = options
        self._free_threads = threads
        self._unstarted: deque[Item] = deque()
        self._next_id = 0  # of the first of those
        self._chunks: deque[_Chunk] = deque()
        self._loading = self._loaded_bytes = 0
        self.job_bytes = _FIRST_GUESS  # what the next job is expected to take
        self.chunk_size = 1
        self.pending = 0

    @property
    def room(self) -> int:
        """How many more items may be added."""
        return self._stream.credit.room_for(self.job_bytes) - self.pending

    @property
    def has_started(self) -> bool:
        return bool(self._chunks)

    def add(self, item: Item) -> None:
        if not self.pending:
            self._next_id = self._stream.accepted
            self._stream.nursery.start_soon(self._serve)
        elif self._free_threads and not self._unstarted:
            self._stream.feeders.unpark_all()
        self._unstarted.append(item)
        self.pending += 1

    async def _serve(self) -> None:
        """Runs until no item is pending."""
        stream = self._stream
        while stream.reading:
            self._accept_loaded()
            if not self.pending:
                break
            self._start_chunks()
            await stream.feeders.park()
        stream.feeders.unpark_all()

    def _start_chunks(self) -> None:
        credit = self._stream.credit
        while self._unstarted and self._free_threads:
            # The guess may have grown since these items were added.
            room = credit.room_for(self.job_bytes) - self._loading - self._loaded_bytes // self.job_bytes
            count = min(room, self.chunk_size, len(self._unstarted))
            if count < 1:
                return
            self._chunks.append(_Chunk(self._next_id, [self._unstarted.popleft() for _ in range(count)]))
            self._next_id += count
            self._loading += count
            self._free_threads -= 1
            self._stream.nursery.start_soon(self._load, self._chunks[-1])

    async def _load(self, chunk: _Chunk) -> None:
        def load() -> tuple[deque[Admitted], float]:
            start = time.perf_counter()
            jobs = deque(self._admit(item) for item in chunk.items if self._stream.reading)
            return jobs, time.perf_counter() - start

        chunk.jobs, seconds = await run_aside(load)
        count, chunk.items = len(chunk.items), []
        self._loading -= count
        self._free_threads += 1
        self._loaded_bytes += sum(map(_bytes_of, chunk.jobs))
        self.job_bytes = max([_bytes_of(job) for job in chunk.jobs], default=0) or self.job_bytes
        self.chunk_size = max(min(int(count * _CHUNK_SECONDS / max(seconds, 1e-6)), 4 * count, _LARGEST_CHUNK), 1)
        self._stream.feeders.unpark_all()

    def _accept_loaded(self) -> None:
        """In the items' order, if the results must be."""
        for chunk in list(self._chunks):
            while chunk.jobs and self._stream.credit.has_room and self._stream.reading:
                self._accept_run(chunk, chunk.jobs)
            if chunk.jobs is not None and not chunk.jobs:
                self._chunks.remove(chunk)
            elif self._stream.ordered:
                return

    def _accept_run(self, chunk: _Chunk, jobs: deque[Admitted]) -> None:
        stream, first = self._stream, jobs.popleft()
        count, nbytes = 1, _bytes_of(first)
        if isinstance(first, InvalidJob):
            stream.reject(chunk.next_id, first)
        else:
            run, (most_jobs, most_bytes) = JobRun(first), stream.credit.left
            while jobs and count < most_jobs and run.nbytes < most_bytes:
                if not (isinstance(jobs[0], ValidJob) and run.add(jobs[0])):
                    break
                jobs.popleft()
                count += 1
            nbytes = run.nbytes
            stream.accept(run, range(chunk.next_id, chunk.next_id + count), self._options)
        chunk.next_id += count
        self.pending -= count
        self._loaded_bytes -= nbytes


def _bytes_of(job: Admitted) -> int:
    return job.nbytes if isinstance(job, InvalidJob) else job.type.job_bytes
