"""`ndimage.label`, which numbers the connected components of an array."""

import numpy as np
from numpy.typing import ArrayLike

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import (
    Input,
    Output,
    binary_structure,
    on_tape,
    output_dtype,
    real_input,
    result,
)
from clspool.kernels.operators.ndimage.components import Connectivity, Label
from clspool.kernels.tracing.symbol import Scalar, Symbol
from clspool.kernels.tracing.tracer import tracer


@on_tape
def label(input: Input, structure: ArrayLike | None = None, output: Output = None) -> tuple[Symbol, Symbol] | Symbol:
    """Number the connected components of the elements that are not zero, as `scipy.ndimage.label` does.

    The numbers run from 1, in the order of each component's first element. The array must fit the device whole, and
    have fewer than 2**31 elements.

    Parameters
    ----------
    input : array
        Of any real dtype.
    structure : array_like, optional
        Which neighbours are connected: a size of 3 along each axis, and symmetric about its centre. By default, those
        that share a face. It may connect the last axis and up to three others.
    output : dtype or array, optional
        The labels' dtype, by default int32. A job with more components than that holds fails.

    Returns
    -------
    labels : array
        0 for the background. It is left out if `output` is an array.
    count : int64
        The number of components.

    Examples
    --------
    >>> labels, count = engine.run(k.pipeline(lambda x: k.ndimage.label(x)), np.uint8([[1, 0, 1], [1, 0, 0]]))
    >>> labels.tolist(), int(count)
    ([[1, 0, 2], [1, 0, 0]], 2)
    """
    labels, count = _labelled(real_input(input), structure)
    dtype = output_dtype(output, np.int32)
    if (most := _most_labels(dtype)) < np.iinfo(np.int32).max:
        tracer().fail_if(
            nodes.formula("greater", bool, count, nodes.scalar(np.int64(most))),
            f"insufficient bit-depth: there are more components than the {most} that {dtype} can number; "
            "use a wider output",
        )
    written = result(labels, output, np.int32)
    return Scalar(count) if isinstance(output, Symbol) else (written, Scalar(count))


def _labelled(x: Node, given: ArrayLike | None) -> tuple[Node, ...]:
    structure = binary_structure(given, x.ndim)
    if structure.shape != (3,) * x.ndim:
        raise InvalidJobError(f"structure has the shape {structure.shape}; for this input it must be {(3,) * x.ndim}")
    if not all(x.shape):
        return nodes.zeros(x.shape, np.int32), nodes.zeros((), np.int64)
    if not np.array_equal(structure, np.flip(structure)):
        raise InvalidJobError("structure is not symmetric about its centre; use structure | np.flip(structure)")
    if not x.ndim:
        return nodes.cast(nodes.cast(x, bool), np.int32), nodes.cast(nodes.cast(x, bool), np.int64)
    return tracer().apply(Label(Connectivity.of(structure)), [x if x.dtype.itemsize == 1 else nodes.cast(x, bool)])


def _most_labels(dtype: DType) -> int:
    if dtype.kind == "c":
        raise InvalidJobError(f"output has dtype {dtype}; it must be real")
    return 1 if dtype.kind == "b" else 2 << np.finfo(dtype).nmant if dtype.kind == "f" else int(np.iinfo(dtype).max)
