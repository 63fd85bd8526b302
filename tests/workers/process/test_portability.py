"""Worker processes on a Python or a system that lacks some calls, and in a program that changed the defaults."""

import os
import signal
import sys

import numpy as np
import pytest

import clspool
from clspool.workers.memory import shared_memory
from tests.engine.helpers import INCREMENT, output_of, start_script

ISOLATED_JOB = """
    with clspool.open_blocking("cpu", isolate=True) as engine:
        print(engine.run(INCREMENT, np.int32([1])))
"""


def test_a_python_without_the_optional_calls_opens_a_device(tmp_path):
    """As `sitecustomize`, so that the worker process lacks them too."""
    (tmp_path / "sitecustomize.py").write_text(
        "import _socket, mmap, os, select\n"
        "for module, name in [(os, 'memfd_create'), (os, 'sched_getaffinity'), (mmap, 'MADV_HUGEPAGE'),\n"
        "                     (_socket, 'MSG_NOSIGNAL'), (select, 'poll')]:\n"
        "    vars(module).pop(name, None)\n"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    source = f"\n    import os; assert not hasattr(os, 'memfd_create'){ISOLATED_JOB}"
    assert output_of(start_script(tmp_path, source, PYTHONPATH=path)) == "[2]"


@pytest.mark.slow
def test_a_default_timeout_for_sockets_does_not_end_the_link(tmp_path):
    source = f"\n    import socket; socket.setdefaulttimeout(0.001){ISOLATED_JOB}"
    assert output_of(start_script(tmp_path, source)) == "[2]"


def test_memory_is_shared_where_the_c_library_has_no_memfd(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shared_memory, "_libc", object())
        fd = shared_memory.create(5000)
    one, other = shared_memory.map_whole(fd), shared_memory.map_whole(fd)
    os.close(fd)
    one[-5:] = b"hello"
    assert other[:] == bytes(4995) + b"hello"


def test_a_failed_map_raises():
    fd = shared_memory.create(4096)
    with open(f"/dev/fd/{fd}", "rb") as read_only, pytest.raises(PermissionError):  # noqa: PTH123
        shared_memory.map_whole(read_only.fileno())
    os.close(fd)


@pytest.mark.slow
def test_arrays_that_outlive_their_worker_hold_no_descriptors():
    def descriptors():
        return len(os.listdir("/dev/fd"))  # noqa: PTH208

    clspool.devices()
    before, results, inputs = descriptors(), [], []
    with clspool.open_blocking("cpu", isolate=True) as engine:
        for _ in range(2):
            results += [engine.run(INCREMENT, np.ones(100_000, np.int32)) for _ in range(20)]
            inputs += [engine.empty(100_000, np.int32) for _ in range(20)]
            os.kill(engine.statistics().workers[0].pid, signal.SIGKILL)
    assert descriptors() < before + 5
    assert all((result == 2).all() for result in results)
