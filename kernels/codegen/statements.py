"""Turns a kernel's nodes into the statements that compute one element of its roots."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES
from clspool.kernels.authoring.sizes import Size, SizeLike, is_same, text_of, variable
from clspool.kernels.authoring.target import Target
from clspool.kernels.codegen.formulas import Definitions, value_type
from clspool.kernels.graph.graph import COPY
from clspool.kernels.graph.nodes import Function, Kind, Node, Shape, index_at, is_alias


class Index(NamedTuple):
    """An integer that depends on the loop's coordinates and on sizes. How to write it is settled later."""

    value: SizeLike


class Load(NamedTuple):
    """An element of the kernel's input with this number."""

    tensor: int
    offset: SizeLike


class Within(NamedTuple):
    """Whether `distance` is at least 0, and less than the size `reach`."""

    reach: SizeLike
    distance: SizeLike


class Number(NamedTuple):
    """A scalar that the kernel takes as an argument."""

    node: Node


Part: TypeAlias = str | Index | Load | Within | Number
Statement: TypeAlias = tuple[Part, ...]
# An element of a node, by its coordinates or else by its offset in C order, whichever its reader knows.
_Place: TypeAlias = tuple[SizeLike, ...] | Index


def flat_offset(coordinates: Sequence[SizeLike], shape: Shape) -> SizeLike:
    offset = 0
    for coordinate, size in zip(coordinates, shape, strict=True):
        offset = offset * size + coordinate
    return offset


def coordinates_of(offset: SizeLike, shape: Shape) -> tuple[SizeLike, ...]:
    coordinates = []
    for axis, size in enumerate(shape):
        above = offset // math.prod(shape[axis + 1 :])
        coordinates.append(0 if is_same(size, 1) else above if is_same(math.prod(shape[:axis]), 1) else above % size)
    return tuple(coordinates)


