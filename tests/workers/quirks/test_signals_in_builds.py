"""A signal that the program handles must not fail a build that is under way."""

import os
import shutil
import subprocess
import sys

import pytest

# The header is first a pipe, so that the signal is sure to come while the compiler is reading it.
IN_THE_COMPILER = """
import os, signal, sys, threading
from pathlib import Path

from clspool.workers.compiling.building import build
from clspool.workers.devices.discovery import listed_devices
from clspool.workers.quirks.drivers import quirks_of
import pyopencl as cl

header, number = Path(sys.argv[1]), signal.Signals[sys.argv[2]]
signal.signal(number, lambda *_: print("handled"))
os.mkfifo(header)

def interrupt():
    with header.open("w"):
        header.unlink()
        header.touch()
        signal.raise_signal(number)

threading.Thread(target=interrupt, daemon=True).start()
device = next(device for _, device, _ in listed_devices() if "pocl" in device.version.lower())
source = f'#include "{header}"\\nkernel void one(global int *out) {{ *out = 1; }}'
print(build(cl.Context([device]), source, [], quirks_of(device)).kernel_names)
"""

IN_THE_LINKER = """
import os, signal
import numpy as np
import clspool

signal.signal(signal.SIGINT, lambda *_: print("handled"))
with clspool.open_blocking("cpu") as engine:
    os.environ["INTERRUPT"] = "1"
    print(engine.run(clspool.kernels.SimpleKernel("x + 7"), np.int32([1]))[0])
"""
# As a terminal does, it signals the whole process group.
LINKER = """#!{python}
import os, signal, sys
if "INTERRUPT" in os.environ:
    os.killpg(0, signal.SIGINT)
os.execv({linker!r}, sys.argv)
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_build_survives_a_handled_signal(tmp_path, name):
    command = [sys.executable, "-c", IN_THE_COMPILER, tmp_path / "header.h", name]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert sorted(ended.stdout.split()) == ["handled", "one"], ended.stderr


def test_ctrl_c_does_not_end_the_drivers_linker(tmp_path):
    (tmp_path / "ld").write_text(LINKER.format(python=sys.executable, linker=shutil.which("ld")))
    (tmp_path / "ld").chmod(0o755)
    changes = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "POCL_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", IN_THE_LINKER]
    ended = subprocess.run(
        command, env=os.environ | changes, start_new_session=True, capture_output=True, text=True, timeout=60
    )
    if ended.stdout == "8\n":
        pytest.skip("this driver takes no linker from PATH")
    assert set(ended.stdout.split()) == {"handled", "8"}, ended.stderr
