"""Runs a job that is too large for a device, or whose arrays are in a store, as a stream of pieces."""

import math
import traceback
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import trio

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.dispatch.callers import Caller
from clspool.engine.dispatch.destinations import Destination, destinations_of, fill, place_for
from clspool.engine.dispatch.dispatcher import Dispatcher
from clspool.engine.dispatch.pieces import PieceJob, Pieces, host_values
from clspool.engine.jobs import Options, example_of
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.engine.stored import StoredArray
from clspool.engine.threads import run_aside
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph.graph import Graph
from clspool.kernels.graph.stages import Limits, Stage, plan_stages
from clspool.kernels.tracing.cutting import graph_for, obstacle
from clspool.workers.backend import TooLargeError

# A larger job is cut even if it fits: whole, it would pin that much memory and overlap with nothing.
_HUGE_BYTES = 512 << 20
_PIECE_BYTES = 32 << 20
_STORED_PIECE_BYTES = 12 << 20  # decoding sets the pace there, and tiles need the memory


def goes_in_pieces(job: ValidJob, out: Sequence[Any] | None = None) -> bool:
    """Whether it is for `run_in_pieces` from the start, which may still find that one piece will do."""
    if job.type.job_bytes > _HUGE_BYTES or job.type.is_stored:
        return True
    return out is not None and any(isinstance(each, StoredArray) for each in destinations_of(job.operator.label, out))


async def run_in_pieces(
    dispatcher: Dispatcher,
    job: ValidJob,
    options: Options,
    deadline: float,
    refusal: TooLargeError | None,
    *,
    out: Sequence[Any] | None = None,
    flow: object = None,
) -> Result:
    """`refusal` is the devices' answer to the whole job, if they were asked. `out` is filled, and given back."""
    with dispatcher.working():
        try:
            with trio.move_on_at(deadline):  # the scheduler cannot see the time that a store takes
                destinations = None if out is None else destinations_of(job.operator.label, out)
                result = await _CutJob(dispatcher, job, options, deadline, flow).run(refusal, destinations)
                if out and destinations and result.error is None:
                    await fill(destinations, result.outputs)
                    result.outputs = tuple(out)
                return result
            raise options.timeout_error(job.operator.label)
        except Exception as error:
            for each in filter(None, (error, error.__cause__)):  # their frames hold tiles
                traceback.clear_frames(each.__traceback__)
            return Result(None, error=error)


async def prepare_pieces(dispatcher: Dispatcher, job: ValidJob) -> None:
    """Raises what the job would. Of a job on stored arrays only a few tiles are run."""
    with dispatcher.working():
        (await _CutJob(dispatcher, job, Options(), math.inf, None, is_dry=job.type.is_stored).run(None, None)).unwrap()


def is_one_piece(dispatcher: Dispatcher, job: ValidJob) -> bool:
    """Whether it is so small that its stored arrays are read and written whole."""
    return job.type.job_bytes <= _piece_bytes(dispatcher)


async def read_whole(dispatcher: Dispatcher, job: ValidJob) -> ValidJob:
    if not job.type.is_stored:
        return job
    async with dispatcher.readers:
        return await run_aside(dispatcher.admission.in_memory, job)


