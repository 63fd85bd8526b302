"""The engine's side of a worker process."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import IO, Any

import numpy as np

from clspool.errors import DeviceError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.target import Target
from clspool.kernels.planning.plan import Plan
from clspool.workers.backend import BatchReport, Capacity, DeviceBatch, WorkerKilledError, shortage
from clspool.workers.memory.pool import Block
from clspool.workers.process.link import Link, encode_plan

_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def python_command(module: str) -> tuple[list[str], dict[str, str]]:
    """A command and environment that run `module` with our import path, and never the user's `__main__`."""
    path = os.pathsep.join(entry or os.curdir for entry in sys.path)
    return [sys.executable, "-P", "-m", module], {**os.environ, "PYTHONPATH": path}


class _SentPlan:
    """A plan that the worker process has, under `key`. Once this is dropped, the next plan takes its place there."""

    def __init__(self, key: int, dropped: list[int]) -> None:
        self.key = key
        self._dropped = dropped

    def __del__(self) -> None:
        self._dropped.append(self.key)


class ProcessExecutor:
    """The `Backend` in a process of its own. `on_exit` is called when that dies, unless `interrupt` killed it.

    What it prints goes to `output`. With `advise`, the error for a death suggests a cause in the user's job,
    which would mislead in a self-test.
    """

    reads_in_place = False

    target: Target
    capacity: Capacity

    def __init__(
        self, *, on_exit: Callable[[DeviceError], None], output: IO[bytes] | int | None = None, advise: bool = True
    ) -> None:
        ours, theirs = socket.socketpair()
        command, environment = python_command("clspool.workers.process.child")
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno()), str(os.getpid())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        self.pid = self._process.pid
        self._link = Link(ours)
        self._on_exit = on_exit
        self._advise = advise
        self._calls: dict[int, Future[Any]] = {}
        self._call_ids = itertools.count()
        self._sent: set[int | str] = set()
        self._dropped_plans: list[int] = []
        self._interrupted = False
        self._death: DeviceError | None = None
        self._reader = threading.Thread(target=self._read, name="clspool-link", daemon=True)
        self._reader.start()

    def start(self, platform: int, index: int, *, memory_limit: int | None, profile: bool) -> None:
        """Open the device at this position in pyopencl's lists."""
        self.target, self.capacity = self._call("start", platform, index, memory_limit, profile).result()

    def compile(self, plan: Plan) -> _SentPlan:
        with self._link.sending:
            if dropped := [self._dropped_plans.pop() for _ in range(len(self._dropped_plans))]:
                self._send("forget_plans", dropped)
        key = next(self._call_ids)
        self._call("compile", key, encode_plan(plan)).result()
        return _SentPlan(key, self._dropped_plans)

    def execute(self, batch: DeviceBatch) -> BatchReport:
        parts = [(part.compiled.key, [each.key for each in part.constants], *part[2:]) for part in batch.parts]
        uploads = [(upload.block.key, *upload[1:]) for upload in batch.uploads]
        with self._link.sending:
            for block in (batch.staging, batch.output, *(upload.block for upload in batch.uploads)):
                if block.key not in self._sent:
                    self._share("add_block", block.key, block)
            for constant in (constant for part in batch.parts for constant in part.constants):
                if constant.key not in self._sent:
                    self._share("add_constant", constant.key, _shared_copy(constant), constant.array.nbytes)
            flags = batch.uploads_output, batch.is_dry
            call = self._call("execute", parts, batch.staging.key, uploads, batch.output.key, *flags)
        report: BatchReport = call.result()
        return report

    def start_inline(
        self, compiled: object, constants: Sequence[Constant], inputs: Sequence[tuple[int, Array]], may_block: bool
    ) -> None:
        """Another process cannot be reached without waiting."""

    def settle_inline(self) -> None:
        """There is none."""

    def forget_block(self, key: int) -> None:
        self._forget("forget_block", key)

    def forget_constant(self, key: str) -> None:
        self._forget("forget_constant", key)

    def interrupt(self) -> None:
        self._interrupted = True
        self._process.kill()

    def close(self) -> None:
        self.interrupt()
        self._reader.join()
        self._link.socket.close()

    def _share(self, method: str, key: int | str, block: Block, *arguments: object) -> None:
        self._send(method, key, *arguments, fd=block.fd)
        self._sent.add(key)
        block.close_fd()

    def _forget(self, method: str, key: int | str) -> None:
        with self._link.sending:
            if key in self._sent:
                self._sent.remove(key)
                self._send(method, key)

    def _call(self, method: str, *arguments: object) -> Future[Any]:
        call: Future[Any] = Future()
        with self._link.sending:
            if self._death:
                raise type(self._death)(*self._death.args)
            call_id = next(self._call_ids)
            self._calls[call_id] = call
            self._send(method, call_id, *arguments)
        return call

    def _send(self, *message: object, fd: int | None = None) -> None:
        try:
            self._link.send(*message, fd=fd)
        except OSError:
            # The reader then fails every call, with the cause.
            self._process.kill()

    def _read(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                (call_id, answer), _ = self._link.receive()
                call = self._calls.pop(call_id)
                call.set_exception(answer) if isinstance(answer, Exception) else call.set_result(answer)
                del call, answer
        death = _cause_of_death(self._process.wait(), self._advise)
        with self._link.sending:
            self._death = death
        while self._calls:
            self._calls.popitem()[1].set_exception(type(death)(*death.args))
        if not self._interrupted:
            self._on_exit(death)


def _shared_copy(constant: Constant) -> Block:
    try:
        block = Block.allocate(max(constant.array.nbytes, 1), shared=True)
    except OSError as error:
        raise shortage(error) from None
    np.ndarray(constant.shape, constant.dtype, block.array)[...] = constant.array
    return block


def _cause_of_death(status: int, advise: bool) -> DeviceError:
    if status >= 0:
        return DeviceError(f"the worker process exited with status {status}")
    description = f"signal {-status} ({signal.strsignal(-status)})"
    if -status in _KILLS:
        advice = "; the host may be out of memory" if advise else ""
        return WorkerKilledError(f"the worker process was killed by {description}{advice}")
    advice = "; a kernel may have left its buffers" if advise else ""
    return DeviceError(f"the worker process crashed with {description}{advice}")
