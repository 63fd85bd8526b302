"""Reads an array at computed coordinates, by the nearest element or linearly, as gathers and formulas.

Each formula is a whole step in OpenCL C. In NumPy's functions, three dimensions would be too many nodes for one kernel.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from clspool.kernels.authoring.dtypes import C_TYPES, DType
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.authoring.target import Target
from clspool.kernels.codegen.formulas import value_type
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, Shape
from clspool.kernels.operators.ndimage.arguments import converted

_STEPS = Path(__file__).with_suffix(".cl").read_text(encoding="utf-8")
_FOLDS = {"mirror": "mirror", "reflect": "reflect", "grid-mirror": "reflect", "wrap": "wrap", "grid-wrap": "grid_wrap"}
_LONGEST_32_BIT_AXIS = 2**30


class Code(NamedTuple):
    """An expression in OpenCL C, with a `{}` for each of its operands in turn."""

    text: str
    operands: tuple[Node, ...] = ()

    def node(self, dtype: DTypeLike) -> Node:
        distinct = list(dict.fromkeys(self.operands))
        body = self.text.format(*(f"a{distinct.index(each)}" for each in self.operands))
        return nodes.formula(_Formula(body, tuple(each.dtype for each in distinct), np.dtype(dtype)), dtype, *distinct)


def code(text: str, *parts: Code | Node | int) -> Code:
    """`text` with a part in place of each `{}`. An integer becomes text, so it must not be a size."""
    texts = [f"({each.text})" if isinstance(each, Code) else "{}" if isinstance(each, Node) else each for each in parts]
    operands = [each.operands if isinstance(each, Code) else [each] if isinstance(each, Node) else [] for each in parts]
    return Code(text.format(*texts), tuple(itertools.chain(*operands)))


def joined(operator: str, parts: Sequence[Code | Node]) -> Code:
    return code(f" {operator} ".join(["{}"] * len(parts)), *parts)


@dataclass(frozen=True)
class _Formula:
    body: str
    operands: tuple[DType, ...]
    dtype: DType
    label = "interpolation"

    def source(self, target: Target, name: str) -> str:
        parameters = ", ".join(f"const {value_type(each)} a{number}" for number, each in enumerate(self.operands))
        return (
            f"#define HAS_BUILT_INS {int('avx2' in target.features)}\n{_STEPS}"
            f"INLINE {value_type(self.dtype)} {name}({parameters}) {{\n"
            f"#pragma OPENCL FP_CONTRACT OFF\n    return {self.body};\n}}"
        )


class _Axis(NamedTuple):
    """Where the elements are read along one of the source's axes."""

    number: int
    at: Node
    length: SizeLike
    extent: Node  # the length, for formulas

    def position(self, step: int, order: int, mode: str) -> Node:
        dtype = np.dtype(np.int32 if self.length < _LONGEST_32_BIT_AXIS else np.int64)
        wraps, mirrors = int(mode == "grid-wrap"), int(mode in ("mirror", "wrap", "constant"))
        text = f"sample_index_{C_TYPES[dtype]}({{}}, {step}, {{}}, {wraps}, {mirrors})"
        return code(text, self._rounded(order), self.extent).node(dtype)

    def has_element(self, step: int, order: int) -> Code:
        return code("sample_is_within(sample_floor({}) + {}, {})", self._rounded(order), step, self.extent)

    def _rounded(self, order: int) -> Code:
        return code("{}" if order else "{} + 0.5", self.at)


class Sampler(NamedTuple):
    """SciPy's arguments, checked. `cval` is one float64, and `dtype` is the result's."""

    order: int
    mode: str
    cval: Node
    dtype: DType

    def sample(self, source: Node, shape: Shape, coordinates: Sequence[Code | None]) -> Node:
        """An array of `shape`. A coordinate of `None` is an element's own position along that axis."""
        indices = [nodes.index_value(nodes.position(axis), shape) for axis in range(len(shape))]
        axes = [self._axis(source, number, each) for number, each in enumerate(coordinates) if each]
        if not axes:
            return self._stored(source)

        choices = {axis.number: [axis.position(step, self.order, self.mode) for step in (0, 1)] for axis in axes}

        def element(steps: Sequence[int]) -> Node:
            chosen = {axis.number: choices[axis.number][step] for axis, step in zip(axes, steps, strict=True)}
            return nodes.gather(source, [chosen.get(n) or indices[n] for n in range(source.ndim)], in_range=True)

        if not self.order:
            value, is_inside = self._stored(element([0] * len(axes))), self._is_inside(axes)
            if is_inside is None:
                return value
            return nodes.formula("where", self.dtype, is_inside.node(bool), value, self._stored(self.cval))

        corners = itertools.product((0, 1), repeat=len(axes))
        total = joined("+", [self._weighted(element(steps), axes, steps) for steps in corners])
        if self.mode != "grid-constant" and (is_inside := self._is_inside(axes)):
            total = code("{} ? {} : {}", is_inside, total, self.cval)
        return self._stored(total.node(np.float64))

    def _axis(self, source: Node, number: int, coordinate: Code) -> _Axis:
        length = source.shape[number]
        extent = nodes.index_value(length)
        if self.mode in _FOLDS:
            coordinate = code(f"sample_{_FOLDS[self.mode]}({{}}, {{}})", coordinate, extent)
        # Were it to depend on constants alone, it would be kept in the device's memory, which is slower to read.
        return _Axis(number, code("(void){}, {}", extent, coordinate).node(np.float64), length, extent)

    def _is_inside(self, axes: Sequence[_Axis]) -> Code | None:
        """Where the result is not `cval`. A mode that repeats the array gives that for a coordinate of NaN."""
        if self.mode == "nearest":
            return None
        if self.mode == "grid-constant":
            return joined("&", [axis.has_element(0, self.order) for axis in axes])
        if self.mode == "constant":
            return joined("&", [code("sample_is_within({}, {})", axis.at, axis.extent) for axis in axes])
        return joined("&", [code("{} > -1", axis.at) for axis in axes])

    def _weighted(self, element: Node, axes: Sequence[_Axis], steps: Sequence[int]) -> Code:
        value, pairs = code("(double){}", element), list(zip(axes, steps, strict=True))
        if self.mode == "grid-constant":
            exists = joined("&", [axis.has_element(step, self.order) for axis, step in pairs])
            value = code("{} ? {} : {}", exists, value, self.cval)
        return joined("*", [value, *(code("sample_weight({}, {})", axis.at, step) for axis, step in pairs)])

    def _stored(self, value: Node) -> Node:
        """SciPy holds each value as a float64. An integer is rounded from that, and saturates."""
        if self.dtype.kind not in "iu" or (np.can_cast(value.dtype, self.dtype) and value.dtype.itemsize < 8):
            return converted(value, self.dtype)
        limits = np.iinfo(self.dtype)
        rounded = code(f"sample_rounded({{}}, {limits.min}.0, {limits.max}.0)", value)
        return nodes.cast(rounded.node(np.float64), self.dtype)
