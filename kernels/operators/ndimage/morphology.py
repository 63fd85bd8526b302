"""SciPy's grey morphology."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import (
    Axes,
    Input,
    Integers,
    Modes,
    Output,
    checked_axes,
    on_tape,
    output_dtype,
    per_axis,
    real_input,
    result,
)
from clspool.kernels.operators.ndimage.docstrings import documented
from clspool.kernels.operators.ndimage.neighbourhoods import reflected_origins
from clspool.kernels.operators.ndimage.selections import extreme, window_arrays
from clspool.kernels.operators.numpy_functions.operands import cast
from clspool.kernels.tracing.symbol import Symbol

_HEIGHTS = (
    "Heights, which erosion subtracts from the window's elements and dilation adds. It takes the place of `size`."
)
_ARRAY_ONLY = "One of the pipeline's arrays to write the result to. As in SciPy, a dtype has no effect."


class _Element(NamedTuple):
    """A structuring element and its border, as the user gave them."""

    size: Any
    footprint: Any
    structure: Any
    mode: Any
    cval: Any
    origin: Any
    axes: Axes

    def eroded(self, node: Node, dtype: DType) -> Node:
        footprint, structure = window_arrays(self.size, self.footprint, self.structure)
        axes, heights = checked_axes(self.axes, node.ndim), None if structure is None else -structure
        return extreme("minimum", node, dtype, axes, self.size, footprint, heights, self.mode, self.cval, self.origin)

    def dilated(self, node: Node, dtype: DType) -> Node:
        arrays = window_arrays(self.size, self.footprint, self.structure)
        footprint, heights = (None if each is None else np.flip(each) for each in arrays)
        axes = checked_axes(self.axes, node.ndim)
        origins = reflected_origins(
            self.origin, per_axis("size", self.size, len(axes)) if footprint is None else footprint.shape
        )
        return extreme("maximum", node, dtype, axes, self.size, footprint, heights, self.mode, self.cval, origins)

    def opened(self, node: Node, dtype: DType) -> Node:
        return self.dilated(self.eroded(node, self._between(node.dtype)), dtype)

    def closed(self, node: Node, dtype: DType) -> Node:
        return self.eroded(self.dilated(node, self._between(node.dtype)), dtype)

    def _between(self, dtype: DType) -> DType:
        """SciPy's second filter reads the bytes of its first, which heights may take beyond 1 in a bool."""
        return np.dtype(np.uint8) if dtype.kind == "b" and self.structure is not None else dtype


@on_tape
@documented(structure=_HEIGHTS)
def grey_erosion(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The least element under the structuring element, which shrinks what is bright.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.grey_erosion(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([1, 1, 1, 7, 7], dtype=uint8)
    """
    node, element = real_input(input), _Element(size, footprint, structure, mode, cval, origin, axes)
    return result(element.eroded(node, output_dtype(output, node.dtype)), output)


@on_tape
@documented(structure=_HEIGHTS)
def grey_dilation(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The greatest element under the reflected structuring element, which grows what is bright.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.grey_dilation(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([5, 9, 9, 9, 8], dtype=uint8)
    """
    node, element = real_input(input), _Element(size, footprint, structure, mode, cval, origin, axes)
    return result(element.dilated(node, output_dtype(output, node.dtype)), output)


@on_tape
@documented(structure=_HEIGHTS)
def grey_opening(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """An erosion and then a dilation, which removes bright details smaller than the structuring element.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.grey_opening(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([1, 1, 7, 7, 7], dtype=uint8)
    """
    node, element = real_input(input), _Element(size, footprint, structure, mode, cval, origin, axes)
    return result(element.opened(node, output_dtype(output, node.dtype)), output)


@on_tape
@documented(structure=_HEIGHTS)
def grey_closing(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """A dilation and then an erosion, which fills dark details smaller than the structuring element.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.grey_closing(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([5, 5, 9, 8, 8], dtype=uint8)
    """
    node, element = real_input(input), _Element(size, footprint, structure, mode, cval, origin, axes)
    return result(element.closed(node, output_dtype(output, node.dtype)), output)


@on_tape
@documented(structure=_HEIGHTS)
def white_tophat(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The input less its opening: the bright details, without a background that varies slowly.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.white_tophat(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([4, 0, 2, 0, 1], dtype=uint8)
    """
    node, element = real_input(input), _Element(size, footprint, structure, mode, cval, origin, axes)
    dtype = output_dtype(output, node.dtype)
    return result(_difference(node, element.opened(node, dtype), dtype), output)


@on_tape
@documented(structure=_HEIGHTS)
def black_tophat(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The input's closing less the input: the dark details, as positive values.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.black_tophat(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([0, 4, 0, 1, 0], dtype=uint8)
    """
    node, element = real_input(input), _Element(size, footprint, structure, mode, cval, origin, axes)
    dtype = output_dtype(output, node.dtype)
    return result(_difference(element.closed(node, dtype), node, dtype), output)


@on_tape
@documented(structure=_HEIGHTS, output=_ARRAY_ONLY)
def morphological_gradient(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The dilation less the erosion, which is high at edges.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.morphological_gradient(x, 3)), np.uint8([5, 1, 9, 7, 8]))
    array([4, 8, 8, 2, 1], dtype=uint8)
    """
    node, element = real_input(input), _Element(size, footprint, structure, mode, cval, origin, axes)
    output = output if isinstance(output, Symbol | np.ndarray) else None
    dtype = output_dtype(output, node.dtype)
    return result(_difference(element.dilated(node, node.dtype), element.eroded(node, dtype), dtype), output)


@on_tape
@documented(structure=_HEIGHTS, output=_ARRAY_ONLY)
def morphological_laplace(
    input: Input,
    size: Integers | None = None,
    footprint: ArrayLike | None = None,
    structure: ArrayLike | None = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Axes = None,
) -> Symbol:
    """The dilation plus the erosion, less twice the input.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.morphological_laplace(x, 3)), np.int8([5, 1, 9, 7, 8]))
    array([-4,  8, -8,  2, -1], dtype=int8)
    """
    node, element = real_input(input), _Element(size, footprint, structure, mode, cval, origin, axes)
    output = output if isinstance(output, Symbol | np.ndarray) else None
    dtype = output_dtype(output, node.dtype)
    total: Any = Symbol(element.eroded(node, dtype))
    total += Symbol(element.dilated(node, node.dtype))
    total -= Symbol(node)
    total -= Symbol(node)
    return result(total.node, output)


def _difference(first: Node, second: Node, dtype: DType) -> Node:
    """That of booleans is where they differ."""
    subtract: Any = np.not_equal if first.dtype.kind == second.dtype.kind == "b" else np.subtract
    return cast(subtract(Symbol(first), Symbol(second)).node, dtype, "same_kind")
