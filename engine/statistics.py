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
    """Totals since the engine opened.

    Attributes
    ----------
    jobs_done, jobs_failed : int
        A cancelled job is neither.
    launches, uploads, downloads, bytes_uploaded, bytes_downloaded : int
        Commands to the devices, those for constants too.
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
