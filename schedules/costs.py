"""How long each kind of job takes on each worker, as measured."""

import math
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from clspool.schedules.fleet import WorkerState
from clspool.schedules.records import Batch, Group, Timing

KINDS_KEPT = 4096
DECAY = 0.7  # the weight that earlier batches keep in an estimate
WARM_UPS_IGNORED = 2
# An estimate is stale once it is older than this many jobs would take, and than this many seconds. A worker that
# was found too slow then gets another probe.
STALE_JOB_TIMES, STALE_SECONDS = 50, 0.5
# A size class that has not run borrows the estimates of the nearest that has, within this many classes.
NEIGHBOURS = 3


@dataclass(slots=True)
class Estimate:
    """Decaying sums over batches, so that a large batch outweighs the small ones before it."""

    seconds: float
    kernel_seconds: float
    nbytes: float
    measured_at: float

    @property
    def cost(self) -> float:
        """Seconds for each byte of a job, all overheads included."""
        return self.seconds / self.nbytes

    @property
    def kernel_cost(self) -> float:
        return self.kernel_seconds / self.nbytes

    def is_stale(self, job_bytes: float, now: float) -> bool:
        return now - self.measured_at > max(STALE_JOB_TIMES * self.cost * job_bytes, STALE_SECONDS)


class KindCosts:
    """The estimates for one kind of job. `rate` is the bytes a second of all the measured workers together."""

    def __init__(self) -> None:
        self._estimates: dict[WorkerState, Estimate] = {}
        self._by_model: dict[Hashable, Estimate] = {}
        self._warm_ups: dict[WorkerState, int] = {}
        self.fastest: WorkerState | None = None
        self.rate = 0.0

    def estimate(self, worker: WorkerState) -> Estimate | None:
        return self._estimates.get(worker) or self._by_model.get(worker.spec.model)

    @property
    def models_measured(self) -> int:
        return len(self._by_model)

    def seconds(self, measured: WorkerState, nbytes: int) -> float:
        return self._estimates[measured].cost * nbytes

    def borrowed(self, slowness: float) -> "KindCosts":
        """A copy for jobs of another size. Its estimates are stale, so the first measurements replace them."""

        def scaled(estimate: Estimate) -> Estimate:
            return Estimate(estimate.seconds, estimate.kernel_seconds * slowness, estimate.nbytes, -math.inf)

        copy = KindCosts()
        copy._estimates = {worker: scaled(estimate) for worker, estimate in self._estimates.items()}
        copy._by_model = {model: scaled(estimate) for model, estimate in self._by_model.items()}
        copy.fastest, copy.rate = self.fastest, self.rate
        return copy

    def record(self, worker: WorkerState, batch: Batch, seconds: float, timing: Timing) -> None:
        sample = Estimate(max(seconds, 1e-9), max(timing.kernel_seconds, 1e-9), batch.nbytes, timing.ended)
        old = self._estimates.get(worker)
        # A warm-up's time is only an upper bound, but some kinds of job never run without one.
        if timing.warm_up and not (old and sample.cost < old.cost):
            self._warm_ups[worker] = self._warm_ups.get(worker, 0) + 1
            if self._warm_ups[worker] <= WARM_UPS_IGNORED:
                return
        self._warm_ups.pop(worker, None)
        if old and not old.is_stale(batch.nbytes / batch.jobs, batch.started):
            sample.seconds += DECAY * old.seconds
            sample.kernel_seconds += DECAY * old.kernel_seconds
            sample.nbytes += DECAY * old.nbytes
        # The kernels of batches that run side by side each count the others' time too.
        sample.kernel_seconds = min(
            sample.kernel_seconds, max(sample.seconds, sample.kernel_seconds / worker.spec.depth)
        )
        self._estimates[worker] = self._by_model[worker.spec.model] = sample
        self.rate = max(self.rate - (1 / old.cost if old else 0), 0) + 1 / sample.cost
        if self.fastest is None or sample.cost < self._estimates[self.fastest].cost:
            self.fastest = worker

    def forget(self, worker: WorkerState) -> None:
        if self._estimates.pop(worker, None):
            self.rate = sum(1 / estimate.cost for estimate in self._estimates.values())
            self.fastest = min(self._estimates, key=lambda other: self._estimates[other].cost, default=None)


class Costs:
    def __init__(self) -> None:
        self._kinds: OrderedDict[Hashable, KindCosts] = OrderedDict()

    def __getitem__(self, group: Group) -> KindCosts:
        key = group.kind, group.size_class
        costs = self._kinds.get(key)
        if costs is None or costs.fastest is None:
            costs = self._kinds[key] = self._borrow(group) or costs or KindCosts()
            if len(self._kinds) > KINDS_KEPT:
                self._kinds.popitem(last=False)
        self._kinds.move_to_end(key)
        return costs

    def get(self, group: Group) -> KindCosts | None:
        """Changes nothing."""
        return self._kinds.get((group.kind, group.size_class))

    def _borrow(self, group: Group) -> KindCosts | None:
        """Kernel time may grow faster than size, so it is presumed to grow with the square."""
        for step in sorted(range(-NEIGHBOURS, NEIGHBOURS + 1), key=abs):
            neighbour = self._kinds.get((group.kind, group.size_class - step))
            if neighbour and neighbour.fastest:
                return neighbour.borrowed(2 ** max(step, 0))
        return None

    def forget(self, worker: WorkerState) -> None:
        for costs in self._kinds.values():
            costs.forget(worker)
