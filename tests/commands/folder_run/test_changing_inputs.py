"""Inputs that another program changes while a run is under way."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clspool import files
from tests.commands.support import counts, load, noise, outputs, run

COPY = ["SimpleKernel", "--set", "expression=x"]
# Its function runs between the reading of a file and its upload. Here 1 KiB counts as huge.
PIPELINE = """
import os
from clspool import kernels as k
from clspool import files
from clspool.files import arrays
files.SMALL_BYTES = arrays._HUGE_BYTES = 1024

@k.pipeline
def op(x):
    os.truncate("in/a.npy", 0)
    return k.SimpleKernel("x")(x)
"""


def test_a_mapped_input_outlasts_its_file(source, out, tmp_path):
    np.save(source / "a.npy", array := noise(500, 500))
    (tmp_path / "ops.py").write_text(PIPELINE)
    command = [sys.executable, "-m", "clspool", "run", "ops.py:op", "in", "-o", "out", "--json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert counts(json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))) == {"done": 1}
    assert_array_equal(load(out / "a.npy.msgpack"), array)
    assert counts(run(*COPY, source, "-o", out, status=1)) == {"failed": 1}


def rewrite_and_restore_the_time(path):
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        np.save(path, noise(9, 9, seed=1))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace_with_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    "change", [rewrite_and_restore_the_time, lambda path: os.truncate(path, 99), replace_with_a_pipe]
)
def test_an_input_that_changes_as_it_is_read_fails_alone(source, out, monkeypatch, change):
    def read_changed(path, options):
        if path.endswith("b.npy"):
            change(source / "b.npy")
        return read(path, options)

    for name in "abc":
        np.save(source / f"{name}.npy", noise(9, 9))
    read = files.read
    monkeypatch.setattr(files, "read", read_changed)
    (failure,) = run(*COPY, source, "-o", out, status=1)["failures"]
    assert "changed while the run was under way" in failure["error"]
    assert outputs(out) == ["a.npy.msgpack", "c.npy.msgpack"]
