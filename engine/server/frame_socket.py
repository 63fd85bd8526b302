"""Frames over a socket, for trio."""

import contextlib
import select
import socket
import time
from collections.abc import Callable

import trio

from clspool.engine.msgpack_format import BytesLike, Parts
from clspool.engine.server.frames import FrameReader, FrameWriter
from clspool.engine.server.protocol import size_of

_SLICE_SECONDS = 500e-6  # how long one socket's bytes may keep other tasks waiting
_WRITTEN_ON_TRIO = 1 << 20  # a larger backlog is written on a thread
_THREAD_SECONDS = 0.01


class FrameSocket:
    """One task receives, any may send, and `write_backlog` must run beside them. Only `receive` raises.

    It calls the socket itself: trio's streams make a pass through the event loop for each call, and copy each byte.
    """

    def __init__(self, connection: socket.socket, check: Callable[[int], None]) -> None:
        connection.setblocking(False)
        self.reader = FrameReader(check)
        self.writer = FrameWriter()
        self.handed_over = 0  # the bytes so far that the peer may have received
        self._socket = connection
        self._thread = trio.CapacityLimiter(1)
        self._is_blocked = False
        self._blocked = trio.lowlevel.ParkingLot()
        self._drained = trio.lowlevel.ParkingLot()
        self._may_have_more = True
        self._slice_ends = 0.0

    async def receive(self) -> BytesLike:
        """The next frame. Raises `OSError` once the peer has gone."""
        reader = self.reader
        while True:
            if not self._may_have_more and reader.is_between_frames:
                await self._wait_readable()
            elif time.perf_counter() > self._slice_ends:
                await trio.lowlevel.checkpoint()
                self._slice_ends = time.perf_counter() + _SLICE_SECONDS
            if (frame := reader.next_frame()) is not None:
                return frame
            space = reader.space()
            try:
                count = self._socket.recv_into(space)
            except BlockingIOError:
                await self._wait_readable()
                continue
            reader.advance(count)
            self._may_have_more = count == len(space)

    def send(self, *frames: Parts) -> None:
        """What the socket does not take now joins the backlog."""
        for frame in frames:
            self.writer.add(frame)
        if not self._is_blocked:
            self._advance(
                0 if self.writer.backlog > _WRITTEN_ON_TRIO else _write(self._socket, self.writer.next_parts())
            )

    async def write_backlog(self) -> None:
        while True:
            while not self._is_blocked:
                await self._blocked.park()
            await trio.lowlevel.wait_writable(self._socket)
            parts = self.writer.next_parts()
            if self.writer.backlog <= _WRITTEN_ON_TRIO:
                self._advance(_write(self._socket, parts))
            else:
                self.handed_over = self.writer.written + size_of(parts)
                self._advance(
                    await trio.to_thread.run_sync(_write_for_a_while, self._socket, parts, limiter=self._thread)
                )

    async def drain(self) -> None:
        while self._is_blocked:
            await self._drained.park()

    async def linger(self) -> None:
        """Send all, and wait for the peer to close. With its bytes unread, closing would discard the last of ours."""
        await self.drain()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            while True:
                await trio.lowlevel.wait_readable(self._socket)
                if not self._socket.recv(1 << 18):
                    return

    async def _wait_readable(self) -> None:
        await trio.lowlevel.wait_readable(self._socket)
        self._may_have_more, self._slice_ends = True, time.perf_counter() + _SLICE_SECONDS

    def _advance(self, count: int | None) -> None:
        writer = self.writer
        writer.advance(writer.backlog if count is None else count)
        self.handed_over = max(self.handed_over, writer.written)
        self._is_blocked = writer.backlog > 0
        lot = self._blocked if self._is_blocked else self._drained
        if lot:
            lot.unpark_all()


def _write(connection: socket.socket, parts: Parts) -> int | None:
    """The bytes that the socket took, or `None` if the peer has gone."""
    try:
        return connection.sendmsg(parts)
    except BlockingIOError:
        return 0
    except OSError:
        with contextlib.suppress(OSError):  # so that `receive` ends too, after what has arrived
            connection.shutdown(socket.SHUT_RDWR)
        return None


def _write_for_a_while(connection: socket.socket, parts: Parts) -> int | None:
    """On a thread, so that the system copies the bytes of both directions at once."""
    writer, poll, deadline = FrameWriter(parts), select.poll(), time.monotonic() + _THREAD_SECONDS
    poll.register(connection, select.POLLOUT)
    while writer.backlog and (left := deadline - time.monotonic()) > 0 and poll.poll(1000 * left):
        if (count := _write(connection, writer.next_parts())) is None:
            return None
        writer.advance(count)
    return writer.written
