"""Decides which nodes are stored in memory, and so which others each kernel computes on its way to them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from clspool.kernels.authoring.sizes import SizeLike, is_same, terms_of, text_of, variables_of
from clspool.kernels.graph.graph import Graph, holder
from clspool.kernels.graph.nodes import Kind, Node, is_alias, position

# A kernel's limits, which keep its arguments near the kilobyte that every device takes, and its compile short.
_MAX_TENSORS, _MAX_NODES, _MAX_MAPS, _MAX_COPIES = 16, 96, 6, 24
# In instructions, roughly: the cost of a slow formula, and the most that is computed again rather than stored.
_SLOW, _RECOMPUTED = 10, 8

IS_AN_OUTPUT = "it is an output"

_IN_MEMORY = (Kind.INPUT, Kind.CONSTANT, Kind.RESULT)


@dataclass(eq=False)
class Kernel:
    """One pass over memory, which stores the `roots`: nodes of one shape, or one reduction, or else it is a call.

    `fused` are the other nodes that it computes, and `reason` says why its first root is not fused into its readers.
    One of all these may be a `filter`. Such a kernel finds elements by their offsets alone, never by their coordinates.
    """

    roots: list[Node]
    reason: str
    is_derived: bool  # it depends on constants alone, so it runs once on each device
    fused: list[Node] = field(default_factory=list)
    reads: dict[Node, None] = field(default_factory=dict)
    filter: Node | None = None


class _Use(NamedTuple):
    """A kernel needs a node at the places that these `maps` lead to, some of them several times if it `repeats`."""

    kernel: Kernel
    maps: tuple[Node, ...] = ()
    repeats: bool = False


def fuse(graph: Graph, constants: Collection[int], is_cheap: Callable[[Node], bool]) -> list[Kernel]:
    """The kernels in the order to run them. `constants` are the positions of the inputs that are constant.

    It goes from the outputs back, so that a node's readers have found their kernels by the time it is its turn.
    """
    costs, derived = _costs(graph, is_cheap), _derived(graph, constants)
    outputs, filtered = set(map(holder, graph.outputs)), _filtered(graph)
    read_by_calls: dict[Node, str] = {}
    uses: defaultdict[Node, dict[_Use, None]] = defaultdict(dict)
    kernels: list[Kernel] = []
    last_output: Kernel | None = None

    for node in reversed(graph.nodes):
        own = list(uses.pop(node, ()))
        if node.kind in _IN_MEMORY or not (own or node in outputs or node in read_by_calls or node.kind is Kind.CALL):
            continue
        if node.kind is Kind.CALL:
            read_by_calls |= {holder(each): f"{node.origin.name} reads it from memory" for each in node.operands}
            kernels.append(Kernel([node], "it is a kernel of its own", node in derived))
            continue
        reason = IS_AN_OUTPUT if node in outputs else read_by_calls.get(node)
        reason = reason or _reason_for_a_filter(node, own, filtered, costs, derived)
        if reason := reason or _reason_to_store(node, own, costs, derived):
            # A kernel that computes the node anyway can store it too, as can any that runs later if nothing reads it.
            later = own[0].kernel if len(own) == 1 and not own[0].maps else None if own else last_output
            if later and not (_can_filter(later) if node in filtered else _can_follow(later, node)):
                later = None
            if later and node in outputs and node not in read_by_calls and _can_join(later, node):
                later.roots.append(node)
            else:
                later = Kernel([node], reason, node in derived)
                kernels.append(later)
                last_output = later if node in outputs and node.kind is not Kind.REDUCE else last_output
            own = [_Use(later)]
        for use in own:
            use.kernel.reads.pop(node, None)
            if node.kind is Kind.FILTER:
                use.kernel.filter = node
            if node not in use.kernel.roots:
                use.kernel.fused.append(node)
            for number, operand in enumerate(node.operands):
                uses[operand][_use_of_operand(use, node, number)] = None
                if costs[operand]:
                    use.kernel.reads[operand] = None
    return kernels[::-1]


def _reason_for_a_filter(
    node: Node, uses: list[_Use], filtered: Collection[Node], costs: dict[Node, int], derived: set[Node]
) -> str | None:
    """Why a filter's kernel must end with the node, or cannot begin with it."""
    if not all(_can_follow(use.kernel, node) for use in uses):
        return "a filter's kernel reads it"
    if node not in filtered:
        return None
    kernel, maps, _ = uses[0]
    if len(uses) > 1 or maps or not _can_filter(kernel) or (node in derived and not kernel.is_derived):
        return "it comes from a filter"
    return None if _has_room(kernel, node, costs) else "the kernel that reads it is full"


def _can_filter(kernel: Kernel) -> bool:
    is_taken = kernel.filter or kernel.roots[0].kind is Kind.REDUCE
    return not (is_taken or any(map(_needs_coordinates, (*kernel.roots, *kernel.fused))))


def _can_follow(kernel: Kernel, node: Node) -> bool:
    return not (kernel.filter and _needs_coordinates(node))


def _needs_coordinates(node: Node) -> bool:
    moves = node.kind is Kind.MAP and not is_alias(node) and any(name[0] == "p" for name in variables_of(node.index))
    return moves or node.kind is Kind.OVERLAY


def _filtered(graph: Graph) -> set[Node]:
    """The filters, and the formulas that alone read one in turn and take no more memory: where its kernel may end."""
    readers = Counter(operand for node in graph.nodes for operand in set(node.operands))
    readers.update(graph.outputs)
    narrowest: dict[Node, int] = {}  # the least size of an element since the filter
    for node in graph.nodes:
        earlier = [narrowest[each] for each in node.operands if each in narrowest and readers[each] == 1]
        if node.kind is Kind.FILTER:
            narrowest[node] = node.dtype.itemsize
        elif node.kind is Kind.FORMULA and earlier:
            narrowest[node] = min(node.dtype.itemsize, *earlier)
    return {node for node, size in narrowest.items() if node.dtype.itemsize == size}


