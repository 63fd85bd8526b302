"""Turns recorded launches into a plan: shares scratch memory, and derives who waits for whom."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from clspool.kernels.authoring.tensor import Space, Storage
from clspool.kernels.authoring.window import round_up
from clspool.kernels.planning.plan import Launch, Plan, Slot


class _Use(NamedTuple):
    launch: Launch
    reads: frozenset[int]
    writes: frozenset[int]


class Linker:
    def __init__(self, alignment: int) -> None:
        self._alignment = alignment
        self._slots: dict[Storage, int] = {}
        self._uses: list[_Use] = []
        self._ends = dict.fromkeys(Space, 0)

    def allocate(self, space: Space, nbytes: int) -> Storage:
        """Inputs and outputs take the next place in their block. Scratch is placed by `link`."""
        storage = Storage(space, nbytes)
        if space is not Space.SCRATCH and nbytes:
            storage.offset = round_up(self._ends[space], self._alignment)
            self._ends[space] = storage.offset + nbytes
        return storage

    def slot(self, storage: Storage) -> int:
        return self._slots.setdefault(storage, len(self._slots))

    def add(self, launch: Launch, reads: Sequence[Storage], writes: Sequence[Storage]) -> None:
        self._uses.append(_Use(launch, frozenset(map(self.slot, reads)), frozenset(map(self.slot, writes))))

    @property
    def launch_count(self) -> int:
        return len(self._uses)

    def rewind(self, launch_count: int) -> None:
        """Drop the launches that were added since there were that many."""
        del self._uses[launch_count:]

    def link(self, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> Plan:
        input_slots, output_slots = tuple(map(self.slot, inputs)), tuple(map(self.slot, outputs))
        launches = self._order(self._place_scratch())
        return Plan(
            tuple(Slot(int(each.space), each.offset, each.nbytes, each.resident) for each in self._slots),
            input_slots,
            output_slots,
            launches,
            self._ends[Space.INPUT],
            self._ends[Space.OUTPUT],
            self._ends[Space.SCRATCH],
        )

    def _place_scratch(self) -> dict[int, list[int]]:
        """Give each scratch slot the lowest free offset. Returns the earlier slots that each one overlays."""
        storages = list(self._slots)
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for position, use in enumerate(self._uses):
            for slot in sorted(use.reads | use.writes):
                if storages[slot].space is Space.SCRATCH:
                    first.setdefault(slot, position)
                    last[slot] = position

        extents: dict[int, tuple[int, int]] = {}
        overlaid = {}
        for slot, born in first.items():
            storage = storages[slot]
            for start, end in sorted(extent for other, extent in extents.items() if last[other] >= born):
                if storage.offset + storage.nbytes > start:
                    storage.offset = max(storage.offset, round_up(end, self._alignment))
            stop = storage.offset + storage.nbytes
            overlaid[slot] = [other for other, (start, end) in extents.items() if start < stop and storage.offset < end]
            extents[slot] = storage.offset, stop
            self._ends[Space.SCRATCH] = max(self._ends[Space.SCRATCH], stop)
        return overlaid

    def _order(self, overlaid: dict[int, list[int]]) -> tuple[Launch, ...]:
        """A read waits for the last write; a write waits for that and for every read since."""
        writer: defaultdict[int, set[int]] = defaultdict(set)
        users: defaultdict[int, set[int]] = defaultdict(set)
        launches = []
        for position, (launch, reads, writes) in enumerate(self._uses):
            after: set[int] = set()
            for slot in reads:
                after |= writer[slot]
            for slot in writes:
                after |= users[slot]
                for earlier in overlaid.pop(slot, ()):
                    after |= users[earlier]
            for slot in reads:
                users[slot].add(position)
            for slot in writes:
                writer[slot], users[slot] = {position}, {position}
            launches.append(launch._replace(after=tuple(sorted(after))))
        return tuple(launches)
