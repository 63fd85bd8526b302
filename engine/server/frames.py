"""Cuts a stream of bytes into frames, each after its length, and joins frames into one. There is no I/O here."""

import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from clspool.engine.msgpack_format import ALIGNMENT, BytesLike, Parts
from clspool.engine.server.protocol import HEADER_BYTES, size_of
from clspool.workers.memory.pool import Block, HostPool

_LENGTH_BYTES = 4
_BUFFER_BYTES = 4 * HEADER_BYTES
_PARTS_AT_ONCE = 256  # systems limit the buffers of one `sendmsg`
# Frames of these sizes reuse memory, since faulting new pages in takes longer than receiving into them.
_POOLED_SIZES = range(256 << 10, 32 << 20)
_POOL_BYTES = 128 << 20


class FrameReader:
    """Receive into `space`, call `advance`, and then `next_frame` until it gives `None`.

    `check` gets a frame's length, and may raise, before any memory is taken for it. A large frame is received straight
    into memory of its own, so its tensors need no copy.
    """

    def __init__(self, check: Callable[[int], None]) -> None:
        self.check = check
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._start = self._end = 0
        self._large: memoryview | None = None
        self._block: Block | None = None  # if that is from the pool
        self._filled = 0

    @property
    def is_between_frames(self) -> bool:
        return self._start == self._end and self._large is None

    def space(self) -> memoryview:
        if self._large is not None:
            return self._large[self._filled :]
        if self._start:
            self._buffer[: self._end - self._start] = self._buffer[self._start : self._end]
            self._start, self._end = 0, self._end - self._start
        return self._buffer[self._end :]

    def advance(self, count: int) -> None:
        """A socket gives no bytes only once its peer has closed it."""
        if not count:
            raise ConnectionResetError("it was closed at the other end")
        if self._large is None:
            self._end += count
        else:
            self._filled += count

    def next_frame(self) -> BytesLike | None:
        if self._large is None:
            start = self._start + _LENGTH_BYTES
            if start > self._end:
                return None
            size = int.from_bytes(self._buffer[self._start : start])
            self.check(size)
            here = self._buffer[start : min(start + size, self._end)]
            if size <= HEADER_BYTES and len(here) < size:
                return None
            self._start = start + len(here)
            if size <= HEADER_BYTES:
                return bytes(here)
            self._block = _pool().take(size) if size in _POOLED_SIZES and _pool().can_lease else None
            self._large = self._block.array.data[:size] if self._block else _aligned(size)
            self._filled = len(here)
            self._large[: len(here)] = here
        if self._filled < len(self._large):
            return None
        # Leased only now, so that frames that stall use none of the pool's budget.
        frame = _pool().lease(self._block).data[: self._filled] if self._block else self._large
        self._large = self._block = None
        return frame


class FrameWriter:
    """Frames that wait to be sent. `queued` and `written` count all the bytes so far."""

    def __init__(self, parts: Sequence[bytes | memoryview] = ()) -> None:
        self._parts = deque(parts)
        self.queued, self.written = size_of(self._parts), 0

    @property
    def backlog(self) -> int:
        return self.queued - self.written

    def add(self, frame: Parts) -> None:
        size = size_of(frame)
        self._parts.append(size.to_bytes(_LENGTH_BYTES))
        self._parts += frame
        self.queued += _LENGTH_BYTES + size

    def next_parts(self) -> Parts:
        return list(islice(self._parts, _PARTS_AT_ONCE))

    def advance(self, count: int) -> None:
        parts = self._parts
        self.written += count
        while parts and len(parts[0]) <= count:
            count -= len(parts.popleft())
        if count:
            parts[0] = memoryview(parts[0])[count:]


@functools.cache
def _pool() -> HostPool:
    return HostPool(_POOL_BYTES, shared=False, on_drop=lambda key: None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # another thread may have held its lock


def _aligned(size: int) -> memoryview:
    """Not zeroed, so the system commits its pages only as the bytes arrive."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory.data[start : start + size]
