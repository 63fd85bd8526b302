"""Generates a kernel that computes each element of its outputs by itself, on the skeleton that suits its indices."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from clspool.kernels.authoring.dtypes import name_of
from clspool.kernels.authoring.job_table import Routine, TableLaunch, tuned_group
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.vectorisation import vectorise
from clspool.kernels.authoring.window import ceil_div, round_up
from clspool.kernels.codegen.loops import Axis, count_of, loop_coordinates, merged_axes, offset_along, step_along
from clspool.kernels.codegen.source import Source
from clspool.kernels.codegen.statements import Load, Statements
from clspool.kernels.graph.nodes import Node

_RUN = 32  # as in map_elements.cl


class _Skeleton(NamedTuple):
    """`group` is given only if the skeleton needs work-groups of just that size."""

    name: str
    items: SizeLike
    defines: Defines
    group: int | None = None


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
        skeleton = _tiles(target, source, axes, tile_axis, roots)
    elif target.is_cpu:
        skeleton = _lines(target, source, axes, roots)
    elif len(axes) == 1 and all(root.dtype.kind != "c" for root in roots):
        skeleton = _vectors(source, axes[0], roots)
    else:
        skeleton = _elements(source, axes, roots)

    source.add_compute("Results", f"(Results){{{', '.join(results)}}}")
    program, fields = source.program([f"map_{skeleton.name}"], name, skeleton.defines, [count_of(axes)])
    dtypes = "/".join(name_of(node.dtype) for node in (*statements.tensors[:1], roots[0]))
    config_id, group = tuned_group(target, program, f"elementwise/{dtypes}", count_of(axes))
    reads = len(statements.tensors)
    tensors = tuple(range(reads)), tuple(range(reads, reads + len(roots)))
    launch = TableLaunch(program, "map", skeleton.items, skeleton.group or group, *tensors, fields)
    return Routine((launch,), config_id=config_id), statements.tensors


def _transposed_axis(offsets: Sequence[SizeLike], axes: Sequence[Axis]) -> Axis | None:
    """The axis along which some input is dense, if none is along the outputs' last."""
    moving = [each for each in offsets if step_along(each, axes[-1]) != 0]
    dense = [axis for axis in axes if any(step_along(each, axis) in (1, -1) for each in moving)]
    return None if axes[-1].is_short or not dense or dense[-1].is_short or dense[-1] is axes[-1] else dense[-1]


def _lines(target: Target, source: Source, axes: Sequence[Axis], roots: Sequence[Node]) -> _Skeleton:
    has_channels = len(axes) > 1 and axes[-1].is_short
    *outer, x = axes[:-1] if has_channels else axes
    places, step = count_of([*outer, x]), vectorise(target, roots[0].dtype).step
    source.add_fields(places=places, width=x.size)
    tests = source.run_along(x, axes[len(outer) + 1 :])
    source.add_locator("place_at", outer)
    source.add_offset("output_offset", offset_along(axes))
    channels: Defines = {"C": axes[-1].name, "CHANNELS": axes[-1].size} if has_channels else {}
    return _Skeleton("lines", ceil_div(places, step), {"X": x.name, "STEP": step, "TESTS": tests, **channels})


def _vectors(source: Source, x: Axis, roots: Sequence[Node]) -> _Skeleton:
    most = max(source.unrolling(1, 16 // max(root.dtype.itemsize for root in roots)), 2)
    lanes = source.stream_along(x, most) or most
    source.add_fields(places=x.size)
    return _Skeleton("vectors", ceil_div(x.size, lanes), {"LANES": lanes})


def _elements(source: Source, axes: Sequence[Axis], roots: Sequence[Node]) -> _Skeleton:
    step = source.unrolling(2, 8 if roots[0].dtype.itemsize < 8 else 4)
    source.add_fields(places=count_of(axes))
    source.add_locator("place_at", axes)
    return _Skeleton("elements", round_up(count_of(axes), _RUN * step) // step, {"STEP": step})


def _tiles(target: Target, source: Source, axes: Sequence[Axis], y: Axis, roots: Sequence[Node]) -> _Skeleton:
    x, others = axes[-1], [axis for axis in axes[:-1] if axis is not y]
    defines: Defines = {"X": x.name, "Y": y.name}
    tile, group = 64, 1
    if not target.is_cpu:
        widest = max(root.dtype.itemsize for root in roots)
        tile = next((side for side in (64, 32, 16) if side**2 * widest * len(roots) <= target.local_memory // 2), 8)
        # A vector that is not aligned is moved in parts, which only small elements make up for.
        lanes = source.stream_along(y, 4 if widest < 4 else 1) or 1
        group = min(256, tile**2 // lanes, 1 << target.max_local_size.bit_length() - 1)
        defines |= {"GROUP": group, "LANES": lanes}
        defines |= {"PADDING": max(4 // widest, 1), "UNROLL": source.unrolling(lanes, 16)}
    source.add_fields(width=x.size, height=y.size)
    source.add_locator("place_at", others)
    source.add_offset("output_offset", offset_along(axes))
    tiles = count_of(others) * ceil_div(x.size, tile) * ceil_div(y.size, tile)
    return _Skeleton("tiles", tiles * group, {**defines, "TILE": tile}, group)
