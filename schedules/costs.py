"""How long each kind of job takes on each worker, as measured."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from clspool.schedules.fleet import WorkerState

KINDS_KEPT = 4096
MEMORY = 0.7  # the weight that earlier batches keep
WARM_UPS_IGNORED = 2


@dataclass(slots=True)
class _Estimate:
    seconds: float
    nbytes: float
    measured_at: float

    @property
    def cost(self) -> float:
        return self.seconds / self.nbytes


class KindCosts:
    """Costs are seconds for each byte of a job. `rate` is all the workers' bytes each second."""

    def __init__(self) -> None:
        self._estimates: dict[WorkerState, _Estimate] = {}
        self._by_model: dict[Hashable, _Estimate] = {}
        self._warm_ups: dict[WorkerState, int] = {}
        self.fastest: WorkerState | None = None
        self.rate = 0.0

    def cost(self, worker: WorkerState) -> float | None:
        estimate = self._estimates.get(worker) or self._by_model.get(worker.spec.model)
        return estimate.cost if estimate else None

    def measured_at(self, worker: WorkerState) -> float:
        return (self._estimates.get(worker) or self._by_model[worker.spec.model]).measured_at

    def record(self, worker: WorkerState, seconds: float, nbytes: int, now: float, *, warm_up: bool) -> None:
        """A warm-up included a compile or an allocation, so it is only an upper bound."""
        sample = _Estimate(max(seconds, 1e-9), nbytes, now)
        old = self._estimates.get(worker)
        if warm_up and not (old and sample.cost < old.cost):
            self._warm_ups[worker] = self._warm_ups.get(worker, 0) + 1
            if self._warm_ups[worker] <= WARM_UPS_IGNORED:
                return
        self._warm_ups.pop(worker, None)
        # Good news is believed at once: small batches and a busy host only ever add time.
        if old and sample.cost > old.cost / 2:
            sample.seconds += MEMORY * old.seconds
            sample.nbytes += MEMORY * old.nbytes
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
