"""Counts how each job of a stress run ended, and its latency, in constant memory."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable

from clspool.commands.stress.cases import Case, is_right
from clspool.engine.results import Result
from clspool.errors import JobTimeoutError

FAULTS = ("wrong", "lost", "repeated", "failed")
OUTCOMES = ("verified", "cancelled", "timed_out", *FAULTS)

_BUCKETS_IN_A_DOUBLING = 16


class JobAccounts:
    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(OUTCOMES, 0))
        self.first_error: str | None = None
        self.last_progress = time.monotonic()
        self._open: dict[int, tuple[Case, float]] = {}
        self._job_ids = itertools.count()
        self._latencies: Counter[int] = Counter()

    def open(self, case: Case) -> int:
        job_id = next(self._job_ids)
        self._open[job_id] = case, time.monotonic()
        return job_id

    def close(self, job_id: int, result: Result, *, may_time_out: bool = False) -> None:
        self.last_progress = now = time.monotonic()
        if job_id not in self._open:
            self.counts["repeated"] += 1
            return
        case, opened = self._open.pop(job_id)
        if may_time_out and isinstance(result.error, JobTimeoutError):
            self.counts["timed_out"] += 1
        elif result.error:
            self.counts["failed"] += 1
            self.first_error = self.first_error or f"{type(result.error).__name__}: {result.error}"
        elif is_right(result.outputs, case):
            self.counts["verified"] += 1
            self._latencies[math.ceil(math.log2(max(now - opened, 1e-9)) * _BUCKETS_IN_A_DOUBLING)] += 1
        else:
            self.counts["wrong"] += 1
            self.first_error = self.first_error or f"a wrong result from {result.device}"

    def cancel(self, job_ids: Iterable[int]) -> None:
        self.counts["cancelled"] += sum(self._open.pop(job_id, None) is not None for job_id in job_ids)

    def count_open_as_lost(self) -> None:
        """Called at the end of the run, when every job should have a result."""
        self.counts["lost"] += len(self._open)
        self._open.clear()

    def latency(self, percentile: float) -> float | None:
        """In seconds, to within 5%."""
        seen, wanted = 0, self._latencies.total() * percentile / 100
        for bucket in sorted(self._latencies):
            seen += self._latencies[bucket]
            if seen >= wanted:
                return float(2 ** (bucket / _BUCKETS_IN_A_DOUBLING))
        return None
