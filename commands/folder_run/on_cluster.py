"""Spreads the files over a Dask cluster, whose workers read the inputs and write the drafts themselves."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from clspool.commands.folder_run.errors import StopError, UsageError, cause_of
from clspool.commands.folder_run.processing import FileProcessor
from clspool.commands.folder_run.tasks import EngineOptions, FileResult, FileResults, FileTask, MapFiles, RunSettings
from clspool.commands.folder_run.user_code import add_reads, watch_reads
from clspool.engine.blocking.engine import BlockingEngine
from clspool.errors import Error
from clspool.files import split_dataset

_CHUNK_FILES = 16
_CONNECT_SECONDS = 10
_SHARE = "every worker must see the inputs, the operator's files and the output folder at the same paths"

_loading = threading.Lock()


@contextlib.contextmanager
def open_on_cluster(address: str, options: EngineOptions, on_wait: Callable[[str], None]) -> Iterator[MapFiles]:
    """Drivers are always isolated there, so that a crashing kernel spares the Dask worker."""
    if options.trace is not None:
        raise UsageError("--trace follows one engine, and --scheduler has many; leave out one of them")
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install distributed, or 'clspool[dask]'") from None
    from clspool.engine.cluster import open_cluster

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {cause_of(error)}") from None

    def process(settings: RunSettings, tasks: Iterable[FileTask]) -> FileResults:
        replies = cluster.map_chunks(_ChunkFunction(settings), tasks, chunk_size=_CHUNK_FILES, ordered=False)
        with contextlib.closing(replies):
            for task, reply in replies:
                result, reads = (reply, {}) if isinstance(reply, Exception) else reply
                add_reads(reads)
                yield task, result

    with client, open_cluster(client, options.devices, memory_limit=options.memory_limit) as cluster:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            on_wait(f"a worker to join {address}")
        yield process


class _ChunkFunction:
    """Processes chunks of files on a Dask worker. It is sent there once, so it loads the operator once.

    If Dask runs a chunk twice, the spare drafts are deleted at the end of the run.
    """

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._processors: dict[BlockingEngine, FileProcessor] = {}
        self._reads: dict[str, str] = {}

    def __call__(
        self, engine: BlockingEngine, tasks: Sequence[FileTask]
    ) -> Sequence[Exception | tuple[FileResult, dict[str, str]]]:
        try:
            self._check_storage(tasks)
            processor = self._processor(engine)
        except Error as error:
            return [StopError(f"on the worker at {socket.gethostname()}, {error}; {_SHARE}")] * len(tasks)
        with watch_reads(self._reads):
            results = dict(processor(tasks))
        reads = self._reads.copy()
        return [each if isinstance(each := results[task], Exception) else (each, reads) for task in tasks]

    def _check_storage(self, tasks: Sequence[FileTask]) -> None:
        if not Path(self._settings.drafts).is_dir():
            raise Error(f"the output folder is not visible (there is no {self._settings.drafts})")
        for folder in {Path(split_dataset(task.record.input)[0]).parent for task in tasks}:
            if not folder.is_dir():
                raise Error(f"the input folder {folder} is not visible")

    def _processor(self, engine: BlockingEngine) -> FileProcessor:
        with _loading:
            if engine not in self._processors:
                loaded = self._settings.spec.load()
                if loaded.fingerprint != self._settings.fingerprint:
                    raise Error("the operator, a file that it uses or clspool's version differs from the one here")
                self._processors[engine] = FileProcessor(engine, loaded, self._settings)
            return self._processors[engine]
