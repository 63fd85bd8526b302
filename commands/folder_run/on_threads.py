"""Spreads the files over threads that share one engine."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clspool.commands.folder_run.errors import StopError, UsageError, cause_of
from clspool.commands.folder_run.processing import Processor
from clspool.commands.folder_run.recipe import Prepared
from clspool.commands.folder_run.tasks import EngineOptions, Outcome, Outcomes, Process, Task
from clspool.engine.blocking.engine import open_blocking
from clspool.errors import DeviceError
from clspool.workers.memory.staging import usable_cores
from clspool.workers.quirks.pocl_cache import lack_of_room

_CHUNK_FILES = 64
_CHUNK_BYTES = 2 << 20
_MOST_THREADS = 32
_REPORT_SECONDS = 0.2


class _Report(NamedTuple):
    outcomes: list[tuple[Task, Outcome]]
    is_last: bool  # of its chunk


@contextlib.contextmanager
def open_local(recipe: Prepared, options: EngineOptions) -> Iterator[Process]:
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
        yield lambda order, tasks: _on_threads(Processor(engine, recipe, order), tasks)
        try:
            engine.close()
        except OSError as error:
            raise StopError(f"cannot write the trace {options.trace}: {cause_of(error)}") from None


def _on_threads(process: Processor, tasks: Iterable[Task]) -> Outcomes:
    """Outcomes as they come. `tasks` is read on the caller's thread, and only a little ahead."""
    waiting: queue.SimpleQueue[list[Task] | None] = queue.SimpleQueue()
    ended: queue.SimpleQueue[_Report | BaseException] = queue.SimpleQueue()

    def work() -> None:
        while chunk := waiting.get():
            try:
                for report in _reports(process(chunk)):
                    ended.put(report)
            except BaseException as error:
                ended.put(error)

    def until_a_chunk_ends() -> Outcomes:
        while not isinstance(report := ended.get(), BaseException):
            yield from report.outcomes
            if report.is_last:
                return
        raise report

    # One more than the cores, since each spends some time waiting for the device or the disk. They are
    # daemons, unlike an executor's, so that Ctrl-C need not wait for a long decode.
    threads = min(usable_cores() + 1, _MOST_THREADS)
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


def _reports(outcomes: Outcomes) -> Iterator[_Report]:
    """Quick files are handed over together. Slow ones go at once, so that a stopped run loses little."""
    held, due = [], time.monotonic() + _REPORT_SECONDS
    for outcome in outcomes:
        held.append(outcome)
        if time.monotonic() >= due:
            yield _Report(held, is_last=False)
            held, due = [], time.monotonic() + _REPORT_SECONDS
    yield _Report(held, is_last=True)


def _chunks(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    chunk: list[Task] = []
    nbytes = 0
    for task in tasks:
        chunk.append(task)
        nbytes += task.record.stamp.size
        if len(chunk) == _CHUNK_FILES or nbytes >= _CHUNK_BYTES:
            yield chunk
            chunk, nbytes = [], 0
    if chunk:
        yield chunk
