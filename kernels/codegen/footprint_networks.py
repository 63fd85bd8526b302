"""Builds networks of minima and maxima that select a rank, for several windows that overlap.

What neighbouring windows have in common is sorted once. Values that can no longer have the rank are dropped after each
merge, and so is every step that no result needs.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Cell: TypeAlias = tuple[int, int, int]  # a place in a window: its plane, row and column


class Step(NamedTuple):
    """The LESSER or GREATER of two earlier values."""

    function: str
    first: int
    second: int


class Network(NamedTuple):
    """`values` are numbered, and each follows those that it uses. `results` has a number for each window."""

    values: dict[int, Step | Cell]
    results: list[int]


@functools.lru_cache(maxsize=64)
def selection_network(cells: tuple[Cell, ...], rank: int, rows: int) -> Network:
    """For `rows` windows of these cells, each one row below the last."""
    builder = _Builder()
    windows = [frozenset((z, y + row, x) for z, y, x in cells) for row in range(rows)]
    results = builder.select(windows, [], rank)
    needed = set(results)
    for value, number in reversed(builder.numbers.items()):
        if number in needed and isinstance(value, Step):
            needed |= {value.first, value.second}
    return Network({number: value for value, number in builder.numbers.items() if number in needed}, results)


class _Builder:
    """Equal steps get one number, which is how windows come to share a sorted row."""

    def __init__(self) -> None:
        self.numbers: dict[Step | Cell, int] = {}

    def select(self, windows: Sequence[frozenset[Cell]], candidates: list[int], rank: int) -> list[int]:
        """For each window, the value at `rank` among its cells and the sorted `candidates`."""
        common = frozenset.intersection(*windows)
        windows = [window - common for window in windows]
        too_low = max(rank - len(windows[0]), 0)
        candidates = self._merge(candidates, self._sort(sorted(common)))[too_low : rank + 1]
        if len(windows) == 1:
            return candidates
        halves = windows[: len(windows) // 2], windows[len(windows) // 2 :]
        return [result for half in halves for result in self.select(half, candidates, rank - too_low)]

    def _sort(self, cells: Sequence[Cell]) -> list[int]:
        if len(cells) < 2:
            return list(map(self._number, cells))
        rows = sorted({y for _, y, _ in cells})
        upper = [cell for cell in cells if cell[1] < rows[len(rows) // 2]] or cells[: len(cells) // 2]
        return self._merge(self._sort(upper), self._sort([cell for cell in cells if cell not in upper]))

    def _merge(self, first: list[int], second: list[int]) -> list[int]:
        """Batcher's odd-even merge, for any lengths."""
        if not first or not second:
            return first + second
        if len(first) == len(second) == 1:
            return self._ordered(first[0], second[0])
        least, *evens = self._merge(first[::2], second[::2])
        odds = self._merge(first[1::2], second[1::2])
        pairs = [value for odd, even in zip(odds, evens, strict=False) for value in self._ordered(odd, even)]
        return [least, *pairs, *odds[len(evens) :], *evens[len(odds) :]]

    def _ordered(self, first: int, second: int) -> list[int]:
        return [self._number(Step(function, first, second)) for function in ("LESSER", "GREATER")]

    def _number(self, value: Step | Cell) -> int:
        return self.numbers.setdefault(value, len(self.numbers))
