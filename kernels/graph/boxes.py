"""Boxes of an array's elements, and the box of an operand that an index or a reshape reaches."""

import itertools
import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from clspool.kernels.authoring.sizes import Atom, SizeLike, terms_of

Box: TypeAlias = tuple[range, ...]  # one for each axis, in steps of 1
_Bounds: TypeAlias = tuple[int, int]  # the least and the greatest value

_UNBOUNDED = -(2**63), 2**63
_MOST_BOXES = 16  # of one array


def whole(shape: Iterable[int]) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def start_of(box: Box) -> tuple[int, ...]:
    return tuple([span.start for span in box])


def volume(box: Box) -> int:
    return math.prod(map(len, box))


def slices_of(box: Box, origin: Sequence[int] | None = None) -> tuple[slice, ...]:
    """They select the box from an array whose first element is the one at `origin`."""
    pairs = zip(box, origin or [0] * len(box), strict=True)
    return tuple([slice(span.start - first, span.stop - first) for span, first in pairs])


def contains(outer: Box, inner: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, inner, strict=True))


def split(box: Box, axis: int, count: int) -> list[Box]:
    """Into parts whose lengths differ by one at most."""
    ends = [box[axis].start + len(box[axis]) * number // count for number in range(count + 1)]
    return [(*box[:axis], range(*pair), *box[axis + 1 :]) for pair in itertools.pairwise(ends)]


def split_at_seam(box: Box, reached: Callable[[Box], int]) -> tuple[Box, Box] | None:
    """Two parts for which far fewer elements are `reached`, as on either side of where an index wraps around."""
    total = reached(box)
    for axis, span in enumerate(box if total > 2 * volume(box) else ()):
        before, after = box[:axis], box[axis + 1 :]
        (low, least), (high, most) = (1, reached((*before, span[:1], *after))), (len(span), total)
        while high - low > 1:  # narrow down the greatest leap
            middle = (low + high) // 2
            count = reached((*before, span[:middle], *after))
            if count - least > most - count:
                high, most = middle, count
            else:
                low, least = middle, count
        parts = (*before, span[:low], *after), (*before, span[low:], *after)
        if len(span) > 1 and 2 * sum(map(reached, parts)) <= total:
            return parts
    return None


def merged(boxes: Iterable[Box]) -> list[Box]:
    """A few boxes that contain these. Neighbours become one, and distant ones stay apart."""
    kept: list[Box] = []
    for box in dict.fromkeys(boxes):
        wastes = [volume(_hull(box, other)) - volume(box) - volume(other) for other in kept]
        if wastes and (min(wastes) <= 0 or len(kept) == _MOST_BOXES):
            nearest = wastes.index(min(wastes))
            kept[nearest] = _hull(box, kept[nearest])
        else:
            kept.append(box)
    return kept


def reach(index: SizeLike, box: Box, size: int) -> range:
    """It holds the index's value at each position in the box, on an axis of `size`."""
    least, greatest = _bounds(index, box)
    return range(max(least, 0), min(greatest + 1, size))


def matching_axes(first: Sequence[int], second: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements in two shapes of an array."""
    counts = [list(itertools.accumulate(shape, operator.mul, initial=1)) for shape in (first, second)]
    ends = [[bisect_left(own, count + 1) - 1 for own in counts] for count in sorted(set(counts[0]) & set(counts[1]))]
    for (start, other_start), (stop, other_stop) in itertools.pairwise([[0, 0], *ends]):
        yield slice(start, stop), slice(other_start, other_stop)


def offset_of(place: Iterable[SizeLike], shape: Sequence[int]) -> SizeLike:
    """In C order."""
    return sum(coordinate * math.prod(shape[axis + 1 :]) for axis, coordinate in enumerate(place))


def between(first: int, last: int, shape: Sequence[int]) -> Box:
    """The smallest box that holds these two offsets and those between them. Its own offsets have no gaps."""
    box = []
    for axis, size in enumerate(shape):
        low, high = (offset // math.prod(shape[axis + 1 :]) % size for offset in (first, last))
        box.append(range(low, high + 1))
        if low != high:
            break
    return (*box, *whole(shape[len(box) :]))


def _hull(first: Box, second: Box) -> Box:
    return tuple([range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(first, second, strict=True)])


def _bounds(index: SizeLike, box: Box) -> _Bounds:
    least = greatest = 0
    for atoms, factor in terms_of(index).items():
        corners = list(map(math.prod, itertools.product([factor], *[_atom_bounds(atom, box) for atom in atoms])))
        least, greatest = least + min(corners), greatest + max(corners)
    return least, greatest


def _atom_bounds(atom: Atom, box: Box) -> _Bounds:
    if atom.function is None:
        span = box[int(atom.removeprefix("p"))]
        return span.start, span.stop - 1
    if atom.function not in (min, max, operator.floordiv, operator.mod):
        return _UNBOUNDED
    (low, high), (other_low, other_high) = (_bounds(each, box) for each in atom.operands)
    if atom.function not in (min, max):
        if not 0 < other_low == other_high:
            return _UNBOUNDED
        if atom.function is operator.mod and low // other_low != high // other_low:
            return 0, other_low - 1
    return atom.function(low, other_low), atom.function(high, other_high)
