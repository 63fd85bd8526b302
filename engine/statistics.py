"""Snapshots of what an engine has done."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class WorkerStatistics:
    """One worker's part of a `Statistics`.

    Attributes
    ----------
    id : str
        Its device's, such as "gpu:0".
    jobs_done : int
        Each piece of a job that was cut counts as one.
    pid : int
        The process that calls the driver.
    healthy : bool
        False while it restarts, and once it is retired.
    restarts : int
        How often it has been replaced.
    """

    id: str
    jobs_done: int
    pid: int
    healthy: bool
    restarts: int


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """Totals since the engine opened, and the jobs in hand.

    Attributes
    ----------
    jobs_done, jobs_failed : int
        A cancelled job is neither.
    jobs_waiting, jobs_running : int
        Those that wait for a worker now, and those that are on one. Each piece of a job that was cut counts as one.
    programs_built : int
        Once for each worker that built it, also if the driver had it in its cache.
    build_seconds : float
        Spent on building programs and on their trials, added up over the workers.
    launches, uploads, downloads, bytes_uploaded, bytes_downloaded : int
        Commands to the devices, those for constants too.
    batch_sizes : tuple of int
        How many batches have run with one job, with two, with up to four, up to eight, and so on.
    workers : tuple of WorkerStatistics
    """

    jobs_done: int
    jobs_failed: int
    launches: int
    uploads: int
    downloads: int
    bytes_uploaded: int
    bytes_downloaded: int
    workers: tuple[WorkerStatistics, ...]
    jobs_waiting: int = 0
    jobs_running: int = 0
    programs_built: int = 0
    build_seconds: float = 0.0
    batch_sizes: tuple[int, ...] = ()
