"""Makes kernels under a lock.

pyopencl generates a Python function to launch each kernel. Two threads can choose one name, and then it warns.
"""

import threading
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

_lock = threading.Lock()


def create_kernel(program: cl.Program, name: str) -> cl.Kernel:
    with _lock:
        return cl.Kernel(program, name)


def set_scalar_dtypes(kernel: cl.Kernel, dtypes: Sequence[np.dtype[np.void] | None]) -> None:
    with _lock:
        kernel.set_scalar_arg_dtypes(dtypes)
