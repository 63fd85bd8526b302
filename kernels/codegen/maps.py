"""Generates a kernel that computes each element of its outputs by itself, on the skeleton that suits its indices."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from clspool.kernels.authoring.dtypes import name_of
from clspool.kernels.authoring.job_table import Routine, TableLaunch, tuned_group
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.sizes import SizeLike, is_same, variable
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.vectorisation import vectorise
from clspool.kernels.authoring.window import ceil_div, round_up
from clspool.kernels.codegen.loops import Axis, count_of, is_dense_along, loop_coordinates, merged_axes, offset_along
from clspool.kernels.codegen.source import Source
from clspool.kernels.codegen.statements import Load, Statements
from clspool.kernels.graph.nodes import Node

_RUN = 32  # as in map_elements.cl
_SHORT_BODY = 24  # statements. A longer body is unrolled less, to compile quickly


class _Skeleton(NamedTuple):
    """`group` is given only if the skeleton needs work-groups of just that size."""

    name: str
    items: SizeLike
    defines: Defines
    group: int | None = None
    streamed: Sequence[Load] = ()


def generate_map(
    target: Target, name: str, roots: Sequence[Node], stored: Collection[Node]
) -> tuple[Routine, list[Node]]:
    """The routine that stores `roots`, which have one shape, and the `stored` nodes that are its inputs."""
    shape, statements = roots[0].shape, Statements(target, stored)
    results = [
        statements.definitions.encode(root.dtype, statements.value(root, loop_coordinates(shape))) for root in roots
    ]
    axes = merged_axes(shape, statements.indices) or [Axis("i0", 1)]
    source = Source(target, statements, axes, [root.dtype for root in roots])
    loads = [part for line in statements.lines for part in line if isinstance(part, Load)]

    if tile_axis := _transposed_axis([source.settled(load.offset) for load in loads], axes):
        skeleton = _tiles(target, source, axes, tile_axis, roots, statements)
    elif target.is_cpu:
        skeleton = _lines(target, source, axes, roots)
    elif len(axes) == 1 and all(node.dtype.kind != "c" for node in (*roots, *statements.tensors)):
        skeleton = _vectors(target, source, axes[0], roots, statements, loads)
    else:
        skeleton = _elements(source, axes, roots, statements)

    source.add_function(
        "Results compute(const Row row, const Tensors tensors, const Streams streams, const Place place)",
        [*source.body(skeleton.streamed), f"return (Results){{{', '.join(results)}}};"],
    )
    path = Path(__file__).with_name(f"map_{skeleton.name}.cl")
    program, fields = source.program(path, name, skeleton.defines, [count_of(axes)])
    dtypes = "/".join(name_of(node.dtype) for node in (*statements.tensors[:1], roots[0]))
    config_id, group = tuned_group(target, program, f"elementwise/{dtypes}", count_of(axes))
    reads = len(statements.tensors)
    tensors = tuple(range(reads)), tuple(range(reads, reads + len(roots)))
    launch = TableLaunch(program, "map", skeleton.items, skeleton.group or group, *tensors, fields)
    return Routine((launch,), config_id=config_id), statements.tensors


def _transposed_axis(offsets: Sequence[SizeLike], axes: Sequence[Axis]) -> Axis | None:
    """The axis along which some input is dense, if none is along the outputs' last."""
    if axes[-1].is_short or any(is_dense_along(offset, axes[-1]) for offset in offsets):
        return None
    crossing = [each for each in offsets if axes[-1].name in getattr(each, "variables", ())]
    return next((a for a in axes if not a.is_short and any(is_dense_along(each, a) for each in crossing)), None)


def _lines(target: Target, source: Source, axes: Sequence[Axis], roots: Sequence[Node]) -> _Skeleton:
    has_channels = len(axes) > 1 and axes[-1].is_short
    *outer, x = axes[:-1] if has_channels else axes
    places, step = count_of([*outer, x]), vectorise(target, roots[0].dtype).step
    source.add_fields(places=places, width=x.size)
    source.add_locator("place_at", outer)
    source.add_offset("output_offset", offset_along(axes))
    channels: Defines = {"C": axes[-1].name, "CHANNELS": axes[-1].size} if has_channels else {}
    return _Skeleton("lines", ceil_div(places, step), {"X": x.name, "STEP": step, **channels})


def _vectors(
    target: Target, source: Source, x: Axis, roots: Sequence[Node], statements: Statements, loads: Sequence[Load]
) -> _Skeleton:
    # An input that is read under a condition may be shorter than the loop.
    streamed = [
        load
        for load in loads
        if is_same(source.settled(load.offset), variable(x.name)) and _is_unconditional(load, statements)
    ]
    dtypes = [node.dtype for node in (*roots, *(statements.tensors[load.tensor] for load in streamed))]
    lanes = min(vectorise(target, *dtypes).lanes, 16 if len(statements.lines) < _SHORT_BODY else 4)
    source.add_fields(places=x.size)
    return _Skeleton("vectors", ceil_div(x.size, lanes), {"LANES": lanes}, streamed=streamed)


def _elements(source: Source, axes: Sequence[Axis], roots: Sequence[Node], statements: Statements) -> _Skeleton:
    step = 8 if len(statements.lines) < _SHORT_BODY and roots[0].dtype.itemsize < 8 else 4
    source.add_fields(places=count_of(axes))
    source.add_locator("place_at", axes)
    return _Skeleton("elements", round_up(count_of(axes), _RUN * step) // step, {"STEP": step})


def _tiles(
    target: Target, source: Source, axes: Sequence[Axis], y: Axis, roots: Sequence[Node], statements: Statements
) -> _Skeleton:
    x, others = axes[-1], [axis for axis in axes[:-1] if axis is not y]
    element_bytes = len(roots) * max(root.dtype.itemsize for root in roots)
    tile = next((side for side in (64, 32, 16) if side * side * element_bytes <= target.local_memory // 2), 8)
    tile = 32 if target.is_cpu else tile
    group = 1 if target.is_cpu else min(256, tile * tile, 1 << target.max_local_size.bit_length() - 1)
    source.add_fields(width=x.size, height=y.size)
    source.add_locator("place_at", others)
    source.add_offset("output_offset", offset_along(axes))
    tiles = count_of(others) * ceil_div(x.size, tile) * ceil_div(y.size, tile)
    unroll = 16 if len(statements.lines) < _SHORT_BODY else 2
    defines: Defines = {"X": x.name, "Y": y.name, "TILE": tile, "GROUP": group, "UNROLL": unroll}
    return _Skeleton("tiles", tiles * group, defines, group)


def _is_unconditional(load: Load, statements: Statements) -> bool:
    return any(line[0] == "" and any(part is load for part in line) for line in statements.lines)
