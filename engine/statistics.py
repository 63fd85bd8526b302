"""Snapshots of what an engine has done."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class WorkerStatistics:
    """`pid` is the process that calls the driver. A worker is not `healthy` while it restarts, or once retired.

    `jobs_done` counts each piece of a job that was cut up.
    """

    id: str
    jobs_done: int
    pid: int
    healthy: bool
    restarts: int


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """Totals since the engine opened. Transfers include constants; a cancelled job is neither done nor failed."""

    jobs_done: int
    jobs_failed: int
    launches: int
    uploads: int
    downloads: int
    bytes_uploaded: int
    bytes_downloaded: int
    workers: tuple[WorkerStatistics, ...]
