"""The skeletons for a filter along one axis. The window's size, origin and mode are fields, like the array's sizes."""

import functools
import math
from typing import NamedTuple

from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.sizes import SizeLike, computed, is_same
from clspool.kernels.authoring.window import ceil_div, round_up
from clspool.kernels.codegen.filter_source import FilterAxis, FilterSource, Skeleton

# For CPUs, in bytes: a buffer, the cache that a window across a tile should fit, and the least for a tile.
_BUFFER, _CACHE, _TILE = 256 << 10, 24 << 10, 12 << 10
_LEAST_WIDTH, _MOST_WIDTH = 512, 4096  # of a tile, in bytes
_HALOS = 4  # a tile is this many times as long as its halo
_SHORT = 48  # lines up to this length are filtered side by side
_CPU_ITEM = 32768  # elements
_VECTORS = 4  # in registers at once
_MOST_TAPS = 8  # a longer window without weights takes several passes

# For GPUs.
_GROUP, _TEAM = 128, 32
_RUN = 8
_CORE_RUNS = {192: 32, 48: 16, 9: 8}  # for windows that share a core, by their least size, which exceeds the run
_TAPS, _CORE_TAPS, _LOADS = 4, 8, 10  # the loads in flight at once
_NARROW = 16  # a shorter inner axis goes through local memory
_HALO_ROOM = 2048  # the elements of local memory for a group's halos
_BANKS = 32


class _Tiling(NamedTuple):
    """As in filter_lines_cpu.cl. There are `strips` of tiles side by side and `spans` along the axis."""

    columns: int
    stride: int
    width: int
    span: int
    strips: int
    spans: int
    tiles: int
    step: int  # the tiles of a work-item


def along_one_axis(source: FilterSource) -> Skeleton | None:
    filtered = [number for number, axis in enumerate(source.axes) if axis.is_filtered] or [0]
    number, axis = filtered[0], source.axes[filtered[0]]
    if len(filtered) > 1 or source.filter.name == "rank" or source.filter.footprint or not 0 <= axis.before < axis.size:
        return None
    outer, inner = (math.prod(each.length for each in own) for own in (source.axes[:number], source.axes[number + 1 :]))
    skeleton = (_on_a_cpu if source.target.is_cpu else _on_a_gpu)(source, outer, axis, inner)
    if skeleton:
        source.add_fields(length=axis.length, inner=inner, size=axis.size, before=axis.before, mode=axis.mode)
    return skeleton


def _on_a_cpu(source: FilterSource, outer: SizeLike, axis: FilterAxis, inner: SizeLike) -> Skeleton | None:
    itemsize, buffers = source.dtype.itemsize, 1 if source.has_weights else 2
    capacity = min(_BUFFER, source.target.local_memory // (2 * buffers)) // itemsize
    if 2 * axis.size > capacity:
        return None
    given = outer, axis.length, inner, axis.size, itemsize, capacity
    tiling = _Tiling(*(computed(_tiling_field, number, *given) for number in range(len(_Tiling._fields))))
    source.add_fields(**tiling._asdict())
    defines: Defines = {"NARROW_LANES": 16 // itemsize, "VECTORS": _VECTORS, "CAPACITY": capacity, "BUFFERS": buffers}
    return Skeleton(["filter_lines_cpu"], ceil_div(tiling.tiles, tiling.step), 1, defines | {"MOST_TAPS": _MOST_TAPS})


def _tiling_field(number: int, *given: int) -> int:
    return _tiling(*given)[number]


@functools.lru_cache(maxsize=64)
def _tiling(outer: int, length: int, inner: int, size: int, itemsize: int, capacity: int) -> _Tiling:
    lines, columns, stride = (1, outer, length) if inner == 1 and length <= _SHORT else (outer, inner, 1)
    widest = min(min(max(_CACHE // size, _LEAST_WIDTH), _MOST_WIDTH) // itemsize, capacity // (2 * size))
    width = min(columns, 1 << widest.bit_length() - 1)
    longest = min(max(_HALOS * size, _TILE // (itemsize * width)), capacity // width - size + 1)
    span = ceil_div(length, ceil_div(length, longest))
    strips, spans = ceil_div(columns, width), ceil_div(length, span)
    step = ceil_div(_CPU_ITEM, span * width)
    return _Tiling(columns, stride, width, span, strips, spans, lines * spans * strips, step)


def _on_a_gpu(source: FilterSource, outer: SizeLike, axis: FilterAxis, inner: SizeLike) -> Skeleton:
    dtype, target = source.dtype, source.target
    group = min(_GROUP, 1 << target.max_local_size.bit_length() - 1)
    # With a core, a sum of floats would depend on where its run starts, and so on how its job was cut.
    is_exact = not source.has_weights and (source.filter.name != "add" or dtype.kind != "f")
    core_runs = [run for least, run in _CORE_RUNS.items() if is_exact and axis.size >= least]
    run = max(core_runs, default=_RUN)
    # Registers and banks have four bytes.
    is_widened = dtype.itemsize < 4 and not source.has_weights
    defines: Defines = {"HELD_T": "int" if is_widened else "VALUE_T", "HAS_CORE": bool(core_runs)}
    defines |= {"TAPS": _TAPS, "CORE_TAPS": _CORE_TAPS}

    capacity, halo = group * (run + 1) + _HALO_ROOM + _TAPS * _NARROW, (axis.size - 1) * inner
    fits = capacity * max(dtype.itemsize, 4) <= target.local_memory
    if fits and inner < min(_NARROW, group) and halo <= _HALO_ROOM:
        run += 1
        room = round_up(halo, _BANKS)
        team = computed(_team, axis.length, inner, room, run, group)
        span = team // inner * run
        spans = ceil_div(axis.length, span)
        items = round_up(outer * spans * team, group)
        source.add_fields(span=span, tiles=outer * spans, pitch=team * run + room)
        defines |= {"STAGED": True, "CAPACITY": capacity, "LOADS": _LOADS}
        defines["INNER"] = 1 if is_same(inner, 1) else "row.inner"
    else:
        team, spans = computed(_covering, outer * inner, _TEAM), ceil_div(axis.length, run)
        items = round_up(outer * inner, team) * spans
        source.add_fields(columns=outer * inner)
    source.add_fields(team=team, team_bits=computed(_bits, team), spans=spans, items=items)
    return Skeleton(["filter_lines_gpu"], items, group, defines | {"RUN": run})


def _team(length: int, inner: int, room: int, run: int, group: int) -> int:
    """Enough work-items for a short line or a few halos, and so many that all of a group's halos have `room`."""
    wanted = _covering(ceil_div(length, run) * inner, max(_TEAM, _covering(max(4 * inner, 2 * room // run), group)))
    return min(max(wanted, _covering(ceil_div(group * room, _HALO_ROOM), group)), group)


def _covering(count: int, limit: int) -> int:
    """The least power of two that is no less than `count`, or else the `limit`."""
    return min(1 << max(count - 1, 0).bit_length(), limit)


def _bits(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1
