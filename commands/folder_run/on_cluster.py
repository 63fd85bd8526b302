"""Spreads the files over a Dask cluster, whose workers read the inputs and write the drafts themselves."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from clspool.commands.folder_run.errors import StopError, UsageError, cause_of
from clspool.commands.folder_run.processing import Processor
from clspool.commands.folder_run.tasks import EngineOptions, Order, Outcome, Outcomes, Process, Task
from clspool.commands.folder_run.user_code import add_reads, watch_reads
from clspool.engine.blocking.engine import BlockingEngine
from clspool.errors import Error

_CHUNK_FILES = 16
_CONNECT_SECONDS = 10
_SHARE = "every worker must see the inputs, the operator's files and the output folder at the same paths"

_preparing = threading.Lock()


@contextlib.contextmanager
def open_remote(address: str, options: EngineOptions, on_wait: Callable[[str], None]) -> Iterator[Process]:
    """Drivers are always isolated there, so that a crashing kernel spares the Dask worker."""
    if options.trace is not None:
        raise UsageError("--trace follows one engine, and --scheduler has many; leave out one of them")
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install distributed") from None
    from clspool.engine.cluster import open_cluster

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {cause_of(error)}") from None

    def process(order: Order, tasks: Iterable[Task]) -> Outcomes:
        replies = cluster.map_chunks(_Work(order), tasks, chunk_size=_CHUNK_FILES, ordered=False)
        with contextlib.closing(replies):
            for task, reply in replies:
                outcome, reads = (reply, {}) if isinstance(reply, Exception) else reply
                add_reads(reads)
                yield task, outcome

    with client, open_cluster(client, options.devices, memory_limit=options.memory_limit) as cluster:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            on_wait(f"a worker to join {address}")
        yield process


class _Work:
    """Travels to each worker once, so its constants are read and uploaded once. A rerun only leaves spare drafts."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._processors: dict[BlockingEngine, Processor] = {}
        self._reads: dict[str, str] = {}

    def __call__(
        self, engine: BlockingEngine, tasks: Sequence[Task]
    ) -> Sequence[Exception | tuple[Outcome, dict[str, str]]]:
        try:
            self._check_storage(tasks)
            processor = self._processor(engine)
        except Error as error:
            return [StopError(f"on the worker at {socket.gethostname()}, {error}; {_SHARE}")] * len(tasks)
        with watch_reads(self._reads):
            outcomes = dict(processor(tasks))
        reads = self._reads.copy()
        return [each if isinstance(each := outcomes[task], Exception) else (each, reads) for task in tasks]

    def _check_storage(self, tasks: Sequence[Task]) -> None:
        if not Path(self._order.drafts).is_dir():
            raise Error(f"the output folder is not visible (there is no {self._order.drafts})")
        for folder in {Path(task.record.input).parent for task in tasks}:
            if not folder.is_dir():
                raise Error(f"the input folder {folder} is not visible")

    def _processor(self, engine: BlockingEngine) -> Processor:
        with _preparing:
            if engine not in self._processors:
                prepared = self._order.recipe.prepare()
                if prepared.fingerprint != self._order.fingerprint:
                    raise Error("the operator, a file that it uses or clspool's version differs from the one here")
                self._processors[engine] = Processor(engine, prepared, self._order)
            return self._processors[engine]
