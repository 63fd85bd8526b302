"""The server's side of one connection: its frames go into a pair of channels, and the results come back."""

import dataclasses
import fcntl
import socket
import sys
import termios
import time
from collections import deque

import trio

from clspool.engine.msgpack_format import BytesLike, Parts
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.engine.server import protocol
from clspool.engine.server.addresses import tuned
from clspool.engine.server.frame_socket import FrameSocket
from clspool.engine.server.protocol import HEADER_BYTES, CancelMessage, JobMessage
from clspool.engine.server.service import SHUTTING_DOWN, ServedJob, Service
from clspool.engine.streams.result_queue import ResultChannel
from clspool.engine.streams.tickets import TicketChannel
from clspool.errors import FormatError, ServerError
from clspool.schedules.credit import Credit

HELLO_SECONDS = 10
STALL_SECONDS = 5  # at shutdown, how long a client may take no bytes
_LINGER_SECONDS = 1


async def serve_connection(service: Service, connection: socket.socket) -> None:
    await _Handler(service, tuned(connection)).serve()


def refuse_connection(connection: socket.socket, reason: str) -> None:
    FrameSocket(connection, _check_hello).send(protocol.answer(Result(None, error=ServerError(reason))))


class _Handler:
    """It never stops reading, so it sees a cancellation or a client's end at once. The client's credit bounds it."""

    def __init__(self, service: Service, connection: socket.socket) -> None:
        self._service = service
        self._connection = connection
        self._frames = FrameSocket(connection, _check_hello)
        self._credit = Credit(service.limits.pending_jobs, service.limits.pending_bytes)
        self._jobs: dict[int, ServedJob] = {}
        # Where each answer ends in the stream, and the credit that returns once that much is written.
        self._answers: deque[tuple[int, int]] = deque()
        self._last_words: Parts | None = None

    async def serve(self) -> None:
        frames = self._frames
        async with open_plain_nursery() as nursery:
            nursery.start_soon(frames.write_backlog)
            await self._converse()
            if self._last_words:
                frames.send(self._last_words)
                with trio.move_on_after(_LINGER_SECONDS):
                    await frames.linger()
            nursery.cancel_scope.cancel()

    async def _converse(self) -> None:
        """At its end the client's jobs are cancelled."""
        try:
            async with (
                self._service.engine.open_channels() as (jobs, results),
                results,
                open_plain_nursery() as nursery,
            ):
                nursery.start_soon(self._end_at_shutdown, nursery.cancel_scope)
                nursery.start_soon(self._answer, results)
                await self._read(TicketChannel(jobs))
                nursery.cancel_scope.cancel()
        finally:
            while self._jobs:
                self._service.release(self._jobs.popitem()[1], None)

    async def _read(self, jobs: TicketChannel) -> None:
        """No error leaves it: in a nursery it would form a cycle, and keep the frames' memory until a collection."""
        try:
            await self._greet()
            while True:
                self._handle(jobs, await self._frames.receive())
        except (FormatError, ServerError) as error:
            self._last_words = protocol.answer(Result(None, error=error))
        except OSError:
            pass
        finally:
            self._frames.reader.check = _check_hello  # the handler's own would be such a cycle too

    async def _greet(self) -> None:
        service = self._service
        with trio.move_on_after(HELLO_SECONDS) as waiting:
            token = protocol.read_hello(await self._frames.receive())
        if waiting.cancelled_caught:
            raise ServerError(f"no hello came within {HELLO_SECONDS} s")
        if not service.admits(token):
            raise ServerError("the token is wrong" if token else "the server needs a token")
        self._frames.reader.check = self._check_size
        self._frames.send(protocol.welcome(list(service.operators), service.limits))

    def _handle(self, jobs: TicketChannel, frame: BytesLike) -> None:
        message = protocol.read_message(frame)
        if type(message) is CancelMessage:
            if job := self._jobs.get(message.id):
                jobs.cancel(job)
            return
        if message.id in self._jobs:
            raise FormatError(f"the id {message.id} is that of a job that has not been answered")
        self._check_credit()
        self._credit.take(1, len(frame))
        if type(message) is JobMessage:
            self._jobs[message.id] = job = self._service.receive(message.id, message.name, len(frame))
            is_last = self._frames.reader.is_between_frames and not self._frames.writer.backlog
            if result := self._service.send(jobs, job, message, is_last=is_last):
                self._queue_results([result])
        else:
            statistics = dataclasses.asdict(self._service.engine.statistics())
            self._queue(protocol.answer(Result(message.id), statistics=statistics), len(frame))
            self._frames.send()

    async def _answer(self, results: ResultChannel[Result]) -> None:
        """A client that takes no bytes holds up only its own channel."""
        while True:
            self._queue_results(await results.receive_many())
            await self._frames.drain()

    def _queue_results(self, results: list[Result]) -> None:
        jobs = [self._jobs.pop(result.id) for result in results]
        for job, result in zip(jobs, results, strict=True):
            self._queue(protocol.answer(result), job.nbytes)
        self._frames.send()
        for job, result in zip(jobs, results, strict=True):
            self._service.release(job, result)

    def _queue(self, answer: Parts, nbytes: int) -> None:
        self._frames.writer.add(answer)
        self._answers.append((self._frames.writer.queued, nbytes))

    async def _end_at_shutdown(self, conversation: trio.CancelScope) -> None:
        await self._service.closing.wait()
        writer, last_taken, taken_at = self._frames.writer, 0, time.monotonic()
        while True:
            # Over TCP, what the system still holds would be lost if the client wrote to a closed socket.
            taken = writer.written - _bytes_in_transit(self._connection)
            if taken == writer.queued and not self._jobs:
                break
            if taken != last_taken or taken == writer.queued:
                last_taken, taken_at = taken, time.monotonic()
            elif time.monotonic() - taken_at > STALL_SECONDS:
                break
            await trio.sleep(0.02)
        self._last_words = protocol.answer(Result(None, error=ServerError(SHUTTING_DOWN)))
        conversation.cancel()

    def _check_size(self, size: int) -> None:
        if size > self._service.limits.frame_bytes:
            raise ServerError(protocol.too_large("a frame", size, self._service.limits))
        if size > HEADER_BYTES:  # a smaller one may be a cancellation, which needs no credit
            self._check_credit()

    def _check_credit(self) -> None:
        credit, answers = self._credit, self._answers
        while answers and answers[0][0] <= self._frames.handed_over:
            credit.give_back(1, answers.popleft()[1])
        if not credit.has_room:
            raise ServerError(
                f"the client sent more while {credit.jobs:,} jobs of {credit.bytes:,} bytes were pending; "
                "wait for answers, or raise --max-pending-jobs or --max-pending-bytes"
            )


def _bytes_in_transit(connection: socket.socket) -> int:
    try:
        return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:  # only Linux tells
        return 0


def _check_hello(size: int) -> None:
    if size > HEADER_BYTES:
        raise FormatError(f"the first frame has {size:,} bytes, so it is no hello of clspool's protocol")
