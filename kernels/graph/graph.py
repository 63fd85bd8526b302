"""A graph in the form that the later passes need: in order, without dead or repeated nodes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.sizes import SizeLike, simplified, substitute, text_of
from clspool.kernels.authoring.tensor import TensorInfo, unchecked_info
from clspool.kernels.graph.nodes import Kind, Node, is_alias

COPY = "copy"  # the formula that gives its operand


class Graph(NamedTuple):
    """Each of the `nodes` follows its operands. No two outputs share memory, nor does one with an input."""

    inputs: tuple[TensorInfo, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @property
    def constants(self) -> tuple[Constant, ...]:
        return tuple(node.detail for node in self.nodes if node.kind is Kind.CONSTANT)


def graph_of(inputs: Sequence[TensorInfo], outputs: Sequence[Node]) -> Graph:
    """The nodes that lead to `outputs`, with the guarded equalities put into their sizes, and equal ones made one."""
    new: dict[Node, Node] = {}
    known: dict[Hashable, Node] = {}
    for old in in_order(outputs):
        shape, index = tuple(map(simplified, old.shape)), tuple(map(simplified, old.index))
        operands, detail = tuple([new[each] for each in old.operands]), old.detail
        if old.kind is Kind.CALL:
            detail = detail[0], tuple(map(_simplified_info, detail[1]))
        node = Node(old.kind, shape, old.dtype, operands, detail, index, old.origin)
        new[old] = known.setdefault(_identity(node), node)

    results: list[Node] = []
    taken: set[Node] = set()
    for output in outputs:
        node = new[output]
        if holder(node) in taken or holder(node).kind in (Kind.INPUT, Kind.CONSTANT):
            node = Node(Kind.FORMULA, node.shape, node.dtype, (node,), COPY, origin=node.origin._replace(name=COPY))
        taken.add(holder(node))
        results.append(node)
    return Graph(tuple(map(_simplified_info, inputs)), tuple(in_order(results)), tuple(results))


def with_sizes(graph: Graph, values: Mapping[str, int]) -> Graph:
    """The same graph, with these values in place of its sizes' variables."""

    def known(sizes: Iterable[SizeLike]) -> tuple[SizeLike, ...]:
        return tuple([substitute(size, values) for size in sizes])

    def known_infos(infos: Iterable[TensorInfo]) -> tuple[TensorInfo, ...]:
        return tuple([unchecked_info(known(info.shape), info.dtype) for info in infos])

    new: dict[Node, Node] = {}
    for old in graph.nodes:
        operands = tuple([new[each] for each in old.operands])
        detail = (old.detail[0], known_infos(old.detail[1])) if old.kind is Kind.CALL else old.detail
        new[old] = Node(old.kind, known(old.shape), old.dtype, operands, detail, known(old.index), old.origin)
    return Graph(known_infos(graph.inputs), tuple(new.values()), tuple([new[each] for each in graph.outputs]))


def holder(node: Node) -> Node:
    """The node whose memory this one can share: itself, unless it is only another shape of its operand."""
    while is_alias(node):
        node = node.operands[0]
    return node


def in_order(roots: Iterable[Node]) -> list[Node]:
    """All that the roots depend on, each after its operands. A graph may be too deep for recursion."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((operand, False) for operand in reversed(node.operands))]
    return list(done)


def _simplified_info(info: TensorInfo) -> TensorInfo:
    return unchecked_info(tuple(map(simplified, info.shape)), info.dtype)


def _identity(node: Node) -> Hashable:
    # Two numbers that happen to be equal stay apart, or the kernel would depend on their values. So do two runs of a
    # user's operator, which need not be hashable.
    if node.kind is Kind.SCALAR or (node.kind is Kind.CALL and not is_built_in(node.detail[0])):
        return node
    if node.kind is Kind.RESULT:  # equal calls have equal results, though each has its own variables for their sizes
        return node.operands, node.detail
    detail = node.detail[0] if node.kind is Kind.CALL else node.detail
    sizes = tuple(map(text_of, node.shape)), tuple(map(text_of, node.index))
    return node.kind, np.dtype(node.dtype).num, node.operands, detail, sizes


def is_built_in(operator: object) -> bool:
    """False also for a user's subclass, which may have changed any method."""
    return type(operator).__module__.startswith("clspool.")