class Statements:
    """`stored` are the nodes that are read from memory. Those that it does read become its `tensors`."""

    def __init__(self, target: Target, stored: Collection[Node]) -> None:
        self.definitions = Definitions(target)
        self.lines: list[Statement] = []
        self.tensors: list[Node] = []
        self.spans: list[SizeLike] = []  # the sizes of the arrays that it indexes, whether they are stored or not
        self.functions: dict[Function, str] = {}  # users' formulas, and their names in the program
        self.joins = 0  # of arrays from several parts, as in a roll or a concatenation
        self._stored = stored
        self._known: dict[tuple[Node, object], str] = {}
        self._given: Mapping[Node, str] = {}
        self._indent = ""

    @property
    def indices(self) -> list[SizeLike]:
        return [part[-1] for line in self.lines for part in line if isinstance(part, Index | Load | Within)]

    @property
    def conditional_indices(self) -> list[SizeLike]:
        return [part[-1] for line in self.lines if line[0] for part in line if isinstance(part, Index | Load)]

    def begin(self, given: Mapping[Node, str]) -> int:
        """Start the statements of another function, which is `given` some nodes' elements. Gives its first line."""
        self._known, self._given = {}, given
        return len(self.lines)

    def value(self, node: Node, place: _Place) -> str:
        """The variable that holds the node's element there. Fusion keeps the recursion shallow."""
        if node in self._stored:
            place = _as_offset(place, node.shape)
        key = node, text_of(place.value) if isinstance(place, Index) else tuple(map(text_of, place))
        if key not in self._known:
            self._known[key] = self._compute(node, place)
        return self._known[key]

    def _compute(self, node: Node, place: _Place) -> str:
        self.spans.append(node.size)
        if node in self._given:
            return self._assign(node, "given", self._given[node])
        if node in self._stored:
            if node not in self.tensors:
                self.tensors.append(node)
            before, after = self.definitions.decode(node.dtype, "@").split("@")
            load = Load(self.tensors.index(node), _as_offset(place, node.shape).value)
            return self._assign(node, "element", before, load, after)
        match node.kind:
            case Kind.SCALAR:
                return self._assign(node, "number", Number(node))
            case Kind.FORMULA:
                return self._formula(node, [self.value(operand, place) for operand in node.operands])
            case Kind.RESHAPE:
                return self.value(node.operands[0], _as_offset(place, node.shape))
            case Kind.POSITION:
                return self._assign(node, "position", *map(Index, index_at(node.index, _as_coordinates(place, node))))
            case Kind.MAP if isinstance(place, Index) and is_alias(node):
                return self.value(node.operands[0], place)
            case Kind.MAP:
                return self.value(node.operands[0], index_at(node.index, _as_coordinates(place, node)))
            case Kind.OVERLAY:
                return self._overlay(node, place)
            case Kind.GATHER:
                source, *indices = node.operands
                pairs = zip(indices, source.shape, strict=True)
                return self.value(source, tuple(self._clamped(*pair, place, node.detail) for pair in pairs))
        raise AssertionError(f"{node} is not stored")

    def _formula(self, node: Node, arguments: list[str]) -> str:
        if not isinstance(node.detail, str):
            name = self.functions.setdefault(node.detail, f"expression{len(self.functions)}")
            return self._assign(node, "value", f"{name}({', '.join(arguments)})")
        if node.detail == COPY:
            return arguments[0]
        dtypes = [operand.dtype for operand in node.operands]
        return self._assign(node, node.detail, self.definitions.call(node.detail, dtypes, node.dtype, arguments))

    def _overlay(self, node: Node, place: _Place) -> str:
        base, patch = node.operands
        self.joins += (
            base.kind is Kind.OVERLAY and base not in self._stored and base.operands[0].kind is not Kind.OVERLAY
        )
        tests: list[Part] = []
        inner = []
        axes = zip(_as_coordinates(place, node), node.index, node.detail, patch.shape, node.shape, strict=True)
        for coordinate, start, step, size, whole in axes:
            distance, reach = coordinate - start, (size - 1) * step + 1
            inner.append(0 if is_same(size, 1) else distance // step)
            if not is_same(reach, whole):
                tests += " && ", Within(reach, distance)
            if step > 1:
                tests += " && ", Index(distance % step), " == 0"
        # The base is computed outside the branch, so that what follows can use its values.
        name = self._assign(node, "joined", self.value(base, place), is_const=False)
        known, indent = self._known.copy(), self._indent
        self.lines.append((indent, "if (", *(tests[1:] or ["true"]), ") {"))
        self._indent += "    "
        value = self.value(patch, tuple(inner))
        self.lines += [(self._indent, f"{name} = {value};"), (indent, "}")]
        self._known, self._indent = known, indent
        return name

    def _clamped(self, index: Node, size: SizeLike, place: _Place, in_range: bool) -> SizeLike:
        """A gather's coordinate. Another part of the graph reports one that is out of range."""
        if index.kind is Kind.POSITION:
            return index_at(index.index, _as_coordinates(place, index))[0]
        value, name = self.value(index, place), f"at{len(self.lines)}"
        if in_range or (index.dtype.kind == "u" and type(size) is not Size and np.iinfo(index.dtype).max < size):
            self.lines.append((self._indent, f"const Index {name} = {value};"))
        else:
            wide = C_TYPES[np.result_type(index.dtype, np.int32) if index.dtype != np.uint64 else np.dtype(np.int64)]
            self.lines.append((self._indent, f"const Index {name} = CLAMPED(({wide}){value}, ", Index(size), ");"))
        return variable(name)

    def _assign(self, node: Node, stem: str, *parts: Part, is_const: bool = True) -> str:
        name = f"{stem}_{len(self.lines)}"
        self.lines.append((self._indent, f"{'const ' * is_const}{value_type(node.dtype)} {name} = ", *parts, ";"))
        return name


def _as_offset(place: _Place, shape: Shape) -> Index:
    return place if isinstance(place, Index) else Index(flat_offset(place, shape))


def _as_coordinates(place: _Place, node: Node) -> tuple[SizeLike, ...]:
    return coordinates_of(place.value, node.shape) if isinstance(place, Index) else place
