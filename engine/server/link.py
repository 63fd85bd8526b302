"""The client's side of one connection: any number of requests at once, within the server's limits."""

import heapq
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import trio
from trio.lowlevel import enable_ki_protection

from clspool.engine.msgpack_format import Parts
from clspool.engine.results import Result
from clspool.engine.server import protocol
from clspool.engine.server.addresses import Address
from clspool.engine.server.blocking_socket import BlockingSocket, lost
from clspool.engine.server.frame_socket import FrameSocket
from clspool.errors import Error, FormatError, ServerError
from clspool.schedules.credit import Credit

# Takes a request's result, and all the fields of its frame.
Receiver: TypeAlias = Callable[[Result, Mapping[object, Any]], None]

_BYTES_AT_ONCE = 4 << 20  # small frames share a system call, and large ones a change of thread


@dataclass(slots=True)
class _Request:
    """It has no `frame` once that is sent, and no `receiver` once it is cancelled."""

    frame: Parts | None
    nbytes: int
    receiver: Receiver | None


class Link:
    """`send`, `receive` and `frames.write_backlog` must run. Each request's receiver is called once, or cancelled."""

    def __init__(self, address: Address, opened: BlockingSocket) -> None:
        self.frames = FrameSocket(opened.socket, opened.reader.check)
        self.frames.reader = opened.reader  # which may hold bytes that followed the welcome
        self.operators, self.limits = opened.welcome
        self.ids = itertools.count()
        self.error: Error | None = None
        self._address = address
        self._credit = Credit(self.limits.pending_jobs, self.limits.pending_bytes)
        self._requests: dict[int, _Request] = {}
        self._unsent: list[tuple[float, int]] = []
        self._sender = trio.lowlevel.ParkingLot()
        self._idle = trio.lowlevel.ParkingLot()

    def check_open(self) -> None:
        if self.error:
            raise type(self.error)(str(self.error))

    @enable_ki_protection
    def submit(self, request_id: int, frame: Parts, priority: float, receiver: Receiver) -> None:
        if self.error:
            receiver(Result(request_id, error=self.error), {})
            return
        self._requests[request_id] = _Request(frame, protocol.size_of(frame), receiver)
        heapq.heappush(self._unsent, (-priority, request_id))
        if len(self._requests) == 1:  # it has none to wait for, or to share a system call with
            self._send_some()
        if self._unsent:
            self._sender.unpark_all()

    @enable_ki_protection
    def cancel(self, request_id: int) -> None:
        """One that was sent keeps its credit until the server answers it."""
        if (request := self._requests.get(request_id)) is None:
            return
        request.receiver = None
        if request.frame is None:
            self.frames.send(protocol.cancel(request_id))
        else:
            del self._requests[request_id]
        self._idle.unpark_all()

    async def finish(self) -> None:
        while any(request.receiver for request in self._requests.values()):
            await self._idle.park()

    @enable_ki_protection
    async def send(self) -> None:
        """Frames leave the queue only as the socket takes them, so that an urgent one can pass."""
        while True:
            while not (self._unsent and self._credit.has_room):
                await self._sender.park()
            self._send_some()
            await self.frames.drain()

    @enable_ki_protection
    async def receive(self) -> None:
        try:
            while True:
                self._deliver(*protocol.read_answer(await self.frames.receive()))
        except (OSError, FormatError, ServerError) as error:
            self.fail(lost(self._address, error))

    def fail(self, error: Error) -> None:
        self.error = self.error or error
        requests, self._requests, self._unsent = self._requests, {}, []
        for request_id, request in requests.items():
            if request.receiver:
                request.receiver(Result(request_id, error=self.error), {})
        self._idle.unpark_all()

    def _send_some(self) -> None:
        writer = self.frames.writer
        while self._unsent and self._credit.has_room and writer.backlog < _BYTES_AT_ONCE:
            if (request := self._requests.get(heapq.heappop(self._unsent)[1])) and request.frame:
                self._credit.take(1, request.nbytes)
                writer.add(request.frame)
                request.frame = None
        self.frames.send()

    def _deliver(self, result: Result, fields: Mapping[object, Any]) -> None:
        if type(result.id) is not int or (request := self._requests.pop(result.id, None)) is None:
            raise FormatError(f"the server answered {result.id!r}, which is not pending")
        self._credit.give_back(1, request.nbytes)
        if self._unsent:
            self._sender.unpark_all()
        if request.receiver:
            request.receiver(result, fields)
        if self._idle:
            self._idle.unpark_all()
