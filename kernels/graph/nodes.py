"""The primitives, and the functions that make nodes of them. Every shape and index may hold a `Size`.

An *index* is a polynomial in sizes and in `position(axis)`, the place of an element along an axis of the node itself.
Inside `//` and `%` it must not be negative.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant, table
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.sizes import Size, SizeLike, is_same, simplified, substitute, terms_of, variable
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo, unchecked_info

Shape: TypeAlias = tuple[SizeLike, ...]


class Kind(enum.Enum):
    """The primitives, each with the meaning of a node's `detail`, `index` and operands."""

    INPUT = "the job's input at the position `detail`"
    CONSTANT = "the `Constant` in `detail`"
    SCALAR = "the NumPy scalar in `detail`, which a kernel takes as an argument"
    POSITION = "the value of `index[0]` at each element"
    FORMULA = "the formula named `detail`, or that `Function`, of operands with the node's shape"
    MAP = "the operand's element at `index`"
    RESHAPE = "the operand's elements, in C order"
    OVERLAY = "the first operand with the second laid over it, from `index` on and in steps of `detail`"
    GATHER = "the first operand's element at the values of the others, clamped to its axes unless `detail` is true"
    REDUCE = "the `Reduction` in `detail` of the operand, with a size of 1 left for each reduced axis"
    FILTER = "the `Filter` in `detail` of the first operand. The second is the border's value, and a third has weights"
    CALL = "a run of an operator. `detail` has it and the `TensorInfo`s of its outputs"
    RESULT = "the output of a call at the position `detail`"


class Origin(NamedTuple):
    """The step of a pipeline that made a node: a function's or operator's name, and the line that called it."""

    name: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.name} ({self.file}, line {self.line})" if self.file else self.name


current_origin: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039 (it is immutable)


class Function(Protocol):
    """A formula that a user wrote in OpenCL C. It is hashable, and `label` names it in a `BuildError`."""

    @property
    def label(self) -> str: ...

    def source(self, target: Target, name: str) -> str:
        """Defines the function `name`, on the types that `codegen.formulas.value_type` gives."""


class Reduction(NamedTuple):
    """`name` is "add", "multiply", "minimum", "maximum", "argmin" or "argmax". The last two count in C order."""

    name: str
    axes: tuple[int, ...]


