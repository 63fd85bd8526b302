"""Collects the jobs that a `map` has read, and gives them to its stream as one request for each group."""

from clspool.engine.dispatch.admission import InvalidJob, ValidJob
from clspool.engine.dispatch.submissions import AlikeJobs
from clspool.engine.jobs import Options
from clspool.engine.streams.stream import Stream
from clspool.kernels.authoring.dtypes import Array


class Intake:
    """A request costs the scheduler more than a small job costs a device, and mixed sizes fall into several groups.

    `next_id` is the next item's. `jobs_left` and `bytes_left` are the credit that the jobs so far would leave.
    """

    __slots__ = ("_ids", "_latest", "_options", "_runs", "_stream", "bytes_left", "jobs_left", "next_id")

    def __init__(self, stream: Stream, options: Options, next_id: int) -> None:
        self._stream = stream
        self._options = options
        self._runs: dict[object, tuple[AlikeJobs, list[int]]] = {}
        self._latest: AlikeJobs | None = None
        self._ids: list[int] = []  # those of the latest run
        self.next_id = next_id
        self.jobs_left, self.bytes_left = stream.credit.left

    @property
    def has_room(self) -> bool:
        return self.jobs_left > 0 and self.bytes_left > 0

    def add(self, job: ValidJob | InvalidJob) -> None:
        self.next_id += 1
        if isinstance(job, InvalidJob):
            self.flush()
            self._stream.reject(self.next_id - 1, job)
            self.jobs_left, self.bytes_left = self._stream.credit.left
            return
        job_type = job.type
        # Other constants take credit of their own, which the stream counts only once it has them.
        if self._latest and job_type.constants != self._latest.first.type.constants:
            self.flush()
        if not ((run := self._runs.get(job_type.group.key)) and run[0].add(job)):
            run = self._runs[job_type.group.key] = AlikeJobs(job), []
        self._latest, self._ids = run
        self._ids.append(self.next_id - 1)
        self.jobs_left -= 1
        self.bytes_left -= job_type.job_bytes

    def repeat(self, columns: list[list[Array]], count: int) -> None:
        """Add `count` jobs that are just like the latest."""
        assert self._latest
        self._latest.repeat(columns, count)
        self._ids += range(self.next_id, self.next_id + count)
        self.next_id += count
        self.jobs_left -= count
        self.bytes_left -= count * self._latest.types[-1].job_bytes

    def flush(self) -> None:
        runs, self._runs, self._latest = self._runs, {}, None
        for jobs, ids in runs.values():
            self._stream.accept(jobs, ids, self._options)
        self.jobs_left, self.bytes_left = self._stream.credit.left
