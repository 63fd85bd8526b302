"""Turns a `map`'s items into jobs on threads, where that is slow: with `load`, or when a pipeline must be traced."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from clspool.engine.dispatch.admission import InvalidJob, ValidJob
from clspool.engine.jobs import Options
from clspool.engine.streams.intake import Intake
from clspool.engine.streams.items import Item
from clspool.engine.streams.stream import Stream
from clspool.engine.threads import run_aside

Admitted: TypeAlias = ValidJob | InvalidJob

_CHUNK_SECONDS = 0.001  # long beside a change of threads
_LARGEST_CHUNK = 256
_FIRST_GUESS = 32 << 20  # a job's bytes, until one has been loaded


@dataclass(eq=False, slots=True)
class _Chunk:
    """Neighbouring items: waiting, then on a thread, and then `jobs` until the stream has accepted those."""

    next_id: int
    items: deque[Item]
    is_started: bool = False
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
        self._next_id = 0
        self._chunks: list[_Chunk] = []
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
        return any(chunk.is_started for chunk in self._chunks)

    def add(self, item: Item) -> None:
        if not self.pending:
            self._next_id = self._stream.accepted
            self._stream.nursery.start_soon(self._serve)
        last = self._chunks[-1] if self._chunks else None
        if last is None or last.is_started or last.next_id + len(last.items) != self._next_id:
            self._chunks.append(last := _Chunk(self._next_id, deque()))
            self._stream.feeders.unpark_all()
        last.items.append(item)
        self._next_id += 1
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
        for position, chunk in enumerate(self._chunks):  # which grows meanwhile
            if chunk.is_started:
                continue
            # The guess may have grown since these items were added. Later results wait for the first, so it must go.
            room = credit.room_for(self.job_bytes) - self._loading - self._loaded_bytes // self.job_bytes
            count = min(max(room, position == 0 and credit.has_room), self.chunk_size, len(chunk.items))
            if count < 1 or not self._free_threads:
                return
            taken = deque(chunk.items.popleft() for _ in range(count))
            self._put_rest_after(chunk, count)
            chunk.items, chunk.is_started = taken, True
            self._loading += count
            self._free_threads -= 1
            self._stream.nursery.start_soon(self._load, chunk, count * self.job_bytes)

    def _put_rest_after(self, chunk: _Chunk, taken: int) -> None:
        if chunk.items:
            self._chunks.insert(self._chunks.index(chunk) + 1, _Chunk(chunk.next_id + taken, chunk.items))

    async def _load(self, chunk: _Chunk, reserved: int) -> None:
        """Stops early if the items turn out larger than the bytes that were `reserved` for them."""

        def load() -> tuple[deque[Admitted], int, float]:
            jobs, nbytes, start = deque[Admitted](), 0, time.perf_counter()
            while chunk.items and nbytes < reserved and self._stream.reading:
                jobs.append(self._admit(chunk.items.popleft()))
                nbytes += bytes_of(jobs[-1])
            return jobs, nbytes, time.perf_counter() - start

        count = len(chunk.items)
        jobs, nbytes, seconds = await run_aside(load)
        self._put_rest_after(chunk, len(jobs))
        chunk.jobs = jobs
        self._loading -= count
        self._free_threads += 1
        self._loaded_bytes += nbytes
        self.job_bytes = max(map(bytes_of, jobs), default=0) or self.job_bytes
        self.chunk_size = max(min(int(len(jobs) * _CHUNK_SECONDS / max(seconds, 1e-6)), 4 * count, _LARGEST_CHUNK), 1)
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
        intake = Intake(self._stream, self._options, chunk.next_id)
        while jobs and (intake.next_id == chunk.next_id or intake.has_room):
            self._loaded_bytes -= bytes_of(jobs[0])
            intake.add(jobs.popleft())
        intake.flush()
        self.pending -= intake.next_id - chunk.next_id
        chunk.next_id = intake.next_id


def bytes_of(job: Admitted) -> int:
    return job.nbytes if isinstance(job, InvalidJob) else job.type.job_bytes
