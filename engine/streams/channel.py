"""The sending end of `open_channels`."""

import reprlib
from typing import Any, cast

import trio

from clspool.engine import msgpack_format
from clspool.engine.dispatch.admission import InvalidJob, ValidJob
from clspool.engine.dispatch.submissions import AlikeJobs
from clspool.engine.jobs import Job, Options
from clspool.engine.streams.items import snapshot
from clspool.engine.streams.result_queue import ResultQueue
from clspool.engine.streams.stream import Stream
from clspool.errors import FormatError, InvalidJobError


class JobChannel(trio.abc.SendChannel[Job]):
    """The jobs of `Engine.open_channels`. `send` waits while too many results are pending."""

    def __init__(self, stream: ResultQueue) -> None:
        self._stream = stream
        stream.has_senders = True

    async def send(self, value: Job) -> None:
        """Submit the job `value`. If it is invalid, its result says so."""
        if not isinstance(value, Job):
            raise TypeError(f"this channel takes clspool.Job(op, *inputs), not {type(value).__name__}")
        self._check_open()
        await trio.lowlevel.checkpoint()
        await self._wait_for_room()
        try:
            await self._accept(value)
        finally:
            # Senders are woken one at a time, so each wakes the next, also if it was cancelled.
            if self._stream.senders and self._stream.credit.has_room:
                self._stream.senders.unpark()

    async def aclose(self) -> None:
        """Send no more. The jobs that were sent still run."""
        self._stream.stop_sending()
        await trio.lowlevel.checkpoint()

    async def _accept(self, value: Job) -> None:
        stream = cast(Stream, self._stream)
        options = Options(value.priority, value.timeout, value.copy)
        job: ValidJob | InvalidJob
        job_id, refusal = packable_id(value.id) if stream.packed else (value.id, None)
        try:
            if refusal:
                raise refusal
            options.check()
            inputs = await snapshot(tuple(value.inputs)) if options.copy else value.inputs
            job = await stream.dispatcher.admit(value.op, inputs)
        except Exception as error:
            job = InvalidJob.because(error, value.inputs)
        await self._wait_for_room()  # another sender may have taken it during a trace or a copy
        job_id = stream.accepted if job_id is None else job_id
        if isinstance(job, ValidJob):
            stream.accept(AlikeJobs(job), [job_id], options)
        else:
            stream.reject(job_id, job)

    async def _wait_for_room(self) -> None:
        self._check_open()
        while not self._stream.credit.has_room:
            await self._stream.senders.park()
            self._check_open()

    def _check_open(self) -> None:
        if not self._stream.sending:
            raise trio.ClosedResourceError("the jobs channel is closed")
        if not self._stream.reading:
            raise trio.BrokenResourceError("the results channel is closed")
        self._stream.check_open()


def packable_id(job_id: object) -> tuple[Any, InvalidJobError | None]:
    """The id as a packed result will have it, and the job's error if msgpack cannot hold it."""
    try:
        return msgpack_format.copy_id(job_id), None
    except FormatError as error:
        return _as_text(job_id), InvalidJobError(str(error))


def _as_text(job_id: object) -> str:
    """What stands for an id that cannot be packed."""
    try:
        return ascii(job_id)
    except Exception:  # it is nested too deeply, or its `__repr__` is broken
        return reprlib.repr(job_id).encode("ascii", "backslashreplace").decode()
