"""Takes chunks to the workers and brings their values back. It runs on the client's engine thread."""

import asyncio
import contextlib
import pickle
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

import dask.config
import trio
from distributed import Client, KilledWorker

from clspool.engine.cluster.chunks import ChunkSizer
from clspool.engine.cluster.sent_objects import CleanupPlugin, SentObjects, remove_plugins
from clspool.engine.cluster.statistics import ClusterStatistics
from clspool.engine.cluster.worker_plugin import ChunkFunction, EnginePlugin, as_byte_array, run_chunk, take_snapshot
from clspool.engine.nurseries import open_plain_nursery
from clspool.errors import DeviceError, Error, InvalidJobError

T = TypeVar("T")

POLL_SECONDS = 0.25
_CLOSING_SECONDS = 10
_SPARE_CHUNKS = 2  # for each worker, beyond one for each thread: they hide the round trip


class ChunkSender:
    """`capacity` is how many chunks each sender may have in flight. It follows the number of workers."""

    def __init__(self, client: Client) -> None:
        self.sent = SentObjects(client, f"clspool-{uuid.uuid4().hex}")
        self.totals = ClusterStatistics()
        self.capacity = 1
        self._client: Any = client
        self._one_at_a_time = trio.Lock()

    async def send(
        self, work: ChunkFunction, items: list[Any], priority: float, sizer: ChunkSizer | None = None
    ) -> list[Any]:
        """A value or an exception for each item. Raises `DeviceError` only if the cluster itself is lost."""
        self.totals.jobs_running += len(items)
        try:
            with contextlib.suppress(KilledWorker, InvalidJobError):
                return await self._attempt(work, items, priority, sizer)
            # A dying worker takes innocent chunks with it, so suspects run one at a time.
            async with self._one_at_a_time:
                if len(items) == 1:
                    return await self._find_culprits(work, items, priority)
                return await self._halve(work, items, priority)
        finally:
            self.totals.jobs_running -= len(items)

    async def send_to_each(self, work: ChunkFunction, item: Any) -> list[Any]:
        """The value or exception from each worker that stays. If none does, it goes to whichever comes next."""
        values: list[Any] = []

        async def send_to(address: str) -> None:
            async with open_plain_nursery() as nursery:
                nursery.start_soon(self._cancel_once_gone, address, nursery.cancel_scope)
                try:
                    values.extend(await self._attempt(work, [item], 0, None, address))
                except KilledWorker:
                    pass
                except Error as error:
                    values.append(error)
                nursery.cancel_scope.cancel()

        await self._count_workers()
        async with open_plain_nursery() as nursery:
            for address in self.totals.alive:
                nursery.start_soon(send_to, address)
        return values or await self._find_culprits(work, [item], 0)

    async def _cancel_once_gone(self, address: str, scope: trio.CancelScope) -> None:
        """Dask would keep a task for ever, waiting for the one worker that may run it."""
        while address in self.totals.alive:  # noqa: ASYNC110  (the workers are counted by polling too)
            await trio.sleep(POLL_SECONDS)
        scope.cancel()

    async def _find_culprits(self, work: ChunkFunction, items: list[Any], priority: float) -> list[Any]:
        error: Exception
        try:
            return await self._attempt(work, items, priority, None)
        except KilledWorker:
            error = DeviceError("every Dask worker that ran this died; see the workers' logs")
        except InvalidJobError as unpicklable:
            error = unpicklable
        return [error] if len(items) == 1 else await self._halve(work, items, priority)

    async def _halve(self, work: ChunkFunction, items: list[Any], priority: float) -> list[Any]:
        half = len(items) // 2
        return await self._find_culprits(work, items[:half], priority) + await self._find_culprits(
            work, items[half:], priority
        )

    async def _attempt(
        self,
        work: ChunkFunction,
        items: list[Any],
        priority: float,
        sizer: ChunkSizer | None,
        worker: str | None = None,
    ) -> list[Any]:
        self._check_client()
        pickled, references = await trio.to_thread.run_sync(self.sent.pack, (work, items))
        reply = await self._ask(lambda: self._run_task(pickled, priority, worker))
        del references  # only now may the workers drop what the chunk refers to
        if isinstance(reply, Exception):
            return [reply] * len(items)
        try:
            values, seconds, snapshot = await trio.to_thread.run_sync(pickle.loads, reply)
        except Exception as error:
            return [Error(f"the client cannot unpickle the chunk's values: {error!r}")] * len(items)
        self.totals.note(snapshot)
        if sizer is not None:
            sizer.note(len(items), seconds, len(pickled) + len(reply))
        return list(values)

    async def _run_task(self, pickled: bytes, priority: float, worker: str | None) -> Any:
        """On Dask's event loop: the task's reply, or its exception."""
        # The remedy that Dask's warning offers, scattering, would lose the inputs with their worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            key = f"clspool-{uuid.uuid4().hex}"
            task = self._client.submit(
                run_chunk, self.sent.name, as_byte_array(pickled), key=key, priority=priority, workers=worker
            )
        # Dask fetches many results in one call. Cancelling that fails them all, and can fail every later one too.
        reply = asyncio.ensure_future(_reply_of(task))
        try:
            await asyncio.shield(asyncio.gather(reply, return_exceptions=True))
        finally:
            if not task.done():
                task.release()  # this cancels the task, which ends `reply`
        return reply.result()

    async def _ask(self, request: Callable[[], Awaitable[T]]) -> T:
        """Await `request()` on Dask's event loop, where it takes no thread and can be cancelled."""

        async def ask() -> T:
            return await request()

        def wake(_: object) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(answered.set)

        self._check_client()
        token, answered = trio.lowlevel.current_trio_token(), trio.Event()
        answer = asyncio.run_coroutine_threadsafe(ask(), self._client.loop.asyncio_loop)
        answer.add_done_callback(wake)
        try:
            while not answered.is_set():
                self._check_client()  # a closed client's loop answers nothing
                with trio.move_on_after(POLL_SECONDS):
                    await answered.wait()
            return answer.result()
        except (CancelledError, OSError) as error:
            raise DeviceError(f"the Dask cluster was lost or restarted: {error!r}") from error
        finally:
            answer.cancel()

    def _check_client(self) -> None:
        if self._client.status in ("closing", "closed"):
            raise DeviceError("the Dask client is closed; keep it open for as long as the cluster")

    async def _install(self, host: EnginePlugin) -> None:
        client, name = self._client, self.sent.name
        await self._ask(lambda: client.register_plugin(CleanupPlugin(name, client.id), name=name))
        await trio.to_thread.run_sync(self.sent.register, host, name)
        snapshots = await self._ask(lambda: client.run(take_snapshot, name, on_error="ignore"))
        for snapshot in snapshots.values():
            self.totals.note(snapshot)
        await self._count_workers()

    async def _count_workers(self) -> None:
        threads = await self._ask(self._client.nthreads)
        self.capacity = max(sum(threads.values()) + _SPARE_CHUNKS * len(threads), 1)
        self.totals.alive = set(threads)

    async def _poll_workers(self) -> None:
        while True:
            await trio.sleep(POLL_SECONDS)
            # The chunks report a lost cluster. The scheduler or a worker may never have got a plugin.
            with contextlib.suppress(DeviceError, ValueError, KeyError):
                await self._count_workers()
                while self.sent.unused:
                    await self._ask(lambda: self._client.unregister_worker_plugin(self.sent.unused.popleft()))

    async def _uninstall(self) -> None:
        with trio.move_on_after(_CLOSING_SECONDS, shield=True), contextlib.suppress(DeviceError):
            await self._ask(lambda: self._client.run_on_scheduler(remove_plugins, self.sent.name))

    @contextlib.asynccontextmanager
    async def serving(self, host: EnginePlugin) -> AsyncIterator[None]:
        """While this is open, every worker has an engine."""
        try:
            await self._install(host)
            async with open_plain_nursery() as nursery:
                nursery.start_soon(self._poll_workers)
                yield
                nursery.cancel_scope.cancel()
        finally:
            await self._uninstall()


async def _reply_of(task: Any) -> Any:
    try:
        return await task
    except KilledWorker:
        raise
    except Exception as error:
        if task.status != "error":
            raise
        return error  # the task's own, such as a module that the worker lacks
    finally:
        task.release()