def _reason_to_store(node: Node, uses: list[_Use], costs: dict[Node, int], derived: set[Node]) -> str | None:
    if node.kind is Kind.REDUCE:
        return "it is a reduction"
    if is_alias(node):  # it has no memory of its own, so its operand is stored if need be
        return None
    if node.operands and any(len(use.maps) >= _MAX_MAPS or _copies(*use.maps, node) > _MAX_COPIES for use in uses):
        return "its readers' indices would grow too long"
    if (
        node.kind is Kind.MAP
        and len(uses) > 1
        and all(use.maps and use.maps[-1].kind is Kind.RESHAPE for use in uses)
        and costs[node]
        and not _is_broadcast(node)
    ):
        return "several readers would each divide to find its elements"
    if costs[node] <= 1:  # no dearer than a load
        return None
    if not all(_has_room(use.kernel, node, costs) for use in uses) and not _is_broadcast(node):
        return "the kernel that reads it is full"
    if costs[node] <= _RECOMPUTED or (node.kind is not Kind.FORMULA and len(uses) == 1) or _is_broadcast(node):
        return None
    if node in derived and not all(use.kernel.is_derived for use in uses):
        return "it depends on constants alone"
    if (len(uses) > 1 or uses[0].repeats) and not is_same(node.size, 1):  # a launch costs more than one element
        return "each element is read several times"
    return None


def _copies(*maps: Node) -> int:
    """How often a coordinate is written out in the index that these lead to. A mirrored pad alone has it four times."""
    counts = [[len(re.findall(r"\bp\d", text_of(each))) for each in node.index] for node in maps]
    return math.prod(max([1, *each]) for each in counts)


def _has_room(kernel: Kernel, node: Node, costs: dict[Node, int]) -> bool:
    reads = {*kernel.reads, *(operand for operand in node.operands if costs[operand])} - {node}
    return len(kernel.fused) < _MAX_NODES and len(reads) + len(kernel.roots) <= _MAX_TENSORS


def _can_join(kernel: Kernel, node: Node) -> bool:
    first = kernel.roots[0]
    if Kind.REDUCE in (first.kind, node.kind) or kernel.is_derived or first.ndim != node.ndim:
        return False
    tensors = len(kernel.reads) + len(kernel.roots) + len(node.operands)
    return tensors < _MAX_TENSORS and len(kernel.fused) < _MAX_NODES and all(map(is_same, first.shape, node.shape))


def _use_of_operand(use: _Use, node: Node, number: int) -> _Use:
    if node.kind is Kind.FILTER:
        return _Use(use.kernel, (node,), repeats=True)
    moves = node.kind in (Kind.MAP, Kind.RESHAPE) or (node.kind, number) in ((Kind.OVERLAY, 1), (Kind.GATHER, 0))
    if not moves:
        return use
    repeats = node.kind is Kind.GATHER or _is_broadcast(node) or _overlaps(node)
    return _Use(use.kernel, (*use.maps, node), use.repeats or repeats)


def _overlaps(node: Node) -> bool:
    """Whether it is a view of sliding windows, in which a window's place and an element's both move along one axis."""
    moving = ([name for name in variables_of([each]) if name[0] == "p"] for each in node.index)
    return node.kind is Kind.MAP and any(len(names) > 1 for names in moving)


def _is_broadcast(node: Node) -> bool:
    if node.kind is not Kind.MAP:
        return False
    used = variables_of(node.index)
    return any(position(axis).text not in used and not is_same(size, 1) for axis, size in enumerate(node.shape))


def _costs(graph: Graph, is_cheap: Callable[[Node], bool]) -> dict[Node, int]:
    """What one element costs if all that can be fused into it is. It is 0 only if no memory is read."""
    costs: dict[Node, int] = {}
    for node in graph.nodes:
        cost = sum(costs[operand] for operand in set(node.operands))
        if node.kind in (*_IN_MEMORY, Kind.REDUCE, Kind.FILTER):
            cost = 1
        elif node.kind in (Kind.FORMULA, Kind.OVERLAY, Kind.GATHER):
            # A single value is the same for all the elements that read it, so compilers compute it once.
            cost += 1 if is_same(node.size, 1) or (node.kind is Kind.FORMULA and is_cheap(node)) else _SLOW
        costs[node] = min(cost, _SLOW)
    return costs


def _derived(graph: Graph, constants: Collection[int]) -> set[Node]:
    """The nodes that are computed from constants, and are the same whatever the other inputs' values and sizes."""
    sizes = [size for number in constants for size in graph.inputs[number].shape]
    # A constant's size fixes a variable if it is `width - 2`, but not if it is `height * width` or `width // 2`.
    fixed, texts = variables_of(filter(_is_one_to_one, sizes)), set(map(text_of, sizes))
    outputs = set(map(holder, graph.outputs))
    written = outputs | {node.operands[0] for node in outputs if node.kind is Kind.RESULT}
    derived: set[Node] = set()
    for node in graph.nodes:
        if node.kind is Kind.INPUT:
            is_derived = node.detail in constants
        else:
            others = [size for size in (*node.shape, *node.index) if text_of(size) not in texts]
            variables = {name for name in variables_of(others) if name[0] != "p"}
            is_derived = node not in written and variables <= fixed and derived.issuperset(node.operands)
        if is_derived:
            derived.add(node)
    return derived


def _is_one_to_one(size: SizeLike) -> bool:
    atoms = [atom for atoms in terms_of(size) for atom in atoms]
    return len(atoms) == 1 and atoms[0].function is None
