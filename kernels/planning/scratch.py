"""Places a plan's intermediates in one block, where each may take the memory of those that are no longer needed."""

import bisect
from typing import NamedTuple

from clspool.kernels.authoring.window import round_up


class _Gap(NamedTuple):
    """Free bytes, and the slot that had them last."""

    start: int
    stop: int
    slot: int


class ScratchBlock:
    """A first-fit allocator for the bytes from `start` on. `nbytes` is the size that the block needs so far."""

    def __init__(self, start: int, alignment: int) -> None:
        self.nbytes = start
        self._alignment = alignment
        self._top = round_up(start, alignment)
        self._gaps: list[_Gap] = []

    def take(self, nbytes: int) -> tuple[int, list[int]]:
        """The lowest offset with room, and the slots that last had any of those bytes."""
        gaps, size = self._gaps, round_up(nbytes, self._alignment)
        first = last = start = stop = 0  # the neighbours gaps[first:last] reach from start to stop
        while last < len(gaps) and stop - start < size:
            if gaps[last].start != stop:
                first, start = last, gaps[last].start
            stop, last = gaps[last].stop, last + 1
        if stop - start < size and stop != self._top:
            first, start = last, self._top
        overlaid = [gap.slot for gap in gaps[first:last]]
        gaps[first:last] = [_Gap(start + size, stop, overlaid[-1])] if stop > start + size else []
        self._top = max(self._top, start + size)
        self.nbytes = max(self.nbytes, start + nbytes)
        return start, overlaid

    def free(self, slot: int, offset: int, nbytes: int) -> None:
        if nbytes:
            bisect.insort(self._gaps, _Gap(offset, round_up(offset + nbytes, self._alignment), slot))
