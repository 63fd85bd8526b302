"""Generates the kernels of a reduction, with its operand computed on the way.

How the work is shared out depends on the job's own sizes alone, so its result is the same in every batch.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import DType, name_of
from clspool.kernels.authoring.job_table import LONG, Routine, TableLaunch
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.sizes import SizeLike, computed
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.codegen.formulas import stored_type, value_type
from clspool.kernels.codegen.loops import Axis, count_of, loop_coordinates, merged_axes, offset_along
from clspool.kernels.codegen.source import Source
from clspool.kernels.codegen.statements import Statements
from clspool.kernels.graph.nodes import Node

_LONGS_IN_A_PARTIAL = 2
_CPU_ITEM = 16384  # elements
_CPU_ITEMS_FOR_A_CORE, _GPU_ITEMS_FOR_A_UNIT = 8, 1024  # as many as run at once with 64 registers each
_GPU_TURNS = 4  # the vectors that a work-item takes, at the least


class _Shares(NamedTuple):
    """The work-items of the two kernels."""

    chunks: SizeLike
    items: SizeLike
    finishing_items: SizeLike
    group: int
    defines: Defines


def generate_reduction(target: Target, name: str, root: Node, stored: Collection[Node]) -> tuple[Routine, list[Node]]:
    """The routine that stores `root`, and the `stored` nodes that are its inputs."""
    (operand,), (reduction, reduced_axes) = root.operands, root.detail
    statements, dtype = Statements(target, stored), operand.dtype
    element = statements.value(operand, loop_coordinates(operand.shape))
    axes = merged_axes(operand.shape, statements.indices, reduced_axes) or [Axis("i0", 1)]
    kept, reduced = ([axis for axis in axes if axis.is_reduced == flag] for flag in (False, True))

    source = Source(target, statements, axes, [root.dtype, LONG])
    x = next((axis for axis in reversed(axes) if target.is_cpu and not axis.is_short), axes[-1])
    source.add_fields(outputs=count_of(kept), count=count_of(reduced), width=x.size)
    source.add_number("identity", identity_of(reduction, dtype))
    shares = (_on_a_cpu if target.is_cpu else _on_a_gpu)(target, source, x, kept, reduced)
    source.add_fields(chunks=shares.chunks)
    source.add_locator("with_kept", _without(x, kept))
    source.add_locator("with_reduced", _without(x, reduced))
    source.add_offset("output_offset", offset_along(kept))
    source.add_offset("reduced_offset", offset_along(reduced))

    value, definitions = value_type(dtype), statements.definitions
    defines: Defines = {"X": x.name, "X_IS_REDUCED": int(x.is_reduced), "VALUE_T": value, "EXTRA_T": value}
    defines |= shares.defines
    if reduction.startswith("arg"):
        defines |= {"ARG": ">" if reduction == "argmax" else "<", "EXTRA_T": "Index"}
    elif reduction == "add" and dtype.kind == "f":
        defines["COMPENSATED"] = True
    else:
        applied = definitions.call(reduction, [dtype, dtype], dtype, ["a", "b"])
        source.add_function(f"{value} apply(const {value} a, const {value} b)", [f"return {applied};"])
    heading = f"{stored_type(root.dtype)} encode(const {value_type(root.dtype)} result)"
    source.add_function(heading, [f"return {definitions.encode(root.dtype, 'result')};"])
    source.add_compute(value, element)
    skeletons = ["reduce", "reduce_cpu" if target.is_cpu else "reduce_gpu"]
    program, fields = source.program(skeletons, name, defines, [count_of(axes)])

    reads = len(statements.tensors)
    first = TableLaunch(program, "reduce", shares.items, shares.group, tuple(range(reads)), (reads, reads + 1), fields)
    launches, partials = (first,), 1
    if shares.chunks > 1:
        launches += (first._replace(kernel="finish", items=shares.finishing_items),)  # type: ignore[assignment]
        partials = shares.chunks * count_of(kept)
    scratch = TensorInfo((partials * _LONGS_IN_A_PARTIAL,), LONG)
    return Routine(launches, (scratch,), f"reduction/{name_of(dtype)}"), statements.tensors


def _on_a_cpu(target: Target, source: Source, x: Axis, kept: Sequence[Axis], reduced: Sequence[Axis]) -> _Shares:
    outputs, count = count_of(kept), count_of(reduced)
    if x.is_reduced:
        lanes, block_size = 64, ceil_div(_CPU_ITEM, count)
        blocks, least = ceil_div(outputs, block_size), _CPU_ITEM
    else:
        lanes, block_size = 1024, 0
        blocks, least = count_of(_without(x, kept)) * ceil_div(x.size, lanes), 64
    chunks = computed(_chunks, ceil_div(target.compute_units * _CPU_ITEMS_FOR_A_CORE, blocks), count // least)
    source.add_fields(block_size=block_size, chunk_size=ceil_div(count, chunks))
    return _Shares(chunks, blocks * chunks, ceil_div(outputs, lanes), 1, {"LANES": lanes})


def _on_a_gpu(target: Target, source: Source, x: Axis, kept: Sequence[Axis], reduced: Sequence[Axis]) -> _Shares:
    group, lines = _power_of_two(target.max_local_size, 256), count_of(_without(x, reduced))
    # Each lane of a vector of outputs has a partial result in registers.
    lanes = source.stream_along(x, 16 if x.is_reduced else 8) or 1
    vectors = ceil_div(x.size, lanes)
    teams, turns = (count_of(kept), lines * vectors) if x.is_reduced else (count_of(kept[:-1]) * vectors, lines)
    team = computed(_power_of_two, turns // _GPU_TURNS, group)
    if not x.is_reduced:  # leave room in the group for a run of neighbouring vectors
        team = computed(min, team, group // computed(_power_of_two, 2 * teams - 1, min(group, 32)))
    blocks = ceil_div(teams, group // team)
    wanted = (target.compute_units * _GPU_ITEMS_FOR_A_UNIT // group) // blocks
    chunks = computed(_chunks, wanted, turns // (team * _GPU_TURNS))
    finishing_team = computed(_power_of_two, chunks // 2, group)
    source.add_fields(lines=lines, teams=teams, team=team, finishing_team=finishing_team)
    has_lines = int(bool(_without(x, reduced)))
    defines: Defines = {"GROUP": group, "LANES": lanes, "UNROLL": source.unrolling(lanes, 4), "HAS_LINES": has_lines}
    finishing_items = ceil_div(count_of(kept), group // finishing_team) * group
    return _Shares(chunks, blocks * chunks * group, finishing_items, group, defines)


def _without(x: Axis, axes: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis is not x]


def _chunks(wanted: int, most: int) -> int:
    return max(min(wanted, most), 1)


def _power_of_two(value: int, limit: int) -> int:
    """The largest that exceeds neither, or else 1."""
    return 1 << max(min(value, limit), 1).bit_length() - 1


def identity_of(reduction: str, dtype: DType) -> np.generic:
    if reduction in ("add", "multiply"):
        value: object = reduction == "multiply"
    elif dtype.kind in "bf":
        value = ((False, True) if dtype.kind == "b" else (-np.inf, np.inf))["min" in reduction]
    else:
        value = np.iinfo(dtype).max if "min" in reduction else np.iinfo(dtype).min
    identity: np.generic = dtype.type(value)
    return identity
