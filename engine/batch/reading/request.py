"""What every reader is asked for, and the checks that they share."""

import io
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from clspool.engine.batch.sizes import format_size
from clspool.kernels.errors import FormatError

SMALL_BYTES = 16 << 20  # a file up to this size is read whole


class Request(NamedTuple):
    """`limit` is the most that a file may decode to. `reserve` hears of bytes before they are allocated."""

    limit: int
    grey: bool = False
    reserve: Callable[[int], None] = lambda nbytes: None

    def claim(self, nbytes: int) -> None:
        """Call this with what a header announces, before allocating it."""
        if nbytes > self.limit:
            raise FormatError(
                f"it would decode to {format_size(nbytes)}, above the limit of {format_size(self.limit)}; "
                "if that size is real, raise --decode-limit"
            )
        self.reserve(nbytes)


def check_length(file: BinaryIO, needed: int) -> None:
    position, length = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(position)
    if length < needed:
        raise FormatError(f"the file is cut short: it has {length:,} bytes, and its header needs {needed:,}")
