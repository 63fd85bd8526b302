"""Finds out whether a driver works, in a subprocess, since a broken one may abort or hang."""

import contextlib
import queue
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clspool.errors import DeviceError, Error
from clspool.kernels import Operator, SimpleKernel, TensorInfo
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.families import SAMPLE_JOBS
from clspool.kernels.planning.recorder import record_plan
from clspool.kernels.tracing.pipeline import Pipeline
from clspool.workers.cache_folder import driver_identity
from clspool.workers.compiling.trials import PassedTests
from clspool.workers.compiling.variants import Variants
from clspool.workers.host_batch import HostBatch, JobSignature
from clspool.workers.opencl.targets import target_of
from clspool.workers.process.parent import ProcessExecutor
from clspool.workers.quirks.drivers import quirks_of
from clspool.workers.quirks.pocl_cache import lack_of_room
from clspool.workers.worker import BatchOutcome, Worker

_SECONDS = 60
_FIRST_KERNEL = SimpleKernel("3 * x + 1")
_FIRST_INPUT = TensorInfo(1001, np.int32)

INSTALL_A_DRIVER = (
    "For the CPU, install PoCL: `apt install pocl-opencl-icd` on Debian or Ubuntu, or `pocl-cpu` from "
    "conda-forge. For a GPU, install its vendor's OpenCL driver."
)
_INSTALL_A_LINKER = "PoCL links each kernel with `ld` and gcc's libraries: `apt install gcc`, or the like."


class FamilyResults(NamedTuple):
    """The symptom of each family of kernels that does not work, and the variants that failed."""

    failures: dict[str, str]
    broken_variants: list[str]


def check_worker(worker: Worker) -> None:
    """Compile and run one small job. Raises an `Error` unless its result is right."""
    values = np.arange(_FIRST_INPUT.size, dtype=_FIRST_INPUT.dtype)
    (result,) = _run(worker, _FIRST_KERNEL, [values])
    if not np.array_equal(result, 3 * values + 1):
        raise DeviceError("a test kernel gave a wrong result")


def fault_of(device: cl.Device, position: tuple[int, int], *, cached: bool = True) -> str | None:
    """What keeps the device from running any job and how to mend it, or `None`. Only a pass is remembered."""
    passed = PassedTests(driver_identity(device), trusted=cached)
    plan = record_plan(_FIRST_KERNEL, target_of(device), [_FIRST_INPUT]).plan
    if plan in passed:
        return None
    try:
        with _worker_process(position, Variants(passed, advise=False)) as worker:
            check_worker(worker)
    except Error as error:
        passed.note(plan, False)
        return f"{error}\n{remedy(device)}"
    passed.note(plan, True)
    return None


def check_families(device: cl.Device, position: tuple[int, int]) -> FamilyResults:
    """Run a job of each family of kernels, and with it their trials, even those that have passed before."""
    variants = Variants(PassedTests(driver_identity(device), trusted=False), advise=False)
    failures = {}
    remaining = list(SAMPLE_JOBS)
    while remaining:
        family = remaining[0].family
        try:
            with _worker_process(position, variants) as worker:
                while remaining:
                    family, operator, inputs = remaining[0]
                    _run(worker, operator, [np.zeros(info.shape, info.dtype) for info in inputs])
                    del remaining[0]
        except Error as error:  # the others get a new process, since this one may have crashed
            failures[family] = str(error)
            remaining = [job for job in remaining if job.family != family]
    return FamilyResults(failures, sorted(variants.target.broken_variants))


def remedy(device: cl.Device) -> str:
    """What to do about a driver that failed a test."""
    if not quirks_of(device).needs_linker_and_disk:
        return "Update or reinstall this device's OpenCL driver."
    if shortage := lack_of_room():
        return shortage
    if shutil.which("ld") and shutil.which("gcc"):
        return f"This PoCL does not work here. {INSTALL_A_DRIVER}"
    return f"{_INSTALL_A_LINKER} If that does not help, this PoCL does not work here. {INSTALL_A_DRIVER}"


def _run(worker: Worker, operator: Operator, arrays: Sequence[Array]) -> list[Array]:
    infos = tuple(TensorInfo(array.shape, array.dtype) for array in arrays)
    outputs = operator.trace(infos)[1] if isinstance(operator, Pipeline) else operator.validate(*infos)
    batch = HostBatch(operator, [JobSignature(infos, (), outputs)], (), [[each] for each in arrays])
    outcomes: queue.SimpleQueue[BatchOutcome] = queue.SimpleQueue()
    worker.submit(batch, outcomes.put)
    try:
        outcome = outcomes.get(timeout=_SECONDS)
    except queue.Empty:
        raise DeviceError(f"a test kernel did not end within {_SECONDS} s") from None
    if outcome.error:
        raise outcome.error
    return [column[0] for column in outcome.outputs or ()]


@contextlib.contextmanager
def _worker_process(position: tuple[int, int], variants: Variants) -> Iterator[Worker]:
    """A worker in a process of its own. Any error from inside gains what the driver printed."""
    with tempfile.TemporaryFile() as stderr:
        backend = ProcessExecutor(on_exit=lambda error: None, output=stderr, advise=False)
        watchdog = threading.Timer(_SECONDS, backend.interrupt)
        watchdog.daemon = True
        watchdog.start()
        try:
            backend.start(*position, memory_limit=None, profile=False)
            watchdog.cancel()
            with contextlib.closing(Worker(backend, variants, lanes=1, host_budget=0, shared=True)) as worker:
                yield worker
        except Error as error:
            stderr.seek(0)
            said = stderr.read().decode(errors="replace").strip()[-1000:]
            raise DeviceError(f"{error}\n{said}".strip()) from None
        finally:
            watchdog.cancel()
            backend.close()
