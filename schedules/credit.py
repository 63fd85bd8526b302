"""Back-pressure for one stream of jobs."""

from dataclasses import dataclass


@dataclass(slots=True)
class Credit:
    """Counts the jobs that are accepted and whose results are not yet received.

    A job is admitted while any credit is left, since its size is unknown until it is read. The first
    `min_jobs` need no bytes, so that very large jobs still keep every device busy.
    """

    max_jobs: int
    max_bytes: int
    min_jobs: int = 1
    jobs: int = 0
    bytes: int = 0

    @property
    def has_room(self) -> bool:
        return self.jobs < self.max_jobs and (self.bytes < self.max_bytes or self.jobs < self.min_jobs)

    @property
    def has_ample_room(self) -> bool:
        """A producer that waits for this refills in runs, which cost less for each job."""
        return 4 * self.jobs <= 3 * self.max_jobs and (
            4 * self.bytes <= 3 * self.max_bytes or self.jobs < self.min_jobs
        )

    @property
    def left(self) -> tuple[int, int]:
        """Jobs and bytes."""
        return self.max_jobs - self.jobs, self.max_bytes - self.bytes

    def room_for(self, job_bytes: int) -> int:
        """How many jobs of this size would be admitted, one after another."""
        by_bytes = -((self.bytes - self.max_bytes) // max(job_bytes, 1))
        return max(min(self.max_jobs - self.jobs, max(by_bytes, self.min_jobs - self.jobs)), 0)

    def take(self, jobs: int, job_bytes: int) -> None:
        self.jobs += jobs
        self.bytes += jobs * job_bytes

    def give_back(self, jobs: int, job_bytes: int) -> None:
        self.jobs -= jobs
        self.bytes -= jobs * job_bytes
