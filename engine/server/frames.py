"""Cuts a stream of bytes into frames, each after its length, and joins frames into one. There is no I/O here."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

from clspool.engine.msgpack_format import BytesLike, Parts
from clspool.engine.server.frame_memory import LargeFrame
from clspool.engine.server.protocol import HEADER_BYTES, size_of

_LENGTH_BYTES = 4
_BUFFER_BYTES = 4 * HEADER_BYTES
_PARTS_AT_ONCE = 256  # systems limit the buffers of one `sendmsg`


class FrameReader:
    """Receive into `space`, call `advance`, and then `next_frame` until it gives `None`.

    `check` gets a frame's length, and may raise, before any memory is taken for it. A large frame is received straight
    into memory of its own, so its tensors need no copy.
    """

    def __init__(self, check: Callable[[int], None]) -> None:
        self.check = check
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._start = self._end = 0
        self._large: LargeFrame | None = None

    @property
    def is_between_frames(self) -> bool:
        return self._start == self._end and self._large is None

    def space(self) -> memoryview:
        if self._large is not None:
            return self._large.memory[self._large.filled :]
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
            self._large.filled += count

    def next_frame(self) -> BytesLike | None:
        if self._large is None:
            start = self._start + _LENGTH_BYTES
            if start > self._end:
                return None
            size = int.from_bytes(self._buffer[self._start : start])
            self.check(size)
            here = self._buffer[start : min(start + size, self._end)]
            if size > HEADER_BYTES:
                self._large, self._start = LargeFrame(size, here), start + len(here)
            elif len(here) < size:
                return None
            else:
                self._start = start + size
                return bytes(here)
        if self._large.filled < len(self._large.memory):
            return None
        large, self._large = self._large, None
        return large.finish()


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
