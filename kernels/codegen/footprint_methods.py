"""The ways to filter a tile that lies in local memory, and which of them suit a filter."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.codegen.filter_source import FilterSource
from clspool.kernels.codegen.footprint_networks import Cell, Network, Step, selection_network

_ROWS = 8  # of a unit. A CPU needs as many sums to keep its multipliers busy
_CPU_COUNTED_ROWS = 4  # each takes two of its sixteen registers
_LONGEST_RUN = 5
_UNROLLED_PLACES = 32
_SPREADS = (3, 4, 6, 8)
_LARGEST_NETWORK, _LARGEST_CPU_NETWORK, _LARGEST_PTX_NETWORK = 650, 1700, 2700  # in values, for the compile time
_MOST_NETWORK_PLACES = 128
_MOST_CARRIED = 127 * 16  # what lanes of a byte can count in footprint_runs.cl
_MOST_TABLE_ENTRIES = 12_000  # a device need have only 64 KiB of constant memory

# What sliding costs for each result, in vector instructions, by measurement.
_SLIDE_COST, _SLIDE_EDGE_COST, _SLIDE_BYTE_COST = 150, 10, 30


class Method(NamedTuple):
    """`cost` estimates the instructions for a vector of results. A unit has `rows` of them, unless the method slides.

    It needs local memory for `layers` of the tile, and then for `weights`.
    """

    file: str
    cost: float
    rows: int
    defines: Defines
    layers: float = 1
    weights: int = 0

    @property
    def slides(self) -> bool:
        return self.file == "footprint_slide"


def methods_for(source: FilterSource, footprint: Array, lanes: int, has_rows: bool) -> list[Method]:
    """For a footprint with three axes, the cheapest first. `has_rows` is false for an array of one axis."""
    rows = _ROWS if has_rows else 1
    if source.filter.name == "rank":
        methods = _ranks(source, footprint, lanes, rows)
    elif has_keys(source):
        methods = _extremes(footprint, rows)
    else:
        methods = _by_runs(footprint[np.newaxis], rows)
        methods = (each._replace(weights=footprint.size * source.has_weights) for each in methods)
    return sorted(methods, key=lambda method: method.cost)


def has_keys(source: FilterSource) -> bool:
    """Whether the filter only selects among its elements, so that the tile can hold integers in their order."""
    return source.filter.name in ("rank", "minimum", "maximum") and not source.has_weights


def _ranks(source: FilterSource, footprint: Array, lanes: int, rows: int) -> Iterator[Method]:
    is_cpu, itemsize, count = source.target.is_cpu, source.dtype.itemsize, int(footprint.sum())
    if count <= _MOST_NETWORK_PLACES:
        choices = [each for each in (8, 4, 2, 1) if each <= (rows if footprint.shape[1] > 1 else 1)]
        networks = (selection_network(_cells(footprint), source.filter.rank, each) for each in choices)
        in_ptx = "ptx" in source.target.features and lanes == 1 and itemsize <= 4
        largest = _LARGEST_PTX_NETWORK if in_ptx else _LARGEST_CPU_NETWORK if is_cpu else _LARGEST_NETWORK
        if network := next((each for each in networks if len(each.values) <= largest), None):
            yield _by_network(network, in_ptx)
    if not (is_cpu and itemsize == 1 and count > _MOST_CARRIED):
        passes = 1 if source.dtype.kind == "b" else 8 * itemsize
        for method in _by_runs(footprint[np.newaxis], min(rows, _CPU_COUNTED_ROWS) if is_cpu else rows):
            yield method._replace(cost=(2 * passes + 1) * count, defines=method.defines | _unrolling(False))
    if is_cpu:
        yield from _by_sliding(footprint, itemsize, lanes)


def _by_network(network: Network, in_ptx: bool) -> Method:
    def text(value: Step | Cell) -> str:
        if isinstance(value, Step):
            return f"{value.function}(v{value.first}, v{value.second})"
        return f"READ(window + AT{value})"

    lines = [f"const Vector v{number} = {text(value)};" for number, value in network.values.items()]
    lines += [f"results[{row}] = v{number};" for row, number in enumerate(network.results)]
    rows = len(network.results)
    defines: Defines = {"NETWORK": " \\\n    ".join(lines), "PTX_WORDS": in_ptx}
    return Method("footprint_network", len(network.values) / rows, rows, defines)


def _by_sliding(footprint: Array, itemsize: int, lanes: int) -> Iterator[Method]:
    slides_down = footprint.shape[1] > 1
    cells = _cells(footprint)
    moved = {(z, y + slides_down, x + (not slides_down)) for z, y, x in cells}
    tables = {"FOOTPRINT": cells, "LEAVING": sorted({*cells} - moved), "ENTERING": sorted(moved - {*cells})}
    if sum(map(len, tables.values())) <= _MOST_TABLE_ENTRIES:
        edge = len(tables["LEAVING"])
        defines: Defines = {name: _braced(f"AT{cell}" for cell in table) for name, table in tables.items()}
        defines |= {"AREA": len(cells), "EDGE": edge, "SLIDES_DOWN": int(slides_down)}
        cost = (_SLIDE_COST + _SLIDE_EDGE_COST * edge + _SLIDE_BYTE_COST * itemsize) * lanes
        yield Method(
            "footprint_slide", cost, 1, defines, layers=1 + 6 / itemsize
        )  # a flag and two ordinals, rounded up


def _extremes(footprint: Array, rows: int) -> Iterator[Method]:
    chords = list(_stretches(footprint))
    longest = max(length for _, length in chords)
    shapes = [(spread, layers) for spread in _SPREADS for layers in (2, 3, 4) if spread ** (layers - 1) <= longest]
    for spread, layers in [(2, 1), *shapes]:
        covers = np.zeros((layers, *footprint.shape), bool)
        for (z, y, x), length in chords:
            layer = max(each for each in range(layers) if spread**each <= length)
            last = x + length - spread**layer
            covers[layer, z, y, [*range(x, last, spread**layer), last]] = True
        for method in _by_runs(covers, rows):
            # A layer is made for the halo too, and is then stored.
            cost = method.cost + (layers - 1) * 2 * (spread + 2)
            yield method._replace(
                cost=cost, layers=layers, defines=method.defines | {"LAYERS": layers, "SPREAD": spread}
            )


def _by_runs(places: Array, rows: int) -> Iterator[Method]:
    """`places` has a footprint for each layer."""
    runs = []
    for (layer, z, x, top), length in _stretches(places.swapaxes(2, 3)):
        for y in range(top, top + length, _LONGEST_RUN):
            weight = (z * places.shape[2] + y) * places.shape[3] + x
            runs.append((min(top + length - y, _LONGEST_RUN), f"{{{layer} * LAYER + AT{z, y, x}, {weight}}}"))
    if 2 * len(runs) > _MOST_TABLE_ENTRIES:
        return
    runs.sort(key=lambda run: run[0])
    lengths, ranges = [length for length, _ in runs], []
    for length, same in itertools.groupby(lengths):
        ranges.append(f"DO({length}, {lengths.index(length)}, {lengths.index(length) + len([*same])})")
    defines: Defines = {"RUNS": _braced(text for _, text in runs), "EACH_LENGTH(DO)": " ".join(ranges)}
    loads = sum(length + rows - 1 for length in lengths) / rows
    yield Method(
        "footprint_runs", max(loads, sum(lengths) / 2), rows, defines | _unrolling(sum(lengths) <= _UNROLLED_PLACES)
    )


def _unrolling(is_unrolled: bool) -> Defines:
    return {"UNROLL_RUNS": '_Pragma("unroll")' if is_unrolled else '_Pragma("unroll 1")'}


def _stretches(places: Array) -> Iterator[tuple[Sequence[int], int]]:
    """The start and the length of each unbroken stretch along the last axis."""
    changes = np.diff(places.astype(np.int8), prepend=0, append=0)
    starts, ends = np.argwhere(changes > 0), np.argwhere(changes < 0)
    return zip(starts.tolist(), (ends - starts)[:, -1].tolist(), strict=True)


def _cells(footprint: Array) -> tuple[Cell, ...]:
    return tuple((z, y, x) for z, y, x in np.argwhere(footprint).tolist())


def _braced(entries: Iterable[str]) -> str:
    return f"{{{', '.join(entries)}}}"
