"""The part of a filter's kernel that is the same on every skeleton: its operands, and what becomes of its result.

All of these functions begin with the parameters `row` and `tensors`. An offset counts elements in C order, and must
lie within its array.

- `VALUE_T operand_at(offset)`, `VALUE_T weight_at(offset)` and `VALUE_T border_value(0)` give the filter's operands.
- `Results results_at(offset, filtered)` gives what to `store` for an element of the filter. `deliver` does both.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.constant import table
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.sizes import SizeLike, variable
from clspool.kernels.authoring.target import Target
from clspool.kernels.codegen.formulas import value_type
from clspool.kernels.codegen.loops import Axis
from clspool.kernels.codegen.reductions import identity_of
from clspool.kernels.codegen.source import Source
from clspool.kernels.codegen.statements import Index, Statements
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Filter, Node

MODES = ("reflect", "mirror", "nearest", "wrap", "constant")  # numbered as in filter.cl

_OFFSET = Index(variable("i0"))
_PARAMETERS = "const Row row, const Tensors tensors, const Index offset"


class FilterAxis(NamedTuple):
    """An axis of the array, with the window's `size` along it. `mode` is a position in `MODES`."""

    length: SizeLike
    size: int = 1
    before: int = 0
    mode: int = 0

    @property
    def is_filtered(self) -> bool:
        return (self.size, self.before) != (1, 0)


class Skeleton(NamedTuple):
    """`files` are the stems of .cl files, which define the kernel `filter`. It runs `items` in groups of `group`."""

    files: Sequence[str]
    items: SizeLike
    group: int
    defines: Defines


class FilterSource(Source):
    """For the filter `node`, in a kernel that stores `roots`. Neighbours among its unfiltered `axes` are one."""

    def __init__(self, target: Target, node: Node, roots: Sequence[Node], stored: Collection[Node]) -> None:
        self.target = target
        self.filter: Filter = node.detail
        self.axes = _axes_of(node)
        self.dtype = np.dtype(np.float32) if node.dtype == np.float16 else node.dtype  # that of VALUE_T
        self.has_weights = len(node.operands) > 2
        self._stored = set(stored)
        statements = Statements(target, self._stored)
        super().__init__(target, statements, [Axis("i0", node.size)], [root.dtype for root in roots])

        operand, border, *weights = (nodes.cast(each, node.dtype) for each in node.operands)
        self._add_reader("operand_at", operand)
        self._add_reader("border_value", border)
        self._add_reader("weight_at", weights[0] if weights else border)
        definitions = statements.definitions
        first = statements.begin({node: definitions.call("cast", [self.dtype], node.dtype, ["filtered"])})
        results = ", ".join(definitions.encode(root.dtype, statements.value(root, _OFFSET)) for root in roots)
        heading = f"Results results_at({_PARAMETERS}, const VALUE_T filtered)"
        self._add_statements(heading, first, f"(Results){{{results}}}")
        name = self.filter.name
        self.add_number("identity", identity_of(name if name in ("minimum", "maximum") else "add", self.dtype))

    @property
    def tensors(self) -> list[Node]:
        return self._statements.tensors

    @property
    def defines(self) -> Defines:
        """Those that filter.cl needs."""
        facts = {"IS_FLOAT": self.dtype.kind == "f", "HAS_WEIGHTS": self.has_weights}
        return {"VALUE_T": value_type(self.dtype), self.filter.name.upper(): True, **facts}

    def add_table(self, name: str, array: Array) -> None:
        """An array that stays on the device, and the function `name(row, tensors, offset)` to read it."""
        node = nodes.constant(table(array))
        self._stored.add(node)
        self._add_reader(name, node)

    def _add_reader(self, name: str, node: Node) -> None:
        first = self._statements.begin({})
        value = self._statements.value(node, _OFFSET)
        self._add_statements(f"{value_type(node.dtype)} {name}({_PARAMETERS})", first, value)

    def _add_statements(self, heading: str, first: int, result: str) -> None:
        self.add_function(heading, ["const Place place = {offset};", *self.lines(first), f"return {result};"])


def _axes_of(node: Node) -> list[FilterAxis]:
    axes: list[FilterAxis] = []
    for length, size, before, mode in zip(node.shape, *node.detail[1:4], strict=True):
        axis = FilterAxis(length, size, before, MODES.index(mode))
        if axes and not (axis.is_filtered or axes[-1].is_filtered):
            axis = FilterAxis(axes.pop().length * length)
        axes.append(axis)
    return axes
