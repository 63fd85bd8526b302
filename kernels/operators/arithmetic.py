"""Element-wise steps that the built-in operators share. A plain number becomes a scalar of the node's dtype."""

import numpy as np

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.graph.nodes import Node, cast, formula, scalar


def apply(name: str, x: Node, *others: Node | float) -> Node:
    """A formula that keeps the dtype."""
    return formula(name, x.dtype, x, *(_node(each, x.dtype) for each in others))


def compare(name: str, x: Node, other: Node | float) -> Node:
    return formula(name, bool, x, _node(other, x.dtype))


def where(condition: Node, if_true: Node | float, if_false: Node | float, dtype: DType) -> Node:
    return formula("where", dtype, condition, _node(if_true, dtype), _node(if_false, dtype))


def rectified(x: Node) -> Node:
    """max(x, 0). NaN and the sign of a zero stay."""
    return where(compare("less", x, 0), 0, x, x.dtype)


def saturated(x: Node, dtype: DType) -> Node:
    """A cast in which integers round half to even and saturate, and NaN gives 0."""
    if dtype.kind not in "iu" or np.can_cast(x.dtype, dtype):
        return cast(x, dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if x.dtype.kind != "f":
        return cast(apply("clip", x, max(low, np.iinfo(x.dtype).min), min(high, np.iinfo(x.dtype).max)), dtype)
    x = cast(x, np.result_type(x.dtype, np.float32))
    raised = where(compare("greater", x, low), x, where(compare("equal", x, x), low, 0, x.dtype), x.dtype)
    # A float may round the highest integer up to one that does not fit, so that is put in after the cast.
    return where(compare("less", raised, high), cast(apply("rint", raised), dtype), high, dtype)


def _node(value: Node | float, dtype: DType) -> Node:
    return value if isinstance(value, Node) else scalar(dtype.type(value))
