"""Checks a launch against the kernel that the compiler made, since a mismatch gives silent garbage."""

import pyopencl as cl

from clspool.kernels.errors import InvalidJobError
from clspool.kernels.model.plan import Launch, TensorArgument


def check_signature(kernel: cl.Kernel, launch: Launch) -> None:
    given = sum(2 if isinstance(argument, TensorArgument) else 1 for argument in launch.arguments)
    if kernel.num_args != given:
        raise InvalidJobError(
            f"{launch.program.name}: the kernel {launch.kernel} takes {kernel.num_args} arguments but got {given}"
        )
