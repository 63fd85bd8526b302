"""Turns recorded launches into a plan: shares scratch memory, and derives who waits for whom."""

from collections import defaultdict
from collections.abc import Sequence

from clspool.kernels.authoring.tensor import Space, Storage
from clspool.kernels.authoring.window import round_up
from clspool.kernels.planning.copies import Use, without_needless_copies
from clspool.kernels.planning.plan import Launch, Plan, Slot
from clspool.kernels.planning.scratch import ScratchBlock

# Scratch that starts as zeros is never shared, so it is limited: for each tensor, and for the plan.
_LARGEST_ZEROED, _MAX_ZEROED = 256 << 10, 32 << 20


class Linker:
    """Every pass takes time in proportion to the launches."""

    def __init__(self, alignment: int) -> None:
        self._alignment = alignment
        self._slots: dict[Storage, int] = {}
        self._uses: list[Use] = []
        self._ends = [0] * len(Space)
        self._zeroed: dict[Storage, int] = {}  # scratch, and its offset
        self._zeroes_outputs = False

    def allocate(self, space: Space, nbytes: int) -> Storage:
        """Inputs and outputs take the next place in their block. Scratch is placed by `link`."""
        storage = Storage(space, nbytes)
        if space is not Space.SCRATCH and nbytes:
            storage.offset = self._append(space, nbytes)
        return storage

    def has_seen(self, storage: Storage) -> bool:
        """Whether a launch has used it."""
        return storage in self._slots

    def start_as_zeros(self, storage: Storage) -> bool:
        """Have the storage zeroed before the first launch, which spares a launch. False if it is too large."""
        if storage.nbytes > _LARGEST_ZEROED or self._ends[storage.space] > _MAX_ZEROED:
            return False
        if storage.space is Space.OUTPUT:
            self._zeroes_outputs = True
        elif storage not in self._zeroed:
            self._zeroed[storage] = self._append(Space.SCRATCH, storage.nbytes)
        return True

    def slot(self, storage: Storage) -> int:
        return self._slots.setdefault(storage, len(self._slots))

    def add(
        self,
        launch: Launch,
        reads: Sequence[Storage],
        writes: Sequence[Storage],
        places: tuple[object, object] | None = None,
    ) -> None:
        self._uses.append(Use(launch, reads, writes, places))

    @property
    def launch_count(self) -> int:
        return len(self._uses)

    def rewind(self, launch_count: int) -> None:
        """Drop the launches that were added since there were that many."""
        del self._uses[launch_count:]

    def link(self, inputs: Sequence[Storage], outputs: Sequence[Storage]) -> Plan:
        input_slots, output_slots = tuple(map(self.slot, inputs)), tuple(map(self.slot, outputs))
        self._uses = without_needless_copies(self._uses, self._slots, self._zeroed)
        scratch = ScratchBlock(self._ends[Space.SCRATCH], self._alignment)
        launches = self._order(self._place_scratch(scratch))
        return Plan(
            tuple([Slot(int(each.space), each.offset, each.nbytes, each.resident) for each in self._slots]),
            input_slots,
            output_slots,
            launches,
            self._ends[Space.INPUT],
            self._ends[Space.OUTPUT],
            scratch.nbytes,
            self._ends[Space.OUTPUT] if self._zeroes_outputs else 0,
            self._ends[Space.SCRATCH],
        )

    def _append(self, space: Space, nbytes: int) -> int:
        offset = round_up(self._ends[space], self._alignment)
        self._ends[space] = offset + nbytes
        return offset

    def _last_uses(self) -> dict[Storage, int]:
        return {storage: position for position, use in enumerate(self._uses) for storage in (*use.reads, *use.writes)}

    def _place_scratch(self, block: ScratchBlock) -> dict[Storage, list[Storage]]:
        """Give each scratch storage its offset. Returns the earlier ones that each overlays."""
        storages, last = list(self._slots), self._last_uses()
        overlaid: dict[Storage, list[Storage]] = {}
        for storage, offset in self._zeroed.items():
            storage.offset, overlaid[storage] = offset, []
        for position, use in enumerate(self._uses):
            used = {storage: None for storage in (*use.reads, *use.writes) if storage.space is Space.SCRATCH}
            for storage in used:
                if storage not in overlaid:
                    storage.offset, slots = block.take(storage.nbytes)
                    overlaid[storage] = [storages[slot] for slot in slots]
            for storage in used:
                if last[storage] == position and storage not in self._zeroed:
                    block.free(self._slots[storage], storage.offset, storage.nbytes)
        return overlaid

    def _order(self, overlaid: dict[Storage, list[Storage]]) -> tuple[Launch, ...]:
        """A read waits for the last write; a write waits for that and for every read since."""
        writer: dict[Storage, int] = {}
        users: defaultdict[Storage, list[int]] = defaultdict(list)
        launches = []
        for position, (launch, reads, writes, _) in enumerate(self._uses):
            after = {writer[storage] for storage in reads if storage in writer}
            for storage in (*reads, *writes):
                for earlier in overlaid.pop(storage, ()):
                    after.update(users[earlier])
            for storage in writes:
                after.update(users[storage])
            for storage in reads:
                users[storage].append(position)
            for storage in writes:
                writer[storage], users[storage] = position, [position]
            launches.append(Launch(*launch[:-1], tuple(sorted(after))) if after else launch)
        return tuple(launches)
