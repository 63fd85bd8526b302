"""Spreads the files over threads that share one engine."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clspool.commands.folder_run.errors import StopError, UsageError, cause_of
from clspool.commands.folder_run.operator_spec import LoadedOperator
from clspool.commands.folder_run.processing import FileProcessor
from clspool.commands.folder_run.tasks import EngineOptions, FileResult, FileResults, FileTask, MapFiles
from clspool.engine.blocking.engine import open_blocking
from clspool.errors import DeviceError
from clspool.workers.memory.staging import usable_cores
from clspool.workers.quirks.pocl_cache import lack_of_room

_CHUNK_FILES = 64
_CHUNK_BYTES = 2 << 20
_MAX_THREADS = 32
_GROUP_SECONDS = 0.2


class _ResultGroup(NamedTuple):
    results: list[tuple[FileTask, FileResult]]
    is_last: bool  # of its chunk


@contextlib.contextmanager
def open_on_threads(loaded: LoadedOperator, options: EngineOptions) -> Iterator[MapFiles]:
    try:
        engine = open_blocking(**options._asdict())
    except DeviceError as error:
        if options.devices == "auto":
            raise
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(f"{error.filename or 'cannot start the engine'}: {cause_of(error)}") from None
    with engine:
        uses_cpu = any(worker.id.startswith("cpu") for worker in engine.statistics().workers)
        if uses_cpu and (shortage := lack_of_room()):
            raise StopError(shortage)
        yield lambda settings, tasks: _on_threads(FileProcessor(engine, loaded, settings), tasks)
        try:
            engine.close()
        except OSError as error:
            raise StopError(f"cannot write the trace {options.trace}: {cause_of(error)}") from None


def _on_threads(process: FileProcessor, tasks: Iterable[FileTask]) -> FileResults:
    """Results as they come. `tasks` is read on the caller's thread, and only a little ahead."""
    waiting: queue.SimpleQueue[list[FileTask] | None] = queue.SimpleQueue()
    ended: queue.SimpleQueue[_ResultGroup | BaseException] = queue.SimpleQueue()

    def work() -> None:
        while chunk := waiting.get():
            try:
                for group in _grouped(process(chunk)):
                    ended.put(group)
            except BaseException as error:
                ended.put(error)

    def until_a_chunk_ends() -> FileResults:
        while not isinstance(group := ended.get(), BaseException):
            yield from group.results
            if group.is_last:
                return
        raise group

    # One more than the cores, since each spends some time waiting for the device or the disk. They are
    # daemons, unlike an executor's, so that Ctrl-C need not wait for a long decode.
    threads = min(usable_cores() + 1, _MAX_THREADS)
    for _ in range(threads):
        threading.Thread(target=work, name="clspool files", daemon=True).start()
    pending = 0
    try:
        for chunk in _chunks(tasks):
            waiting.put(chunk)
            pending += 1
            if pending == 2 * threads:
                yield from until_a_chunk_ends()
                pending -= 1
        for _ in range(pending):
            yield from until_a_chunk_ends()
    finally:
        with contextlib.suppress(queue.Empty):
            while True:
                waiting.get_nowait()
        for _ in range(threads):
            waiting.put(None)


def _grouped(results: FileResults) -> Iterator[_ResultGroup]:
    """Groups results to save hand-overs between threads, but only briefly, so that a stopped run loses little."""
    held, due = [], time.monotonic() + _GROUP_SECONDS
    for result in results:
        held.append(result)
        if time.monotonic() >= due:
            yield _ResultGroup(held, is_last=False)
            held, due = [], time.monotonic() + _GROUP_SECONDS
    yield _ResultGroup(held, is_last=True)


def _chunks(tasks: Iterable[FileTask]) -> Iterator[list[FileTask]]:
    chunk: list[FileTask] = []
    nbytes = 0
    for task in tasks:
        chunk.append(task)
        nbytes += task.record.stamp.size
        if len(chunk) == _CHUNK_FILES or nbytes >= _CHUNK_BYTES:
            yield chunk
            chunk, nbytes = [], 0
    if chunk:
        yield chunk
