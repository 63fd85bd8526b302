"""The calls for which pyopencl generates Python code.

Its generator is not safe from two threads: they can choose the same name, and the second one warns.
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
