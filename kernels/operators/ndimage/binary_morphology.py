"""SciPy's binary morphology."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from clspool.errors import InvalidJobError
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import (
    Axes,
    Input,
    Integers,
    Output,
    as_integer,
    binary_structure,
    checked_axes,
    expanded,
    expanded_origin,
    fixed,
    on_tape,
    real_input,
    result,
)
from clspool.kernels.operators.ndimage.docstrings import documented
from clspool.kernels.operators.ndimage.neighbourhoods import box, check_sizes, reflected_origins
from clspool.kernels.operators.ndimage.propagation import until_stable
from clspool.kernels.operators.ndimage.selections import flat_extreme
from clspool.kernels.operators.numpy_functions.operands import as_node
from clspool.kernels.tracing.symbol import Symbol

_MOST_PASSES = 1000  # each is a launch

_documented = functools.partial(
    documented,
    input="Its elements that are not zero are the foreground.",
    structure="Booleans that mark each element's neighbours. By default they are those that share a face with it.",
    iterations="How many times to repeat each step. Less than 1 repeats it until nothing changes.",
    mask="An array of the input's shape. Only the elements where it is not zero can change.",
    output="One of the pipeline's arrays to write the result to. As in SciPy, any dtype gives booleans.",
    border_value="The value beyond the edge, 0 or 1.",
    brute_force="It chooses between SciPy's algorithms, and has no effect here.",
)


class _Steps(NamedTuple):
    """The arguments of an erosion or dilation, as the user gave them."""

    structure: Any
    iterations: Any
    mask: Any
    border_value: Any
    origin: Any
    axes: Axes

    def eroded(self, node: Node) -> Node:
        return self._repeated("minimum", node)

    def dilated(self, node: Node) -> Node:
        return self._repeated("maximum", node)

    def _repeated(self, name: str, node: Node) -> Node:
        axes, iterations = checked_axes(self.axes, node.ndim), as_integer("iterations", self.iterations)
        given, origin = binary_structure(self.structure, len(axes)), self.origin
        structure = expanded("structure", given, axes, node.ndim)
        if name == "maximum":
            structure, origin = np.flip(structure), reflected_origins(origin, given.shape)
        origins = expanded_origin(origin, axes, node.ndim)
        neighbourhood = box(structure.shape, origins, "constant", self.border_value).within(structure)
        mask = None if self.mask is None else _foreground(self.mask, "mask")
        if mask and mask.shape != node.shape:
            raise InvalidJobError(f"mask has the shape {mask.shape}; it must have the input's, {node.shape}")
        if iterations < 1:
            offsets, is_set = np.argwhere(structure) - neighbourhood.before, fixed("border_value", self.border_value)
            return until_stable(node, offsets, mask, bool(is_set), is_erosion=name == "minimum")

        if structure.all() and not mask:  # repeats of a box are one larger box
            check_sizes(sizes := tuple((size - 1) * iterations + 1 for size in neighbourhood.sizes))
            before = tuple(each * iterations for each in neighbourhood.before)
            neighbourhood, iterations = neighbourhood._replace(sizes=sizes, before=before), 1
        if iterations > _MOST_PASSES:
            raise InvalidJobError(
                f"iterations is {iterations}; give at most {_MOST_PASSES}, or 0 to repeat until nothing changes"
            )
        border, of_nothing = neighbourhood.border(np.dtype(bool)), as_node(name == "minimum")
        for _ in range(iterations):
            changed = flat_extreme(name, node, neighbourhood, border) if structure.any() else of_nothing
            node = (
                nodes.formula("where", bool, mask, changed, node) if mask else nodes.broadcast_to(changed, node.shape)
            )
        return node


@on_tape
@_documented()
def binary_erosion(
    input: Input,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    mask: Input | None = None,
    output: Output = None,
    border_value: int = 0,
    origin: Integers = 0,
    brute_force: bool = False,
    *,
    axes: Axes = None,
) -> Symbol:
    """True where the structure fits within the foreground.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.binary_erosion(x)), np.bool_([0, 1, 1, 1, 0, 1])).astype(int)
    array([0, 0, 1, 0, 0, 0])
    """
    steps = _Steps(structure, iterations, mask, border_value, origin, axes)
    return _result(steps.eroded(_foreground(input)), output)


@on_tape
@_documented()
def binary_dilation(
    input: Input,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    mask: Input | None = None,
    output: Output = None,
    border_value: int = 0,
    origin: Integers = 0,
    brute_force: bool = False,
    *,
    axes: Axes = None,
) -> Symbol:
    """True where the structure, set on any element of the foreground, reaches.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.binary_dilation(x)), np.bool_([0, 0, 1, 0, 0, 0])).astype(int)
    array([0, 1, 1, 1, 0, 0])
    """
    steps = _Steps(structure, iterations, mask, border_value, origin, axes)
    return _result(steps.dilated(_foreground(input)), output)


@on_tape
@_documented()
def binary_opening(
    input: Input,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    output: Output = None,
    origin: Integers = 0,
    mask: Input | None = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Axes = None,
) -> Symbol:
    """Erosions and then as many dilations, which removes what is smaller than the structure.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.binary_opening(x)), np.bool_([0, 1, 1, 1, 0, 1])).astype(int)
    array([0, 1, 1, 1, 0, 0])
    """
    steps = _Steps(structure, iterations, mask, border_value, origin, axes)
    return _result(steps.dilated(steps.eroded(_foreground(input))), output)


@on_tape
@_documented()
def binary_closing(
    input: Input,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    output: Output = None,
    origin: Integers = 0,
    mask: Input | None = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Axes = None,
) -> Symbol:
    """Dilations and then as many erosions, which fills gaps that are smaller than the structure.

    Examples
    --------
    >>> engine.run(k.pipeline(lambda x: k.ndimage.binary_closing(x)), np.bool_([0, 1, 1, 1, 0, 1])).astype(int)
    array([0, 1, 1, 1, 1, 0])
    """
    steps = _Steps(structure, iterations, mask, border_value, origin, axes)
    return _result(steps.eroded(steps.dilated(_foreground(input))), output)


@on_tape
@_documented(
    structure1="What must be foreground. By default it is the element and those that share a face with it.",
    structure2="What must be background. By default it is the rest of the box of `structure1`.",
    origin1="Moves `structure1` from the centre.",
    origin2="Moves `structure2` from the centre. It is `origin1` by default.",
)
def binary_hit_or_miss(
    input: Input,
    structure1: ArrayLike | None = None,
    structure2: ArrayLike | None = None,
    output: Output = None,
    origin1: Integers = 0,
    origin2: Integers | None = None,
    *,
    axes: Axes = None,
) -> Symbol:
    """True where one structure fits within the foreground, and another within the background.

    Examples
    --------
    >>> starts = k.pipeline(lambda x: k.ndimage.binary_hit_or_miss(x, [0, 1, 1]))
    >>> engine.run(starts, np.bool_([0, 1, 1, 1, 0, 1])).astype(int)
    array([0, 1, 0, 0, 0, 0])
    """
    node = _foreground(input)
    hits = binary_structure(structure1, len(checked_axes(axes, node.ndim)))
    misses = ~hits if structure2 is None else structure2
    inside = _Steps(hits, 1, None, 0, origin1, axes).eroded(node)
    outside = _Steps(misses, 1, None, 1, origin1 if origin2 is None else origin2, axes).eroded(_inverted(node))
    return _result(nodes.formula("logical_and", bool, inside, outside), output)


def _foreground(value: Input, name: str = "input") -> Node:
    return nodes.cast(real_input(value, name), bool)


def _inverted(node: Node) -> Node:
    return nodes.formula("logical_not", bool, node)


def _result(node: Node, output: Output) -> Symbol:
    return result(node, output if isinstance(output, Symbol | np.ndarray) else None)
