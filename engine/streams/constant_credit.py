"""Counts the constants that a stream's jobs bring with them against its credit."""

from collections import Counter

from clspool.engine.dispatch.admission import ConstantInfo
from clspool.kernels.authoring.caches import RecentlyUsed
from clspool.kernels.authoring.constant import next_serial
from clspool.schedules.credit import Credit

_CONSTANTS_REMEMBERED = 4096


class ConstantCredit:
    """A constant counts once, for as long as a job that uses it has not ended.

    Weights that all the jobs share may well exceed the credit, and making the jobs wait would free nothing. So a
    constant does not count if the caller evidently holds it too: it is older than the stream, or the latest job uses
    it, or it has come back after all its earlier jobs had ended.
    """

    def __init__(self, credit: Credit) -> None:
        self._credit = credit
        self._opened = next_serial()
        self._jobs: Counter[ConstantInfo] = Counter()
        self._latest: tuple[ConstantInfo, ...] = ()
        self._seen: RecentlyUsed[ConstantInfo, bool] = RecentlyUsed(_CONSTANTS_REMEMBERED)

    def take(self, constants: tuple[ConstantInfo, ...], jobs: int) -> None:
        if not constants and not self._latest:
            return
        self._credit.bytes += self._counted_bytes(self._latest)
        for each in constants:
            if each in self._jobs:
                self._jobs[each] += jobs
            elif each.serial > self._opened and not self._seen.get(each):
                self._seen.put(each, True)
                self._jobs[each] = jobs
                self._credit.bytes += each.nbytes
        self._latest = constants
        self._credit.bytes -= self._counted_bytes(constants)

    def give_back(self, constants: tuple[ConstantInfo, ...], jobs: int) -> None:
        for each in constants:
            if each in self._jobs:
                self._jobs[each] -= jobs
                if not self._jobs[each]:
                    del self._jobs[each]
                    self._credit.bytes -= 0 if each in self._latest else each.nbytes

    def _counted_bytes(self, constants: tuple[ConstantInfo, ...]) -> int:
        return sum(each.nbytes for each in constants if each in self._jobs)
