"""Plans small jobs of a `CustomKernel` straight from their calls, at a few microseconds each.

Recording a plan costs more than a small job takes, and in a stream of ever new shapes no plan is used twice.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from clspool.kernels.authoring.dtypes import C_TYPES, name_of
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Space, TensorInfo
from clspool.kernels.authoring.window import round_up
from clspool.kernels.operators.custom.custom_kernel import Call, CustomKernel, default_local_size
from clspool.kernels.operators.custom.rewriting import can_share_launch
from clspool.kernels.planning.plan import JobRow, JobTable, Launch, Plan, PointerArgument, Slot, Uploaded

# Up to this size, a job's inputs are always copied for the device, so the kernel may overwrite them.
SMALL_JOB_BYTES = 128 << 10

_INPUT_SLOT, _OUTPUT_SLOT = 0, 1
_FREE_WORK_ITEMS = 1 << 20  # that a shared launch may waste on jobs that are narrower than its widest


class SmallJobsPlan(NamedTuple):
    """For each input and output, it has the offset of every job's array in the plan's block."""

    plan: Plan
    input_offsets: list[list[int]]
    output_offsets: list[list[int]]


def plan_small_jobs(
    kernel: CustomKernel, target: Target, jobs: Sequence[tuple[Sequence[TensorInfo], Call]], constants: Sequence[int]
) -> SmallJobsPlan | None:
    """`None` if the jobs need a recorded plan, or differ in more than their sizes and numbers.

    They agree in their inputs' dtypes, and in their `constants`, which are positions among the inputs.
    """
    first_inputs, first = jobs[0]
    if constants and not kernel.read_only(len(first_inputs), first).issuperset(constants):
        return None
    infos = (*first_inputs, *first.outputs)
    if "fp64" not in target.features and any(C_TYPES[info.dtype].startswith("double") for info in infos):
        return None

    calls = [call for _, call in jobs]
    if len({(call.local_size, len(call.outputs)) for call in calls}) > 1:
        return None
    output_columns = list(zip(*[call.outputs for call in calls], strict=True))
    if any(len({info.dtype for info in column}) > 1 for column in output_columns):
        return None

    # Each input and output lies in its block for all the jobs in turn.
    offsets: list[list[int]] = []
    sizes = [
        [info.nbytes for info in column] for column in (*zip(*[each for each, _ in jobs], strict=True), *output_columns)
    ]
    ends, alignment = [0, 0], target.alignment
    for position, column in enumerate(sizes):
        if position in constants:
            offsets.append([0] * len(jobs))
        else:
            is_output = position >= len(first_inputs)
            *starts, ends[is_output] = accumulate([n + -n % alignment for n in column], initial=ends[is_output])
            offsets.append(starts)
    input_end, output_end = ends
    has_output = map(any, zip(*sizes[len(first_inputs) :], strict=True))
    rows: list[JobRow] = [
        (call.global_size, own_offsets, own_sizes, call.scalars)
        for call, own_offsets, own_sizes, is_needed in zip(calls, zip(*offsets), zip(*sizes), has_output)  # noqa: B905
        if is_needed and all(call.global_size)
    ]

    pointers, residents = _pointers(infos, len(first_inputs), constants)
    launch = Launch(kernel.program(target, first.local_size), kernel.name, (), first.local_size, pointers)
    table = JobTable(launch, input_end, rows)
    if shared := _shared_launch(table, target):
        launches, input_end = [shared], input_end + table.nbytes
    else:
        launches = launches_of(table, target)
    slots = (Slot(int(Space.INPUT), 0, input_end, None), Slot(int(Space.OUTPUT), 0, output_end, None), *residents)
    plan = Plan(slots, (_INPUT_SLOT,), (_OUTPUT_SLOT,), tuple(launches), input_end, output_end, 0, output_end)
    inputs = [column for position, column in enumerate(offsets[: len(first_inputs)]) if position not in constants]
    return SmallJobsPlan(plan._replace(table=table) if shared else plan, inputs, offsets[len(first_inputs) :])


def launches_of(table: JobTable, target: Target) -> list[Launch]:
    """A launch for each job."""
    program, kernel, _, local_size, pointers, _ = table.launch
    return [
        Launch(
            program,
            kernel,
            global_size,
            local_size or default_local_size(target, global_size),
            (*map(_placed, pointers, offsets, sizes), *scalars),
        )
        for global_size, offsets, sizes, scalars in table.rows
    ]


def _placed(pointer: Any, offset: int, nbytes: int) -> PointerArgument:
    return PointerArgument(pointer.slot, pointer.dtype, offset, nbytes, pointer.written)


def _pointers(
    infos: Sequence[TensorInfo], inputs: int, constants: Sequence[int]
) -> tuple[tuple[PointerArgument, ...], list[Slot]]:
    """The kernel's pointers, each to the start of its slot, and the slots of the constants."""
    pointers, residents = [], list[Slot]()
    for position, info in enumerate(infos):
        slot = _INPUT_SLOT if position < inputs else _OUTPUT_SLOT
        if position in constants:
            slot = 2 + len(residents)
            residents.append(Slot(int(Space.RESIDENT), 0, info.nbytes, Uploaded(len(residents), info.nbytes)))
        pointers.append(PointerArgument(slot, name_of(info.dtype), 0, info.nbytes, position >= inputs))
    return tuple(pointers), residents


def _shared_launch(table: JobTable, target: Target) -> Launch | None:
    """One launch of the table kernel, with a row of work-items for each job."""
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
    arguments = (*launch.arguments, PointerArgument(_INPUT_SLOT, "uint8", table.offset, table.nbytes, False))
    return Launch(launch.program, launch.kernel, (round_up(widest, group), len(widths)), (group, 1), arguments)
