"""Compiles in another process, for drivers on which a compile would hold up the jobs of other operators.

Such drivers keep what they compile on disk. PoCL compiles only at a launch, so the other process makes a dry run of
the batch. The worker then finds every kernel in the driver's cache.
"""

import contextlib
import os
import subprocess
import threading
from collections.abc import Collection
from dataclasses import replace

from clspool.kernels.authoring.operator import Operator
from clspool.workers.backend import BatchReport
from clspool.workers.cache_folder import Markers
from clspool.workers.compiling.variants import Variants
from clspool.workers.host_batch import HostBatch
from clspool.workers.memory.pool import HostPool
from clspool.workers.planner import KernelKey
from clspool.workers.process.parent import ProcessExecutor
from clspool.workers.runner import Runner

_MAX_PROCESSES = 2  # each takes some 200 MB, and on a GPU a context
_IDLE_SECONDS = 5.0  # after which the process ends. Compiles come in bursts, and starting one takes half a second


class _CompiledBefore(Markers):
    folder = "compiled"


class Precompiler:
    """Serves one worker, whose device is at `position` in pyopencl's lists. Safe from several threads."""

    def __init__(self, position: tuple[int, int], identity: object, variants: Variants) -> None:
        self._position = position
        self._variants = variants
        self._compiled_before = _CompiledBefore((identity, os.environ.get("POCL_CACHE_DIR")))
        self._operators: set[int] = set()
        self._lock = threading.Lock()
        self._idle: list[_Process] = []
        self._all: set[_Process] = set()
        self._free_processes = threading.Semaphore(_MAX_PROCESSES)
        self._closed = False

    def note(self, operator: Operator) -> None:
        """The worker has a batch of this operator. While it serves only one, no other could be held up."""
        if len(self._operators) < 2:
            self._operators.add(hash(operator))

    def precompile(self, batch: HostBatch, kernels: Collection[KernelKey], *, has_run: bool) -> bool:
        """If any of `kernels` is new to the driver, make a dry run of the batch in another process.

        That is done once for a batch: `has_run` is what the last call for it returned.
        """
        new = [kernel for kernel in kernels if kernel not in self._compiled_before]
        if new and not has_run and len(self._operators) > 1:
            # Whatever goes wrong, the worker meets it again and reports it.
            with self._free_processes, contextlib.suppress(Exception):
                self._run(batch)
            has_run = True
        for kernel in new:
            self._compiled_before.note(kernel)
        return has_run

    def close(self) -> None:
        """Never blocks."""
        with self._lock:
            self._closed = True
            for process in self._all:
                process.timer.cancel()
                process.backend.interrupt()

    def join(self) -> None:
        """After `close`: wait for the processes to be gone."""
        for process in list(self._all):
            self._end(process)

    def _run(self, batch: HostBatch) -> None:
        # Each compile has a process to itself, or they would hold up each other.
        with self._lock:
            if self._closed or batch.withdrawn:
                return
            process = self._idle.pop() if self._idle else _Process()
            process.timer.cancel()
            self._all.add(process)
        try:
            process.run(batch, self._position, self._variants)
        except BaseException:
            self._end(process)
            raise
        with self._lock:
            process.timer = threading.Timer(_IDLE_SECONDS, self._end_if_idle, [process])
            process.timer.daemon = True
            self._idle.append(process)
            if not self._closed:
                process.timer.start()

    def _end_if_idle(self, process: "_Process") -> None:
        with self._lock:
            if process not in self._idle:
                return
            self._idle.remove(process)
        self._end(process)

    def _end(self, process: "_Process") -> None:
        process.backend.close()
        with self._lock:
            self._all.discard(process)


class _Process:
    def __init__(self) -> None:
        self.backend = ProcessExecutor(on_exit=lambda error: None, output=subprocess.DEVNULL)
        self.timer = threading.Timer(0, lambda: None)

    def run(self, batch: HostBatch, position: tuple[int, int], variants: Variants) -> None:
        if not hasattr(self.backend, "target"):
            self.backend.start(*position, memory_limit=None, profile=False)
        pool = HostPool(0, shared=True, on_drop=self.backend.forget_block)
        with contextlib.closing(pool), contextlib.closing(Runner(self.backend, pool, variants)) as runner:
            runner.run(replace(batch, is_dry=True), BatchReport())
