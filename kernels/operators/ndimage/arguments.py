"""What the `ndimage` functions share: their place on the tape, and the meaning of SciPy's common arguments."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.checks import either
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, DType, native
from clspool.kernels.authoring.operator import current_tracer
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.numpy_functions.operands import as_dtype, as_node, as_target, is_traced
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer
from clspool.kernels.tracing.views import Layout

P = ParamSpec("P")
R = TypeVar("R")

Input: TypeAlias = Symbol | Constant | ArrayLike
Output: TypeAlias = Symbol | DTypeLike | None
Axes: TypeAlias = int | Sequence[int] | None
Integers: TypeAlias = int | Sequence[int]
Floats: TypeAlias = float | Sequence[float]
Modes: TypeAlias = str | Sequence[str]

_MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
# These differ from the plain modes only between the elements, where no filter looks.
_GRID_MODES = {"grid-mirror": "reflect", "grid-constant": "constant", "grid-wrap": "wrap"}


def on_tape(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function one step of a pipeline, as NumPy's are. Within it, a shape holds each `Size` as it is."""

    @functools.wraps(function)
    def step(*arguments: P.args, **keywords: P.kwargs) -> R:
        if current_tracer.get(None) is None:
            raise InvalidJobError(
                f"ndimage.{function.__name__} runs only inside a pipeline; call it in a function that has "
                "@clspool.kernels.pipeline, and give that to an engine"
            )
        named = {name: _plain(value) for name, value in keywords.items()}
        result: R = tracer().call(function.__name__, function, [*map(_plain, arguments)], named)
        return result

    return step


def _plain(argument: object) -> object:
    """An array of modes becomes a list, since the tape holds only arrays of numbers."""
    return argument.tolist() if isinstance(argument, np.ndarray) and argument.dtype.kind == "U" else argument


def real_input(value: Input, name: str = "input") -> Node:
    """A pipeline's array or a captured one."""
    node = as_node(value)
    if node.dtype.kind == "c":
        raise InvalidJobError(f"{name} has dtype {node.dtype}; it must be real")
    return node


def fixed(name: str, value: Any) -> Any:
    """An argument that decides which kernels run, and so must be known while the function is traced."""
    if isinstance(value, Constant):
        return value.array
    if is_traced(value):
        raise InvalidJobError(
            f"{name} cannot differ from job to job; write it in the function, or make a pipeline for each value"
        )
    return value


def as_integer(name: str, value: Any) -> int:
    try:
        return operator.index(fixed(name, value))
    except TypeError:
        raise InvalidJobError(f"{name} is {value!r}; it must be a whole number") from None


def per_axis(name: str, value: Any, count: int) -> list[Any]:
    """One fixed value for all of `count` axes, or a sequence with one for each."""
    value = fixed(name, value)
    if isinstance(value, str) or not np.iterable(value):
        return [value] * count
    values = list(value)
    if len(values) != count:
        raise InvalidJobError(f"{name} has {len(values)} values for {count} axes; give one value, or one for each axis")
    return values


def checked_axis(axis: Any, ndim: int) -> int:
    axis = as_integer("axis", axis)
    if not -ndim <= axis < ndim:
        raise InvalidJobError(f"axis {axis} is out of range for an input with {ndim} dimensions")
    return int(axis % ndim)


def checked_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """In the order given. `None` is all of them."""
    if axes is None:
        return tuple(range(ndim))
    given = fixed("axes", axes)
    checked = tuple(checked_axis(axis, ndim) for axis in (given if np.iterable(given) else [given]))
    if len(set(checked)) < len(checked):
        raise InvalidJobError(f"axes is {axes}; it must not name an axis twice")
    return checked


def checked_mode(mode: Any) -> str:
    """One of SciPy's modes, with its "grid-" name if it was given one."""
    if not isinstance(mode, str) or mode not in (*_MODES, *_GRID_MODES):
        raise InvalidJobError(f"mode is {mode!r}; it must be {either(map(repr, (*_MODES, *_GRID_MODES)))}")
    return mode


def filter_mode(mode: Any) -> str:
    """The mode as a `Filter` names it."""
    return _GRID_MODES.get(checked_mode(mode), mode)


def expanded(name: str, window: Any, axes: Sequence[int], ndim: int) -> Array:
    """A footprint, structure or weights with a size of 1 for the other axes.

    As in SciPy, its own axes go to the input's in ascending order, whatever the order of `axes`.
    """
    if window.ndim != len(axes):
        raise InvalidJobError(f"{name} has {window.ndim} dimensions; it needs {len(axes)}, one for each filtered axis")
    if not window.size:
        raise InvalidJobError(f"{name} has the shape {window.shape}; it must not be empty")
    return np.expand_dims(window, tuple(axis for axis in range(ndim) if axis not in axes))


def expanded_origin(origin: Integers, axes: Sequence[int], ndim: int) -> list[int]:
    """An origin for each of the input's axes. SciPy heeds the order of `axes` only if some are left out."""
    origins = [as_integer("origin", each) for each in per_axis("origin", origin, len(axes))]
    by_axis = dict(zip(axes, origins, strict=True))
    return origins if len(axes) == ndim else [by_axis.get(axis, 0) for axis in range(ndim)]


def binary_structure(structure: ArrayLike | None, rank: int) -> Array:
    """As booleans. The default joins the elements that share a face."""
    if structure is None:
        return np.asarray(np.abs(np.indices([3] * rank) - 1).sum(axis=0) <= 1)
    return np.asarray(fixed("structure", structure), bool)


def output_dtype(output: Output, default: DTypeLike) -> DType:
    """`output` is `None`, a dtype or one of the pipeline's own arrays."""
    if isinstance(output, Symbol | np.ndarray):
        return as_target(output).dtype
    try:
        dtype = np.dtype(default if output is None else fixed("output", output))
    except TypeError:
        raise InvalidJobError(f"output is {output!r}; it must be a dtype or one of the pipeline's arrays") from None
    return as_dtype(native(dtype))


def converted(node: Node, dtype: DTypeLike) -> Node:
    """As SciPy stores a value: an integer drops the fraction and wraps around, and a bool is such a uint8."""
    dtype = np.dtype(dtype)
    values: Any = Symbol(node)
    if node.dtype.kind == "f" and dtype == np.uint64:
        node = as_node(np.where(values < 0, values.astype(np.int64).astype(dtype), values.astype(dtype)))
    elif node.dtype.kind in "iu" and np.can_cast(dtype, np.int32) and not np.can_cast(node.dtype, np.int32):
        # SciPy's values are floats, and x86 gives int32's lowest for a float that is beyond it.
        narrow = values.astype(np.int32)
        node = as_node(np.where(narrow == values, narrow, np.iinfo(np.int32).min))
    if dtype.kind == "b" and node.dtype.kind != "b":
        node = nodes.cast(node, np.uint8)
    return nodes.cast(node, dtype)


def result(node: Node, output: Output, default: DTypeLike | None = None) -> Symbol:
    """`node`, converted to the dtype of `output`, else `default` or its own. An array in `output` is written."""
    node = converted(node, output_dtype(output, node.dtype if default is None else default))
    if not isinstance(output, Symbol):
        return Symbol(node, Layout.CONTIGUOUS)
    if output.node.shape != node.shape:
        raise InvalidJobError(f"output has the shape {output.node.shape}; it must have the result's, {node.shape}")
    output.assign(nodes.broadcast_to(node, output.node.shape))
    return output
