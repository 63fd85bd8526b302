"""The tuned skeleton for ranks, and for filters over a footprint or several axes: it filters tiles in local memory."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, bits_type
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.sizes import SizeLike, variable
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.window import ceil_div, round_up
from clspool.kernels.codegen.filter_source import FilterAxis, FilterSource, Skeleton
from clspool.kernels.codegen.footprint_methods import Method, has_keys, methods_for
from clspool.kernels.codegen.loops import SHORT
from clspool.kernels.codegen.statements import coordinates_of

_GPU_GROUP = 256
_GPU_BYTES, _CPU_BYTES = 44 * 1024, 512 * 1024  # of local memory at most
_GPU_RESULTS = {False: 2048, True: 4096}  # of a tile at most, without and with a depth
_CPU_RESULTS, _SLIDING_RESULTS = 32768, 4096
_CPU_ROW_COST = 128  # starting a row of a tile takes as long as loading this many places
_SPARE_BYTES = 256  # of local memory, for the driver
_LARGEST_BOX = 2**15 - 1  # places, so that 16 bits can count them
_MOST_ORDINALS = 2**16


class _Layout(NamedTuple):
    """The array as a stack of volumes.

    `axes` are a volume's z, y and x, and `stacked` has the length and stride of each of the others.
    """

    axes: list[FilterAxis]
    strides: list[SizeLike]
    stacked: list[tuple[SizeLike, SizeLike]]
    channels: int
    has_rows: bool
    is_dense: bool  # along x


class _Tile(NamedTuple):
    """`shape` is without the halo. `pitch` is the length of a row with it, and `elements` that of all its memory."""

    shape: tuple[int, ...]
    pitch: int
    elements: int


def in_tiles(source: FilterSource) -> Skeleton | None:
    """Nothing if the box has more than three axes, or no tile fits."""
    target, detail, layout = source.target, source.filter, _layout_of(source.axes)
    if layout is None or math.prod(detail.sizes) > _LARGEST_BOX or not any(detail.footprint or b"\1"):
        return None
    box = [axis.size for axis in layout.axes]
    footprint = np.ones(box, bool) if detail.footprint is None else np.frombuffer(detail.footprint, bool).reshape(box)
    lanes = _lanes(target, source.dtype.itemsize)
    for method in methods_for(source, footprint, lanes, layout.has_rows):
        if tile := _tile_for(source, layout, method, lanes):
            return _skeleton(source, layout, method, tile, lanes)
    return None


def _layout_of(given: Sequence[FilterAxis]) -> _Layout | None:
    *axes, last = given
    has_channels = bool(axes) and not last.is_filtered and type(last.length) is int and last.length <= SHORT
    axes, channels = (axes, last.length) if has_channels else ([*given], 1)
    chosen = [number for number, axis in enumerate(axes) if axis.is_filtered]
    if len(chosen) > 3 or not all(0 <= axis.before < axis.size for axis in axes):
        return None
    # A tile needs rows along the last axis to be read fast, and several of them to have enough work.
    for number, wanted in ((len(axes) - 1, 3), (len(axes) - 2, 2)):
        if number >= 0 and number not in chosen and len(chosen) < wanted:
            chosen = sorted([*chosen, number])
    strides = [math.prod(axis.length for axis in given[number + 1 :]) for number in range(len(axes))]
    missing = 3 - len(chosen)
    return _Layout(
        axes=[*[FilterAxis(1)] * missing, *(axes[number] for number in chosen)],
        strides=[*[0] * missing, *(strides[number] for number in chosen)],
        stacked=[(axis.length, strides[number]) for number, axis in enumerate(axes) if number not in chosen],
        channels=channels,
        has_rows=len(chosen) > 1,
        is_dense=chosen[-1] == len(axes) - 1,
    )


def _lanes(target: Target, itemsize: int) -> int:
    """More than 16 are an extension of Clang's, which the feature vouches for."""
    return min(32 // itemsize, 32 if "avx2" in target.features else 16) if target.is_cpu else 1


def _tile_for(source: FilterSource, layout: _Layout, method: Method, lanes: int) -> _Tile | None:
    """Among those that fit, the one that loads the least for each result."""
    target, box, channels = source.target, [axis.size for axis in layout.axes], layout.channels
    room = min(target.local_memory - _SPARE_BYTES, _CPU_BYTES if target.is_cpu else _GPU_BYTES)
    most = _SLIDING_RESULTS if method.slides else _CPU_RESULTS if target.is_cpu else _GPU_RESULTS[box[0] > 1]
    row_cost = _CPU_ROW_COST if target.is_cpu and not method.slides else 0
    depths = (1, 2, 4, 8, 16) if box[0] > 1 else (1,)
    heights = [each for each in (1, 2, 4, 8, 16, 32, 64) if each >= method.rows] if layout.has_rows else [1]
    widths = (32, 64, 128, 256, 512) if layout.has_rows else (256, 1024, 2048, 4096)
    fitting = []
    for shape in itertools.product(depths, heights, widths):
        depth, height, width = (side + size - 1 for side, size in zip(shape, box, strict=True))
        pitch = round_up(width * channels, lanes)
        layer, results = depth * height * pitch, math.prod(shape) * channels
        # On a CPU, a vector may reach beyond the last layer, and a plane of results follows.
        plane = lanes + results // shape[0] if target.is_cpu else 0
        elements = round_up(math.ceil(method.layers * layer) + method.weights, lanes) + plane
        if (
            results <= most
            and elements * source.dtype.itemsize <= room
            and (not method.slides or layer <= _MOST_ORDINALS)
        ):
            cost = depth * height * (width + row_cost) / math.prod(shape)
            fitting.append((cost, -results, -shape[2], _Tile(shape, pitch, elements)))
    return min(fitting)[-1] if fitting else None


def _skeleton(source: FilterSource, layout: _Layout, method: Method, tile: _Tile, lanes: int) -> Skeleton:
    target = source.target
    units = math.prod(tile.shape) * layout.channels // method.rows
    group = 1 if target.is_cpu else min(_GPU_GROUP, target.max_local_size, units)
    defines: Defines = {"GROUP": group, "LANES": lanes, "CHANNELS": layout.channels, "PITCH": tile.pitch}
    defines |= {"ELEMENTS": tile.elements, "ROWS": None if method.slides else method.rows}
    defines |= {"HAS_KEYS": has_keys(source), "BITS_T": bits_type(source.dtype)}
    defines["X_STEP"] = 1 if layout.is_dense else "row.x_stride"

    lengths = tuple(length for length, _ in layout.stacked)
    coordinates = coordinates_of(variable("i0"), lengths)
    source.add_offset(
        "origin_of", sum(at * stride for at, (_, stride) in zip(coordinates, layout.stacked, strict=True))
    )
    tiles = math.prod(lengths)
    for name, axis, stride, side in zip("zyx", layout.axes, layout.strides, tile.shape, strict=True):
        fields = {"length": axis.length, "stride": stride, "before": axis.before, "mode": axis.mode}
        source.add_fields(**{f"{name}_{field}": value for field, value in fields.items()})
        defines |= {f"BOX_{name.upper()}": axis.size, f"TILE_{name.upper()}": side}
        tiles *= ceil_div(axis.length, side)
    source.add_fields(rank=source.filter.rank, items=tiles * group)
    source.add_text(_types(source, lanes))
    return Skeleton(["footprint_tiles", method.file], tiles * group, group, defines | method.defines)


def _types(source: FilterSource, lanes: int) -> str:
    """An `Element` is what the tile holds, and a `Lane` what it is in a `Vector`. A GPU compares whole words."""
    dtype = np.dtype(f"i{source.dtype.itemsize}") if has_keys(source) else source.dtype
    lane = C_TYPES[np.promote_types(dtype, np.int32) if has_keys(source) and lanes == 1 else dtype]
    vector = (
        f"{lane} __attribute__((ext_vector_type({lanes})))" if lanes > 16 else f"{lane}{lanes if lanes > 1 else ''}"
    )
    return f"typedef {C_TYPES[dtype]} Element;\ntypedef {lane} Lane;\ntypedef {vector} Vector;"
