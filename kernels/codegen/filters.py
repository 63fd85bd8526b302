"""Generates the kernel of a filter, with its operand computed on the way and its readers at the store."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from clspool.kernels.authoring.dtypes import bits_type, name_of
from clspool.kernels.authoring.job_table import Routine, TableLaunch
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.codegen.filter_lines import along_one_axis
from clspool.kernels.codegen.filter_source import FilterAxis, FilterSource, Skeleton
from clspool.kernels.codegen.footprints import in_tiles
from clspool.kernels.graph.nodes import Node

# Each gives nothing, and leaves the source as it is, for a filter that it does not take.
_TUNED: tuple[Callable[[FilterSource], Skeleton | None], ...] = (along_one_axis, in_tiles)

_LEAST_AXES = 3  # of the general skeleton, so that arrays of lower ranks share its program
_CPU_STEP, _GPU_GROUP = 256, 128


def generate_filter(
    target: Target, name: str, node: Node, roots: Sequence[Node], stored: Collection[Node]
) -> tuple[Routine, list[Node]]:
    """The routine that stores `roots`, which follow from the filter `node`, and the nodes that are its inputs."""
    source = FilterSource(target, node, roots, stored)
    files, items, group, defines = next(filter(None, (tuned(source) for tuned in _TUNED)), None) or _general(source)
    program, fields = source.program(["filter", *files], name, source.defines | defines, [node.size])
    reads = len(source.tensors)
    tensors = tuple(range(reads)), tuple(range(reads, reads + len(roots)))
    launch = TableLaunch(program, "filter", items, group, *tensors, fields)
    return Routine((launch,), config_id=f"{files[-1]}/{name_of(node.dtype)}"), source.tensors


def _general(source: FilterSource) -> Skeleton:
    axes, target = [*[FilterAxis(1)] * (_LEAST_AXES - len(source.axes)), *source.axes], source.target
    sizes, footprint = [axis.size for axis in axes], source.filter.footprint
    places = np.arange(np.prod(sizes)) if footprint is None else np.flatnonzero(np.frombuffer(footprint, np.uint8))
    distances = [along - axis.before for along, axis in zip(np.unravel_index(places, sizes), axes, strict=True)]
    taps = np.stack([places, *distances], 1) if places.size else np.zeros(1)  # a buffer cannot be empty
    source.add_table("tap_at", taps.astype(np.int32))

    count, step = 1, _CPU_STEP if target.is_cpu else 1
    for number, axis in enumerate(axes):
        source.add_fields(**{f"length{number}": axis.length, f"mode{number}": axis.mode})
        count *= axis.length
    source.add_fields(places=count, taps=places.size, rank=source.filter.rank)
    defines: Defines = {"AXES": len(axes), "STEP": step, "KEY_T": bits_type(source.dtype)}
    for field in ("length", "mode"):
        defines[f"{field.upper()}S"] = f"{{{', '.join(f'row.{field}{number}' for number in range(len(axes)))}}}"
    group = 1 if target.is_cpu else min(_GPU_GROUP, target.max_local_size)
    return Skeleton(["filter_general"], ceil_div(count, step), group, defines)
