"""A cluster's statistics, from the snapshots that come back with each chunk."""

from __future__ import annotations

import threading
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from clspool.engine.statistics import Statistics

if TYPE_CHECKING:
    from clspool.engine.cluster.worker_plugin import Snapshot

_TOTALS = ("launches", "uploads", "downloads", "bytes_uploaded", "bytes_downloaded", "programs_built", "build_seconds")


class ClusterStatistics:
    """Jobs are counted here and not on the workers, where a death makes some run twice."""

    def __init__(self) -> None:
        self.alive: set[str] = set()
        self.jobs_waiting = self.jobs_running = 0  # not yet sent, and sent. Only the engine thread changes them
        self._jobs_done = self._jobs_failed = 0
        self._snapshots: dict[str, Snapshot] = {}
        self._lock = threading.Lock()

    def count(self, jobs: int, failed: int) -> None:
        with self._lock:
            self._jobs_done += jobs - failed
            self._jobs_failed += failed

    def note(self, snapshot: Snapshot) -> None:
        with self._lock:
            known = self._snapshots.get(snapshot.engine)
            if known is None or known.taken_at < snapshot.taken_at:
                self._snapshots[snapshot.engine] = snapshot
            if known is None:
                self.alive = self.alive | {snapshot.address}

    def statistics(self) -> Statistics:
        with self._lock:
            snapshots = sorted(self._snapshots.values(), key=lambda each: (each.address, each.taken_at))
            jobs_done, jobs_failed = self._jobs_done, self._jobs_failed
        latest = {each.address: each.statistics for each in snapshots}
        workers = tuple(
            replace(worker, id=f"{address}/{worker.id}", healthy=worker.healthy and address in self.alive)
            for address, statistics in latest.items()
            for worker in statistics.workers
        )
        totals = {name: sum(getattr(each.statistics, name) for each in snapshots) for name in _TOTALS}
        sizes = zip_longest(*(each.statistics.batch_sizes for each in snapshots), fillvalue=0)
        return Statistics(
            batch_sizes=tuple(map(sum, sizes)),
            jobs_done=jobs_done,
            jobs_failed=jobs_failed,
            jobs_waiting=self.jobs_waiting,
            jobs_running=self.jobs_running,
            workers=workers,
            **totals,
        )
