"""Plans small jobs of a `CustomKernel` straight from their calls, at a few microseconds each.

Recording a plan costs more than a small job takes, and in a stream of ever new shapes no plan is used twice.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, repeat
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, name_of
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import NumberInfo, Space, TensorInfo
from clspool.kernels.authoring.window import round_up
from clspool.kernels.operators.custom.custom_kernel import Call, CustomKernel, default_local_size
from clspool.kernels.operators.custom.rewriting import can_share_launch
from clspool.kernels.planning.plan import (
    Argument,
    JobNumberArgument,
    JobRow,
    JobTable,
    Launch,
    Plan,
    PointerArgument,
    Slot,
    Uploaded,
)

# Up to this size, a job's inputs are always copied for the device, so the kernel may overwrite them.
SMALL_JOB_BYTES = 128 << 10

_SPACES = (Space.INPUT, Space.OUTPUT, Space.SCRATCH)  # a plan's first slots are their whole blocks
_FREE_WORK_ITEMS = 1 << 20  # that a shared launch may waste on jobs that are narrower than its widest


class SmallJobsPlan(NamedTuple):
    """Each input and output has the offset of every job's array in its block, or one if they lie end to end."""

    plan: Plan
    input_offsets: list[list[int]]
    output_offsets: list[list[int]]


class _Column(NamedTuple):
    """One input, output or scratch array of all the jobs, which lie in turn up to `end` in their slot."""

    first: PointerArgument | JobNumberArgument
    infos: Sequence[TensorInfo]
    offsets: list[int]
    end: int
    is_stack: bool


class _Slots:
    def __init__(self, alignment: int) -> None:
        self.ends = [0] * len(_SPACES)
        self.residents: list[Slot] = []
        self._alignment = alignment

    def add(self, space: Space, infos: Sequence[TensorInfo]) -> _Column:
        first, alignment = infos[0], self._alignment
        if space is Space.RESIDENT:
            slot, offsets = len(_SPACES) + len(self.residents), [0] * len(infos)
            self.residents.append(Slot(int(space), 0, first.nbytes, Uploaded(len(self.residents), first.nbytes)))
            return _Column(PointerArgument(slot, name_of(first.dtype), 0, first.nbytes, False), infos, offsets, 0, True)
        slot, is_number, is_alike = int(space), type(first) is NumberInfo, all(map(is_, infos, repeat(first)))
        sizes = [first.nbytes] * len(infos) if is_alike else [info.nbytes for info in infos]
        *offsets, end = accumulate(sizes if is_number else [n + -n % alignment for n in sizes], initial=self.ends[slot])
        self.ends[slot] = round_up(end, alignment)
        if is_number:
            return _Column(JobNumberArgument(slot, 0, name_of(first.dtype)), infos, offsets, end, True)
        pointer = PointerArgument(slot, name_of(first.dtype), 0, first.nbytes, space is not Space.INPUT)
        return _Column(pointer, infos, offsets, end, is_alike and not first.nbytes % alignment)