def _piece_bytes(dispatcher: Dispatcher) -> int:
    return min(_PIECE_BYTES, *(slot.worker.backend.capacity.total // 8 for slot in dispatcher.slots))


class _CutJob:
    def __init__(
        self,
        dispatcher: Dispatcher,
        job: ValidJob,
        options: Options,
        deadline: float,
        flow: object,
        *,
        is_dry: bool = False,
    ) -> None:
        self._dispatcher = dispatcher
        self._job = job
        self._options = options
        self._deadline = deadline
        self._flow = flow
        self._is_dry = is_dry
        capacities = [slot.worker.backend.capacity.total for slot in dispatcher.slots]
        self._capacity, self._largest_capacity = min(capacities), max(capacities)
        self._refusal: Exception | None = None
        self._device: str | None = None
        self._seconds: defaultdict[str | None, float] = defaultdict(float)  # that each worker has spent on the job

    async def run(self, refusal: TooLargeError | None, out: Sequence[Destination] | None) -> Result:
        """The outputs are those of `out` that could be filled piece by piece, and new arrays for the rest."""
        job, self._refusal = self._job, refusal
        if refusal is None and is_one_piece(self._dispatcher, job) and (result := await self._try_whole()):
            return result
        self._graph, stages, usual_bytes, least_bytes = await run_aside(self._plan)
        cuts_badly = usual_bytes > job.type.job_bytes // 2 or least_bytes > self._capacity
        if cuts_badly and self._refusal is None and (result := await self._try_whole()):
            return result
        if least_bytes > self._capacity:
            raise self._too_large(f"needs {least_bytes:,} bytes")

        places = await run_aside(self._places, out)
        values = host_values(job, self._graph, places)
        for stage in stages:
            await self._run_stage(await run_aside(Pieces, job.operator.label, stage, values, self._capacity))
        if self._is_dry:
            return Result(None)
        outputs = cast(tuple[Array, ...], tuple(places))
        outputs = job.type.status.applied(outputs) if job.type.status else outputs
        return Result(None, outputs, None, self._device, job.type.names)

    async def _try_whole(self) -> Result | None:
        """`None` if it is too large. Stored arrays that no device could hold are not even read."""
        job = self._job
        if job.type.is_stored and job.type.job_bytes > self._largest_capacity:
            return None
        result = await self._submit(await read_whole(self._dispatcher, job))
        if not isinstance(result.error, TooLargeError):
            return result
        self._refusal = result.error
        return None

    def _places(self, out: Sequence[Destination] | None) -> list[Destination]:
        """One for each of the graph's outputs."""
        job, infos = self._job, self._job.type.outputs
        small_bytes = _piece_bytes(self._dispatcher)
        if self._is_dry:
            out = [StoredArray(_Discarded(info), "") for info in infos]
        places = [place_for(info, out[at] if out else None, job, small_bytes) for at, info in enumerate(infos)]
        return [*places, *(np.zeros(info.shape, info.dtype) for info in job.type.signature.outputs[len(infos) :])]

    def _plan(self) -> tuple[Graph, list[Stage], int, int]:
        """Also the most bytes that any stage's pieces move: after the cheap cuts, and after all that are possible."""
        job = self._job
        graph = graph_for(job.operator, job.type.signature.inputs)
        nbytes = job.type.job_bytes + sum(each.nbytes for each in job.type.constants)
        piece_bytes = min(_piece_bytes(self._dispatcher), nbytes // 2)
        if job.type.is_stored:
            piece_bytes = min(piece_bytes, _STORED_PIECE_BYTES)
        stages = plan_stages(graph, Limits(piece_bytes, self._capacity // 4))
        usual = max((stage.usual_piece().nbytes for stage in stages), default=0)
        return graph, stages, usual, max((stage.smallest_piece().nbytes for stage in stages), default=0)

    async def _run_stage(self, pieces: Pieces) -> None:
        if self._is_dry:
            pieces.keep_a_sample()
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
        if step := obstacle(self._graph, lambda block: block.nbytes > self._capacity // 16):
            return InvalidJobError(f"{whole}, and cannot be cut into pieces that fit: {step}")
        return InvalidJobError(
            f"{self._refusal or self._job.operator.label}; even its smallest piece {of_smallest_piece}"
        )

    async def _submit(self, job: ValidJob) -> Result:
        self._dispatcher.check_open()
        caller = Caller(job, self._options, self._deadline, self._flow)
        result = await self._dispatcher.callers.run(caller)
        self._seconds[result.device] += caller.seconds
        if self._seconds[result.device] > self._options.time_limit:
            raise self._options.timeout_error(self._job.operator.label)
        return result


class _Discarded:
    """Stands for a dry run's output, and takes no memory."""

    def __init__(self, info: TensorInfo) -> None:
        self.shape, self.dtype = info.shape, info.dtype
        self._zeros = example_of(info)

    def __getitem__(self, index: object) -> object:
        return self._zeros[index]

    def __setitem__(self, index: object, value: object) -> None:
        pass
