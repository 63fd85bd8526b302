"""The calls for which pyopencl generates Python code.

Its generator is not safe from two threads: they can choose the same name, and the second one warns.
"""

import threading
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pyopencl as cl

K = TypeVar("K", bound=cl.Kernel)

_lock = threading.Lock()


def create_kernel(kind: type[K], program: cl.Program, name: str) -> K:
    with _lock:
        return kind(program, name)


def set_scalar_dtypes(kernel: cl.Kernel, dtypes: Sequence[np.dtype[np.void] | None]) -> None:
    with _lock:
        kernel.set_scalar_arg_dtypes(dtypes)
