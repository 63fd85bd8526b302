"""Runs a job that is too large for a device as a stream of pieces, on all the devices."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trio

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.dispatch.callers import Caller
from clspool.engine.dispatch.dispatcher import Dispatcher
from clspool.engine.dispatch.pieces import PieceJob, Pieces, host_values
from clspool.engine.jobs import Options
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.engine.threads import run_aside
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.graph.graph import Graph
from clspool.kernels.graph.stages import Limits, Stage, plan_stages
from clspool.kernels.tracing.cutting import graph_for, obstacle
from clspool.workers.backend import TooLargeError

# A larger job is cut even if it fits: whole, it would pin that much memory and overlap with nothing.
_HUGE_BYTES = 512 << 20
_PIECE_BYTES = 32 << 20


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
        self._capacity = min(slot.worker.backend.capacity.total for slot in dispatcher.slots)
        self._refusal: Exception | None = None
        self._device: str | None = None
        self._seconds: defaultdict[str | None, float] = defaultdict(float)  # that each worker has spent on the job

    async def run(self, refusal: TooLargeError | None, out: Sequence[Array] | None) -> Result:
        job, self._refusal = self._job, refusal
        self._graph, stages, usual_bytes, least_bytes = await run_aside(self._plan)
        if refusal is None and (usual_bytes > job.type.job_bytes // 2 or least_bytes > self._capacity):
            result = await self._submit(job)
            if not isinstance(result.error, TooLargeError):
                return result
            self._refusal = result.error
        if least_bytes > self._capacity:
            raise self._too_large(f"needs {least_bytes:,} bytes")

        # Filling an `out` that is also an input would spoil what later pieces read.
        if out is None or any(_may_overlap(a, b) for a in out for b in job.arrays):
            out = [np.empty(info.shape, info.dtype) for info in job.type.outputs]
        out = [*out, *(np.zeros(info.shape, info.dtype) for info in job.type.signature.outputs[len(out) :])]
        values = host_values(job, self._graph, out)
        for stage in stages:
            await self._run_stage(Pieces(job.operator.label, stage, values, self._capacity))
        outputs = job.type.status.applied(out) if job.type.status else tuple(out)
        return Result(None, outputs, None, self._device, job.type.names)

    def _plan(self) -> tuple[Graph, list[Stage], int, int]:
        """Also the most bytes that any stage's pieces move: after the cheap cuts, and after all that are possible."""
        job = self._job
        graph = graph_for(job.operator, job.type.signature.inputs)
        nbytes = job.type.job_bytes + sum(each.nbytes for each in job.type.constants)
        stages = plan_stages(graph, Limits(min(_PIECE_BYTES, self._capacity // 8, nbytes // 2), self._capacity // 4))
        usual = max((stage.usual_piece().nbytes for stage in stages), default=0)
        return graph, stages, usual, max((stage.smallest_piece().nbytes for stage in stages), default=0)

    async def _run_stage(self, pieces: Pieces) -> None:
        # Two more than the devices hold keep them busy while results are copied out.
        in_flight = trio.Semaphore(sum(slot.spec.depth for slot in self._dispatcher.slots) + 2)
        while pieces.waiting:
            async with open_plain_nursery() as nursery:
                while pieces.waiting:
                    await in_flight.acquire()
                    nursery.start_soon(self._run_piece, pieces, await run_aside(pieces.take), in_flight)
        await trio.to_thread.run_sync(pieces.finish)

    async def _run_piece(self, pieces: Pieces, own: PieceJob, in_flight: trio.Semaphore) -> None:
        result = await self._submit(await self._dispatcher.admit(own.operator, own.inputs))
        if isinstance(result.error, TooLargeError):
            if not await run_aside(pieces.cut_again, own.piece):
                raise self._too_large(str(result.error))
        elif result.error:
            raise result.error
        else:
            self._device = result.device
            await trio.to_thread.run_sync(pieces.fill, own.piece, result.outputs)
        in_flight.release()

    def _too_large(self, of_smallest_piece: str) -> InvalidJobError:
        whole = self._refusal or f"{self._job.operator.label}: {of_smallest_piece}"
        if step := obstacle(self._graph, self._capacity // 16):
            return InvalidJobError(f"{whole}, and cannot be cut into pieces that fit because of {step}")
        return InvalidJobError(
            f"{self._refusal or self._job.operator.label}; even its smallest piece {of_smallest_piece}"
        )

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
