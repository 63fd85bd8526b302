"""A plan with its kernels built, and its binding to a batch's buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Space
from clspool.kernels.planning.plan import Launch, Plan, Resident, Uploaded
from clspool.workers.compiling.programs import ProgramCache
from clspool.workers.memory.pool import Block
from clspool.workers.opencl.job_tables import TableContent, resolve_table
from clspool.workers.opencl.launches import BoundPlan, Region, host_place
from clspool.workers.quirks.pocl_launch_order import Widths

_BATCH_BUFFERS = 3  # for inputs, outputs and scratch. The residents follow, and then the inputs that are read in place


class Layout(NamedTuple):
    """Where a plan's `starts` lie in the three buffers, and the slot and offset of each input that is read in place."""

    starts: tuple[int, int, int] = (0, 0, 0)
    in_place: tuple[tuple[int, int], ...] = ()
    is_dry: bool = False


ALONE = Layout()


class Compiled:
    """It holds no buffer, so it may be cached for as long as its plan."""

    def __init__(self, plan: Plan, programs: ProgramCache, target: Target) -> None:
        self.plan = plan
        self.residents: list[Resident] = list(dict.fromkeys(plan.residents))
        # The keys of the latest batch's constants, and of the residents for those.
        self.resident_keys: tuple[list[str] | None, list[tuple[str, ...]]] = None, []
        self.launches: Sequence[Launch] = plan.launches
        self._table: TableContent | None = None
        if plan.table:
            self.launches, self._kernels, self._table = resolve_table(plan.table, plan.launches[0], programs, target)
        else:
            self._kernels = programs.kernels(plan.launches)
        self._check_values_are_on_the_host()
        self.derivations: dict[str, Compiled] = {
            digest: Compiled(each, programs, target) for digest, each in plan.derivations
        }
        batch_bytes = plan.input_bytes + plan.output_bytes + plan.scratch_bytes
        self.nbytes: int = batch_bytes + sum(each.nbytes for each in (*self.residents, *self.derivations.values()))
        self._latest = ALONE, self._bind(ALONE)  # now, since a number may turn out not to fit its parameter
        self.images = self._latest[1].images
        self.widths: Widths | None = None  # for `LaunchOrder`
        self.has_run = False
        self.last_seconds = math.inf  # that its last run alone took

    def write_table(self, staging: Block, input_start: int) -> None:
        if self.plan.table and self._table:
            self._table.write(staging.memory, input_start, input_start + self.plan.table.offset)

    def job_values(self, bound: BoundPlan, staging: Block | None, constants: Sequence[Constant]) -> list[bytes]:
        """Those that `bound` is to be given. Raises `JobValueError` for one that does not fit."""
        if not bound.job_values:
            return []
        arrays = [constants[each.constant].array.data if type(each) is Uploaded else None for each in self.residents]
        memories: list[Any] = [staging and staging.memory, None, None, *arrays]
        return [reader.read(memories[buffer], offset) for buffer, offset, reader in bound.job_values]

    def bound(self, layout: Layout) -> BoundPlan:
        latest = self._latest
        if latest[0] != layout:
            latest = self._latest = layout, self._bind(layout)
        return latest[1]

    def _check_values_are_on_the_host(self) -> None:
        for launch, kernel in zip(self.launches, self._kernels, strict=True):
            for position in kernel.readers:
                slot = self.plan.slots[host_place(launch.arguments[position])[0]]
                if slot.space != Space.INPUT and type(slot.resident) is not Uploaded:
                    raise kernel.signature.not_on_the_host(position)

    def _bind(self, layout: Layout) -> BoundPlan:
        plan, (starts, in_place, is_dry) = self.plan, layout
        buffer_of = {resident: _BATCH_BUFFERS + index for index, resident in enumerate(self.residents)}
        places = [
            (space, starts[space] + offset) if resident is None else (buffer_of[resident], offset)
            for space, offset, _, resident in plan.slots
        ]
        buffers = _BATCH_BUFFERS + len(self.residents)
        for buffer, (slot, offset) in enumerate(in_place, buffers):
            places[slot] = buffer, offset
        sizes = (Space.OUTPUT, plan.zeroed_output_bytes), (Space.SCRATCH, plan.zeroed_scratch_bytes)
        zeroed = [Region(space, starts[space], nbytes) for space, nbytes in sizes if nbytes]
        copies = [
            (Region(Space.INPUT, starts[Space.INPUT] + start, nbytes), (Space.OUTPUT, starts[Space.OUTPUT] + to))
            for start, to, nbytes in plan.copies
        ]
        buffers += len(in_place)
        return BoundPlan(self.launches, self._kernels, places, buffers, zeroed, copies, plan.outputs, is_dry=is_dry)
