"""A batch as a worker gets it: an operator, and the arrays of its jobs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.operators.custom.custom_kernel import Call
from clspool.workers.memory.staging import Column


class JobSignature(NamedTuple):
    """A job without its data. `constants` are positions in `inputs`. Only a small `CustomKernel` job has a `call`."""

    inputs: tuple[TensorInfo, ...]
    constants: tuple[int, ...]
    outputs: tuple[TensorInfo, ...]
    call: Call | None = None


@dataclass(eq=False, slots=True)
class HostBatch:
    """It has a signature for each job, and a column for each input that is not constant. Shapes may differ.

    Set `withdrawn` to skip it, if it is not too late. A dry run only gets everything ready: a user's kernel returns at
    once where it can be made to, so the outputs mean nothing.

    The worker enters in `failures`, by position, the jobs that fail without the others.
    """

    operator: Operator
    signatures: Sequence[JobSignature]
    constants: tuple[Constant, ...]
    columns: Sequence[Column]
    is_dry: bool = False
    max_compiles: float = math.inf  # it is refused if it needs one, after so many for its operator
    withdrawn: bool = False
    failures: dict[int, Exception] = field(default_factory=dict)
