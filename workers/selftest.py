"""Finds out whether a driver works, in a subprocess, since a broken one may abort or hang."""

import contextlib
import hashlib
import os
import queue
import shutil
import tempfile
import threading

import numpy as np
import pyopencl as cl

from clspool.kernels import SimpleKernel, TensorInfo
from clspool.kernels.errors import DeviceError, Error
from clspool.workers.caches import cache_folder, lack_of_room
from clspool.workers.process.remote import RemoteExecutor
from clspool.workers.runner import Signature, Work
from clspool.workers.targets import is_pocl
from clspool.workers.worker import Outcome, Worker

_SECONDS = 60

INSTALL_A_DRIVER = (
    "For the CPU, install PoCL: `apt install pocl-opencl-icd` on Debian or Ubuntu, or `pocl-cpu` from "
    "conda-forge. For a GPU, install its vendor's OpenCL driver."
)
_INSTALL_A_LINKER = "PoCL links each kernel with `ld` and gcc's libraries: `apt install gcc`, or the like."


def check_worker(worker: Worker) -> None:
    """Compile and run one small job. Raises an `Error` unless its result is right."""
    values = np.arange(1001, dtype=np.int32)
    info = TensorInfo(values.shape, values.dtype)
    outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
    worker.submit(Work(SimpleKernel("3 * x + 1"), Signature((info,), (), (info,)), (), [[values]], 1), outcomes.put)
    try:
        outcome = outcomes.get(timeout=_SECONDS)
    except queue.Empty:
        raise DeviceError(f"a test kernel did not end within {_SECONDS} s") from None
    if outcome.error:
        raise outcome.error
    if not outcome.outputs or not np.array_equal(outcome.outputs[0][0], 3 * values + 1):
        raise DeviceError("a test kernel gave a wrong result")


def fault_of(device: cl.Device, position: tuple[int, int], *, cached: bool = True) -> str | None:
    """What is wrong with the device and how to mend it, or `None`. Only a pass is remembered."""
    identity = (device.platform.version, device.name, device.driver_version, shutil.which("ld"), shutil.which("gcc"))
    marker = cache_folder() / "self-tests" / hashlib.blake2b(repr(identity).encode(), digest_size=12).hexdigest()
    if cached and os.access(marker, os.F_OK):
        return None
    symptom = _test_in_subprocess(position)
    with contextlib.suppress(OSError):
        if symptom is None:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        else:
            marker.unlink()
    return symptom and f"{symptom}\n{_remedy(device, symptom)}"


def _test_in_subprocess(position: tuple[int, int]) -> str | None:
    with tempfile.TemporaryFile() as stderr:
        backend = RemoteExecutor(on_exit=lambda error: None, stderr=stderr)
        watchdog = threading.Timer(_SECONDS + 1, backend.interrupt)
        watchdog.daemon = True
        watchdog.start()
        try:
            backend.start(*position, memory_limit=None, profile=False)
            with contextlib.closing(Worker(backend, lanes=1, host_budget=0, shared=True)) as worker:
                check_worker(worker)
        except Error as error:
            stderr.seek(0)
            said = stderr.read().decode(errors="replace").strip()[-1000:]
            return f"{str(error).partition(';')[0]}\n{said}".strip()
        finally:
            watchdog.cancel()
            backend.close()
    return None


def _remedy(device: cl.Device, symptom: str) -> str:
    if not is_pocl(device):
        return "Update or reinstall this device's OpenCL driver."
    if shortage := lack_of_room():
        return shortage
    if not shutil.which("ld") or "ld:" in symptom or "linking" in symptom.lower():
        return _INSTALL_A_LINKER
    return f"This PoCL does not work here. {INSTALL_A_DRIVER}"
