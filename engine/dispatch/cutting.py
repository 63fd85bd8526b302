"""Runs a job that is too large for a device as a stream of pieces, on all the devices."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trio

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.dispatch.callers import Caller
from clspool.engine.dispatch.dispatcher import Dispatcher
from clspool.engine.dispatch.pieces import Piece
from clspool.engine.jobs import Input, Options
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant, constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Cut
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.tracing.pipeline import Pipeline
from clspool.workers.backend import TooLargeError

# A larger job is cut even if it fits: whole, it would pin that much memory and overlap with nothing.
_HUGE_BYTES = 512 << 20
_PIECE_BYTES = 32 << 20
_MAX_PIECES = 256  # from one cut. Those still too large are cut again just before they run


def is_huge(job: ValidJob) -> bool:
    return job.type.job_bytes > _HUGE_BYTES


async def run_in_pieces(
    dispatcher: Dispatcher,
    job: ValidJob,
    options: Options,
    deadline: float,
    refusal: TooLargeError | None,
    *,
    out: Sequence[Array] | None = None,
    flow: object = None,
) -> Result:
    """`refusal` is the devices' answer to the whole job, if they were asked. The outputs may be `out` itself."""
    with dispatcher.working():
        try:
            return await _CutJob(dispatcher, job, options, deadline, flow).run(refusal, out)
        except Exception as error:
            return Result(None, error=error)


class _CutJob:
    def __init__(self, dispatcher: Dispatcher, job: ValidJob, options: Options, deadline: float, flow: object) -> None:
        self._dispatcher = dispatcher
        self._job = job
        self._options = options
        self._deadline = deadline
        self._flow = flow
        self._operator = job.operator.for_pieces()
        self._capacity = min(slot.worker.backend.capacity.total for slot in dispatcher.slots)
        self._piece_bytes = min(_PIECE_BYTES, self._capacity // 8)
        self._pieces: deque[Piece] = deque()
        self._refusal: Exception | None = None
        self._device: str | None = None
        self._seconds: defaultdict[str | None, float] = defaultdict(float)  # that each worker has spent on the job

    async def run(self, refusal: TooLargeError | None, out: Sequence[Array] | None) -> Result:
        self._refusal = refusal
        signature, inputs = self._job.type.signature, self._job.inputs()
        if isinstance(self._operator, Pipeline):
            self._operator, captured = self._operator.fixed(*signature.inputs)
            inputs += captured
        # Filling an `out` that is also an input would spoil the halos of later pieces.
        if out is None or any(_may_overlap(a, b) for a in out for b in self._job.arrays):
            out = [np.empty(info.shape, info.dtype) for info in signature.outputs]

        whole = Piece.whole(inputs, out)
        constant_bytes = sum(value.array.nbytes for value in inputs if isinstance(value, Constant))
        self._piece_bytes = min(self._piece_bytes, (whole.nbytes + constant_bytes) // 2)
        choice = whole.choose_cut(self._operator, 2, self._capacity, thin=True)
        if choice is None:
            return await self._run_whole()
        self._pieces.append(whole._replace(inputs=await trio.to_thread.run_sync(_share, inputs, choice[0])))
        # Two more than the devices hold keep them busy while results are copied out.
        in_flight = trio.Semaphore(sum(slot.spec.depth for slot in self._dispatcher.slots) + 2)
        while self._pieces:
            async with open_plain_nursery() as nursery:
                while self._pieces:
                    await in_flight.acquire()
                    nursery.start_soon(self._run_piece, self._next_piece(), in_flight)
        return Result(None, tuple(out), None, self._device)

    async def _run_whole(self) -> Result:
        if self._refusal is None:
            result = await self._submit(self._job)
            if result.error is None:
                return result
            if not isinstance(result.error, TooLargeError):
                raise result.error
            self._refusal = result.error
        raise InvalidJobError(f"{self._refusal}, and this operator cannot be cut into pieces")

    def _next_piece(self) -> Piece:
        piece = self._pieces.popleft()
        while piece.nbytes > self._piece_bytes and self._cut(piece, thin=False):
            piece = self._pieces.popleft()
        return piece

    def _cut(self, piece: Piece, *, thin: bool) -> bool:
        """Put smaller pieces of it next in line, if it can be cut."""
        count = min(max(ceil_div(piece.nbytes, max(self._piece_bytes, 1)), 2), _MAX_PIECES)
        choice = piece.choose_cut(self._operator, count, self._capacity, thin=thin)
        if choice:
            self._pieces.extendleft(reversed(list(piece.split(*choice))))
        return choice is not None

    def _shrink(self, piece: Piece, refusal: TooLargeError) -> None:
        # If it is a constant that does not fit, halving the rest would shred the job and gain nothing.
        if plain := piece.without_large_constants(self._operator, self._capacity):
            self._pieces.appendleft(plain)
            return
        self._piece_bytes = min(self._piece_bytes, piece.nbytes // 2)
        if not self._cut(piece, thin=True):
            raise InvalidJobError(f"{self._refusal or self._operator.label}; even its smallest piece, {refusal}")

    async def _run_piece(self, piece: Piece, in_flight: trio.Semaphore) -> None:
        result = await self._submit(await self._dispatcher.admit(self._operator, piece.inputs))
        if isinstance(result.error, TooLargeError):
            self._shrink(piece, result.error)
        elif result.error:
            raise result.error
        else:
            self._device = result.device
            await trio.to_thread.run_sync(piece.fill, result.outputs)
        in_flight.release()

    async def _submit(self, job: ValidJob) -> Result:
        self._dispatcher.check_open()
        caller = Caller(job, self._options, self._deadline, self._flow)
        result = await self._dispatcher.callers.run(caller)
        self._seconds[result.device] += caller.seconds
        if self._seconds[result.device] > self._options.time_limit:
            raise self._options.timeout_error(self._job.operator)
        return result


def _may_overlap(first: Array, second: Array) -> bool:
    files = _mapped_file(first), _mapped_file(second)
    with contextlib.suppress(OSError):
        if files[0] and files[1] and Path(files[0]).samefile(files[1]):
            return True
    return np.may_share_memory(first, second)


def _mapped_file(array: object) -> str | None:
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    return array.filename if isinstance(array, np.memmap) else None


def _share(inputs: Sequence[Input], cut: Cut) -> list[Input]:
    """Small inputs that every piece needs whole become constants, so that they are uploaded once."""
    return [
        constant(value) if axis is None and (isinstance(value, Constant) or value.nbytes <= _HUGE_BYTES) else value
        for value, axis in zip(inputs, cut.inputs, strict=True)
    ]