def plan_small_jobs(
    kernel: CustomKernel, target: Target, jobs: Sequence[tuple[Sequence[TensorInfo], Call]], constants: Sequence[int]
) -> SmallJobsPlan | None:
    """`None` if the jobs need a recorded plan, or differ in more than their sizes and numbers.

    They agree in their inputs' dtypes, and in their `constants`, which are positions among the inputs.
    """
    (first_inputs, first), calls, in_place = jobs[0], [call for _, call in jobs], kernel.wiring.in_place
    if constants and not kernel.read_only(len(first_inputs), first).difference(in_place).issuperset(constants):
        return None
    arrays = [info for info in (*first_inputs, *first.outputs, *first.scratch) if type(info) is not NumberInfo]
    if "fp64" not in target.features and any(C_TYPES[info.dtype].startswith("double") for info in arrays):
        return None
    if len({(call.local_size, len(call.outputs)) for call in calls}) > 1:
        return None
    written = list(zip(*[call.outputs + call.scratch for call in calls], strict=True))
    if any(len({info.dtype for info in infos}) > 1 for infos in written):
        return None

    slots, count = _Slots(target.alignment), len(first.outputs)
    given = enumerate(zip(*[each for each, _ in jobs], strict=True))
    inputs = [slots.add(Space.RESIDENT if position in constants else Space.INPUT, infos) for position, infos in given]
    # The outputs that start as zeros come first in their block, and then those that start as copies.
    placed = {at: slots.add(Space.OUTPUT, written[at]) for at in range(count) if at not in in_place.values()}
    zeroed_bytes = slots.ends[Space.OUTPUT]
    placed |= {at: slots.add(Space.OUTPUT, written[at]) for at in in_place.values()}
    outputs = [placed[at] for at in range(count)]
    spans = [(inputs[source], outputs[at].offsets[0]) for source, at in in_place.items()]
    copies = tuple(
        (each.offsets[0], to, each.end - each.offsets[0]) for each, to in spans if each.end > each.offsets[0]
    )
    columns = [column for position, column in enumerate(inputs) if position not in in_place]
    columns += [*outputs, *(slots.add(Space.SCRATCH, infos) for infos in written[count:])]

    all_offsets, all_infos = zip(*[each.offsets for each in columns]), zip(*[each.infos for each in columns])  # noqa: B905
    rows: list[JobRow] = [
        (call.global_size, offsets, [info.shape for info in infos], call.scalars)
        for call, offsets, infos in zip(calls, all_offsets, all_infos, strict=True)
        if all(call.global_size) and any([all(info.shape) for info in call.outputs])  # noqa: C419 (a list is faster)
    ]
    program, arguments = kernel.program(target, first.local_size), tuple([each.first for each in columns])
    table = JobTable(
        Launch(program, kernel.name, (), first.local_size, arguments, kernel.wiring.names), slots.ends[0], rows
    )
    if shared := _shared_launch(table, target):
        slots.ends[Space.INPUT] += table.nbytes
    plan = Plan(
        (*[Slot(int(space), 0, slots.ends[space], None) for space in _SPACES], *slots.residents),
        (int(Space.INPUT),),
        (int(Space.OUTPUT),),
        (shared,) if shared else tuple(launches_of(table, target)),
        slots.ends[Space.INPUT],
        slots.ends[Space.OUTPUT],
        slots.ends[Space.SCRATCH],
        zeroed_bytes,
        slots.ends[Space.SCRATCH],
        table=table if shared else None,
        copies=copies,
    )
    inputs = [column for position, column in enumerate(inputs) if position not in constants]
    return SmallJobsPlan(
        plan, *([each.offsets[: 1 if each.is_stack else None] for each in own] for own in (inputs, outputs))
    )


def launches_of(table: JobTable, target: Target) -> list[Launch]:
    """A launch for each job."""
    program, kernel, _, local_size, arguments, names, _ = table.launch
    itemsizes = [np.dtype(each.dtype).itemsize for each in arguments]  # type: ignore[union-attr]
    return [
        Launch(
            program,
            kernel,
            global_size,
            local_size or default_local_size(target, global_size),
            (*map(_placed, arguments, itemsizes, offsets, shapes), *scalars),
            names,
        )
        for global_size, offsets, shapes, scalars in table.rows
    ]


def _placed(first: Any, itemsize: int, offset: int, shape: tuple[int, ...]) -> Argument:
    if type(first) is JobNumberArgument:
        return JobNumberArgument(first.slot, offset, first.dtype)
    return PointerArgument(first.slot, first.dtype, offset, math.prod(shape) * itemsize, first.written, shape)


def _shared_launch(table: JobTable, target: Target) -> Launch | None:
    """One launch of the table kernel, with a row of work-items for each job. The backend gives it its arguments."""
    launch = table.launch
    widths = [global_size[0] for global_size, _, _, _ in table.rows if len(global_size) == 1]
    if not widths or len(widths) < len(table.rows) or not can_share_launch(launch.program, launch.kernel):
        return None
    widest = max(widths)
    if widest * len(widths) > 4 * sum(widths) + _FREE_WORK_ITEMS:
        return None
    # A CPU runs a work-group on one core, so a narrow grid gets groups of one.
    default = (64 if widest >= 512 else 1) if target.is_cpu else 128
    (group,) = launch.local_size or (min(default, target.max_local_size),)
    return Launch(launch.program, launch.kernel, (round_up(widest, group), len(widths)), (group, 1), ())
