"""What a caller asks of a reader, and the checks that every reader makes before it allocates."""

import io
import mmap
from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple, TypeVar

from clspool.errors import FormatError
from clspool.files.sizes import format_size

DECODE_LIMIT = 4 << 30
SMALL_BYTES = 16 << 20  # a file up to this size is read in one call

T = TypeVar("T")


class ReadOptions(NamedTuple):
    limit: int  # the most bytes that a file may decode to
    grey: bool = False
    keep_bands: bool = False  # with `grey`: pass measured bands on, where they would be dropped or refused
    axes: str | None = None  # for arrays whose file does not name them
    series: int | None = None  # which of a file's arrays, or all
    reserve: Callable[[int], None] = lambda nbytes: None  # called with a number of bytes before they are allocated
    map_file: Callable[[BinaryIO], mmap.mmap] | None = None  # for a huge array, which is otherwise read whole
    indices: bool = False  # give a palette picture's numbers
    lazy_above: int | None = None  # a Zarr or HDF5 array of more bytes is not read, but given as a `StoredArray`

    @property
    def is_grey_explicit(self) -> bool:
        """With `--grey`, as opposed to an operator that makes colour grey of its own accord."""
        return self.grey and not self.keep_bands

    def check_and_reserve(self, nbytes: int) -> None:
        """Call this with what a header announces, before allocating it."""
        if nbytes > self.limit:
            raise FormatError(
                f"it would decode to {format_size(nbytes)}, above the limit of {format_size(self.limit)}; "
                "if that size is real, raise --decode-limit"
            )
        self.reserve(nbytes)

    def select_series(self, series: Sequence[T]) -> Sequence[T]:
        if self.series is None:
            return series
        if self.series >= len(series):
            raise FormatError(f"it has no series {self.series}: it holds {len(series)}, and --series counts from 0")
        return [series[self.series]]


def check_length(file: BinaryIO, needed: int) -> None:
    position, length = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(position)
    if length < needed:
        raise FormatError(f"the file is cut short: it has {length:,} bytes, and its header needs {needed:,}")
