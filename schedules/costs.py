"""How long each kind of job takes on each worker, as measured."""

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

    def job_seconds(self, measured: WorkerState, group: Group) -> float:
        return self._estimates[measured].cost * group.weight

    def record(self, worker: WorkerState, batch: Batch, seconds: float, timing: Timing) -> None:
        nbytes = batch.jobs * batch.group.weight
        sample = Estimate(max(seconds, 1e-9), max(timing.kernel_seconds, 1e-9), nbytes, timing.ended)
        old = self._estimates.get(worker)
        # A warm-up's time is only an upper bound, but some kinds of job never run without one.
        if timing.warm_up and not (old and sample.cost < old.cost):
            self._warm_ups[worker] = self._warm_ups.get(worker, 0) + 1
            if self._warm_ups[worker] <= WARM_UPS_IGNORED:
                return
        self._warm_ups.pop(worker, None)
        if old and not old.is_stale(batch.group.weight, batch.started):
            sample.seconds += DECAY * old.seconds
            sample.kernel_seconds += DECAY * old.kernel_seconds
            sample.nbytes += DECAY * old.nbytes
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

    def __getitem__(self, kind: Hashable) -> KindCosts:
        if kind in self._kinds:
            self._kinds.move_to_end(kind)
        else:
            self._kinds[kind] = KindCosts()
            if len(self._kinds) > KINDS_KEPT:
                self._kinds.popitem(last=False)
        return self._kinds[kind]

    def forget(self, worker: WorkerState) -> None:
        for costs in self._kinds.values():
            costs.forget(worker)
