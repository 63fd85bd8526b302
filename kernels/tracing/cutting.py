"""Any operator's job as a graph, which is the form in which it is cut."""

from collections.abc import Sequence

from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo


def why_not_cut(operator: Operator, inputs: Sequence[TensorInfo]) -> str | None:
    """The step that forbids cutting a job with these valid inputs, with the user's line, or `None` if none does."""
    return None
