"""Any operator's job as a graph with known sizes, which is the form in which it is cut, and its pieces as operators."""

from collections.abc import Callable, Hashable, Sequence

from clspool.kernels.authoring.caches import RecentlyUsed
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.sizes import Guards, text_of
from clspool.kernels.authoring.tensor import TensorInfo, unchecked_info
from clspool.kernels.graph import boxes, nodes
from clspool.kernels.graph.graph import Graph, graph_of
from clspool.kernels.graph.nodes import Kind, Node, Origin
from clspool.kernels.graph.partials import summed_call
from clspool.kernels.graph.stages import Piece
from clspool.kernels.tracing.composite import trace_of
from clspool.kernels.tracing.fused_graph import FusedGraph
from clspool.kernels.tracing.origins import described
from clspool.kernels.tracing.shapes import sizes_in

_OPERATORS_KEPT = 64


def graph_for(operator: Operator, inputs: Sequence[TensorInfo]) -> Graph:
    """For valid inputs. An operator that has no trace is a graph of one call."""
    if trace := trace_of(operator, inputs):
        return trace.fused.graph_for(inputs)
    operands = tuple(Node(Kind.INPUT, info.shape, info.dtype, detail=number) for number, info in enumerate(inputs))
    token = nodes.current_origin.set(Origin(operator.label))
    try:
        return graph_of(inputs, nodes.call(operator, operands, operator.validate(*inputs)))
    finally:
        nodes.current_origin.reset(token)


def why_not_cut(operator: Operator, inputs: Sequence[TensorInfo]) -> str | None:
    """The step that forbids cutting a job with these valid inputs, with the user's line, or `None` if none does."""
    half = max((info.size for info in inputs), default=0) // 2
    return obstacle(graph_for(operator, inputs), lambda block: block.size > half)


def obstacle(graph: Graph, is_too_large: Callable[[TensorInfo], bool]) -> str | None:
    """Describes the step that needs most of an array at once however it is cut, if that is too large."""
    summed = {summed_call(node) for node in graph.nodes if node.kind is Kind.REDUCE}
    blocks = [(node, block) for node in graph.nodes if node not in summed for block in _blocks(node)]
    if not (blocks := [(node, block) for node, block in blocks if block.size > 1 and is_too_large(block)]):
        return None
    node, block = max(blocks, key=lambda each: each[1].nbytes)
    return described(node.origin, f"it needs {block} at once")


class PieceOperators:
    """Pieces with equal graphs get the same operator, and so share its kernels and plans."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._operators: RecentlyUsed[Hashable, FusedGraph] = RecentlyUsed(_OPERATORS_KEPT)

    def __getitem__(self, piece: Piece) -> FusedGraph:
        """It takes the piece's reads, and gives all its parts."""
        inputs = [unchecked_info(boxes.shape_of(box), node.dtype) for node, box in piece.reads]
        guards = Guards({f"s{number}": size for number, size in enumerate(sizes_in(inputs))})
        with guards.active():
            graph = graph_of(inputs, [part.node for parts in piece.parts for part in parts])
        key = _content(graph)
        return self._operators.get(key) or self._operators.put(key, FusedGraph(self._label, graph, guards))


def _blocks(node: Node) -> list[TensorInfo]:
    """What one element needs of each operand, halos aside."""
    if node.kind is Kind.GATHER:
        source, *indices = node.operands
        pairs = zip(source.shape, indices, strict=True)
        return [TensorInfo([size for size, index in pairs if index.kind is not Kind.POSITION], source.dtype)]
    if node.kind is not Kind.CALL:
        return []
    cuts = node.detail[0].cuts(*(operand.info for operand in node.operands))
    return [
        TensorInfo([n for axis, n in enumerate(each.shape) if all(c.inputs[number] != axis for c in cuts)], each.dtype)
        for number, each in enumerate(node.operands)
    ]


def _content(graph: Graph) -> Hashable:
    """A user's operator need not be hashable. The graph that is kept under this key keeps it alive."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}

    def of_node(node: Node) -> Hashable:
        detail = id(node.detail[0]) if node.kind is Kind.CALL else node.detail
        detail = node.detail.tobytes() if node.kind is Kind.SCALAR else detail
        return node.kind, node.info, detail, (*map(numbers.get, node.operands),), (*map(text_of, node.index),)

    return graph.inputs, (*map(of_node, graph.nodes),), (*map(numbers.get, graph.outputs),)