class Filter(NamedTuple):
    """A reduction of the neighbourhood of each element: a box of `sizes`, which starts `before` it along each axis.

    `name` is one of these. The sums are in the node's dtype, and the others keep their operand's.

    - "correlate": the sum of the elements times their weights.
    - "average": the same for weights that add up to one, so that equal elements give just their value.
    - "add": the sum of the elements.
    - "minimum", "maximum": of the elements, each plus its weight if there are any.
    - "rank": the element at `rank` in ascending order.

    `modes` are SciPy's for each axis: "reflect", "mirror", "nearest", "wrap" or "constant". A `footprint` has a byte
    for each place in the box, in C order, and only those where it is 1 count.
    """

    name: str
    sizes: tuple[int, ...]
    before: tuple[int, ...]
    modes: tuple[str, ...]
    footprint: bytes | None = None
    rank: int = 0

    def reach(self, axis: int) -> tuple[int, int]:
        """How far before and after an element its neighbours lie, with those that a mirror at the border shows."""
        before, after = max(self.before[axis], 0), max(self.sizes[axis] - 1 - self.before[axis], 0)
        return (max(before, after),) * 2 if self.modes[axis] in ("reflect", "mirror") else (before, after)


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    kind: Kind
    shape: Shape
    dtype: DType
    operands: tuple[Node, ...] = ()
    detail: Any = None
    index: tuple[SizeLike, ...] = ()
    origin: Origin = field(default_factory=current_origin.get)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> SizeLike:
        return math.prod(self.shape)

    @property
    def info(self) -> TensorInfo:
        return unchecked_info(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<{self.kind.name} {self.info}>"


@cache
def position(axis: int) -> Size:
    return variable(f"p{axis}")


def positions(shape: Shape) -> tuple[SizeLike, ...]:
    """The index of each element itself."""
    return tuple(0 if is_same(size, 1) else position(axis) for axis, size in enumerate(shape))


def index_at(index: Iterable[SizeLike], place: Sequence[SizeLike]) -> tuple[SizeLike, ...]:
    """An index's value for the element at `place`."""
    replacements = {position(axis).text: value for axis, value in enumerate(place)}
    return tuple(substitute(each, replacements) for each in index)


def constant(value: Constant) -> Node:
    return Node(Kind.CONSTANT, value.shape, value.dtype, detail=value)


def scalar(value: np.generic) -> Node:
    if value.dtype.kind == "c":  # NumPy and OpenCL align these differently in a struct
        return constant(table(np.asarray(value)))
    return Node(Kind.SCALAR, (), value.dtype, detail=value)


def zeros(shape: Shape, dtype: DTypeLike) -> Node:
    """Also stands for every empty array, so that no kernel has to allow for one."""
    zero = scalar(np.dtype(dtype).type(0))
    return Node(Kind.MAP, tuple(shape), zero.dtype, (zero,)) if shape else zero


def index_value(value: SizeLike, shape: Shape = ()) -> Node:
    """An index or a size as int64 elements."""
    return Node(Kind.POSITION, tuple(shape), np.dtype(np.int64), index=index_at([value], positions(shape)))


def formula(function: str | Function, dtype: DTypeLike, *operands: Node) -> Node:
    """The operands are broadcast. Their dtypes must be those of one of the NumPy function's loops."""
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    if not all(shape):
        return zeros(shape, dtype)
    return Node(Kind.FORMULA, shape, np.dtype(dtype), tuple(broadcast_to(each, shape) for each in operands), function)


def cast(node: Node, dtype: DTypeLike) -> Node:
    return node if node.dtype == np.dtype(dtype) else formula("cast", dtype, node)


def index_map(node: Node, shape: Sequence[SizeLike], index: Sequence[SizeLike]) -> Node:
    """The array of `shape` whose elements are `node[index]`. The index must lie within `node` for all of them."""
    if not all(shape):
        return zeros(tuple(shape), node.dtype)
    shape = tuple(map(simplified, shape))
    index = index_at(map(simplified, index), positions(shape))
    if node.kind is Kind.POSITION:
        return index_value(index_at(node.index, index)[0], shape)
    if node.kind is Kind.MAP and all(map(_is_linear, node.index)):
        node, index = node.operands[0], index_at(node.index, index)
    if _are_same(shape, map(simplified, node.shape)) and _are_same(index, positions(shape)):
        return node
    return Node(Kind.MAP, shape, node.dtype, (node,), index=index)


def transpose(node: Node, axes: Sequence[int]) -> Node:
    shape = [node.shape[axis] for axis in axes]
    return index_map(node, shape, [position(axes.index(axis)) for axis in range(node.ndim)])


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[SizeLike] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if is_same(result[axis], 1):
                result[axis] = size
            elif not (is_same(size, 1) or size == result[axis] or size == 1):
                if result[axis] != 1:
                    raise InvalidJobError(f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
                result[axis] = size
    return tuple(result)


def broadcast_to(node: Node, shape: Shape) -> Node:
    return node if _are_same(node.shape, shape) else index_map(node, shape, broadcast_index(node.shape, shape))


def broadcast_index(given: Shape, shape: Shape) -> list[SizeLike]:
    """The index into an array of the `given` shape for each element of its broadcast."""
    first = len(shape) - len(given)
    pairs = list(zip(given, shape[max(first, 0) :], strict=False))
    if first < 0 or not all(is_same(own, 1) or own == wanted or own == 1 for own, wanted in pairs):
        raise InvalidJobError(f"the shape {given} cannot be broadcast to {shape}")
    # `is_same` alone would miss a size such as `height * width`, which only a guard shows to be 1.
    return [
        0 if is_same(own, 1) or own != wanted else position(axis) for axis, (own, wanted) in enumerate(pairs, first)
    ]


def reshape(node: Node, shape: Sequence[SizeLike]) -> Node:
    shape = tuple(shape)
    if math.prod(shape) != node.size:
        raise InvalidJobError(f"cannot reshape {node.shape} to {shape}")
    if not all(shape):
        return zeros(shape, node.dtype)
    while is_alias(node):
        node = node.operands[0]
    if _are_same(_without_ones(node.shape), _without_ones(shape)):
        kept = iter([each for each in positions(shape) if type(each) is Size])
        return index_map(node, shape, [0 if is_same(size, 1) else next(kept) for size in node.shape])
    return Node(Kind.RESHAPE, shape, node.dtype, (node,))


def overlay(base: Node, patch: Node, starts: Sequence[SizeLike], steps: Sequence[int] | None = None) -> Node:
    """`base` with `patch`, of the same rank and dtype, written into it. The steps are positive."""
    if not all(patch.shape):
        return base
    if _are_same(patch.shape, base.shape):
        return patch
    return Node(Kind.OVERLAY, base.shape, base.dtype, (base, patch), tuple(steps or [1] * base.ndim), tuple(starts))


def gather(source: Node, indices: Sequence[Node], *, in_range: bool = False) -> Node:
    """`source[indices]`, with integers for each of its axes, which are broadcast. Use `index_value` for a slice.

    Indices that are sure to be `in_range` are not clamped, so that a compiler can see a run of neighbours in them.
    """
    shape = broadcast_shapes(*(each.shape for each in indices))
    if not all((*shape, *source.shape)):
        return zeros(shape, source.dtype)
    return Node(Kind.GATHER, shape, source.dtype, (source, *(broadcast_to(each, shape) for each in indices)), in_range)


def reduce(name: str, node: Node, axes: Iterable[int]) -> Node:
    """As for `Reduction`. Sums of floats are compensated. An empty "add" is 0, and an empty "multiply" 1."""
    axes = tuple(sorted(axes))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(node.shape))
    dtype = np.dtype(np.int64) if name.startswith("arg") else node.dtype
    if not all(node.shape):
        return broadcast_to(scalar(dtype.type(name == "multiply")), shape)
    return Node(Kind.REDUCE, shape, dtype, (node,), Reduction(name, axes))


def filtered(node: Node, detail: Filter, dtype: DTypeLike, border: Node, weights: Node | None = None) -> Node:
    """`border` is one value and `weights` has the box's shape, both of `dtype`."""
    if not all(node.shape):
        return zeros(node.shape, dtype)
    return Node(Kind.FILTER, node.shape, np.dtype(dtype), (node, border, *filter(None, [weights])), detail)


def call(operator: Operator, operands: Sequence[Node], outputs: Sequence[TensorInfo]) -> tuple[Node, ...]:
    """`outputs` are what the operator's `validate` gave."""
    run = Node(Kind.CALL, (), np.dtype(bool), tuple(operands), (operator, tuple(outputs)))
    return tuple(
        Node(Kind.RESULT, info.shape, info.dtype, (run,), number) if all(info.shape) else zeros(info.shape, info.dtype)
        for number, info in enumerate(outputs)
    )


def is_alias(node: Node) -> bool:
    """Whether it has its operand's elements in the same order, so that the two can share memory."""
    if node.kind is not Kind.MAP:
        return node.kind is Kind.RESHAPE
    source = node.operands[0]
    index = [each for each, size in zip(node.index, source.shape, strict=True) if not is_same(size, 1)]
    own = [each for each in positions(node.shape) if type(each) is Size]
    return _are_same(_without_ones(node.shape), _without_ones(source.shape)) and _are_same(index, own)


def _are_same(first: Iterable[SizeLike], second: Iterable[SizeLike]) -> bool:
    first, second = tuple(first), tuple(second)
    return len(first) == len(second) and all(map(is_same, first, second))


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if not is_same(size, 1))


def _is_linear(index: SizeLike) -> bool:
    """Composing any other index with further ones could double its length each time."""
    atoms = [atom for atoms in terms_of(index) for atom in atoms]
    return not any(atom.function and any(name[0] == "p" for name in atom.variables) for atom in atoms)
