"""`Label` and `Propagate`: the kernels that find an array's connected components."""

import functools
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.job_table import Field, Routine, TableLaunch, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.numpy_functions.shares import group_size, least, power_of_two

_FOLDER = Path(__file__).parent
_WORD = 32  # elements
_LOCAL_BYTES = 4 * (_WORD + 3)  # that a GPU's work-item needs
_CPU_STRIP, _CPU_STRIPS_FOR_A_CORE = 2048, 2  # a strip's fewest words, and the most strips
_CPU_BORDERS = 8  # a strip is so many times as long as its border, since one core joins all the borders
_MOST_AXES = 3  # that a structure can connect, besides the last
_MOST_ELEMENTS = 2**31 - 2**14  # so that an int32 numbers all the runs, in whole strips
_UINT, _ULONG = np.dtype(np.uint32), np.dtype(np.uint64)

_MEMBER, _SEED = 1, 2  # the bits of an element that `Propagate` takes


@dataclass(frozen=True)
class Connectivity:
    """A centrosymmetric structure. `axes` are those that it connects and the last, and `cells` its 3s along them."""

    axes: tuple[int, ...]
    cells: bytes

    @classmethod
    def of(cls, structure: Array) -> "Connectivity":
        """From booleans with a size of 3 along each axis of the array."""
        outer = [axis for axis in range(structure.ndim - 1) if structure.take(0, axis).any()]
        if len(outer) > _MOST_AXES:
            raise InvalidJobError(
                f"structure connects {len(outer)} axes besides the last; it may connect {_MOST_AXES} at most"
            )
        axes = (*outer, structure.ndim - 1)
        return cls(axes, structure[tuple(slice(3) if axis in axes else 1 for axis in range(structure.ndim))].tobytes())

    @property
    def structure(self) -> Array:
        """With only the `axes`."""
        return np.frombuffer(self.cells, bool).reshape([3] * len(self.axes))

    def connects(self, axis: int) -> bool:
        return axis in self.axes and bool(self.structure.take(0, self.axes.index(axis)).any())


@dataclass(frozen=True)
class _Components(TableOperator):
    connectivity: Connectivity

    def _routine(self, target: Target, x: TensorInfo, values: tuple[int, int] | None) -> Routine:
        """With `values` for the elements that are not and that are joined to a seed, or else for labels."""
        _check_size(x, x.size)
        words, axes = ceil_div(x.size, _WORD), self._outer_axes(x)
        group = power_of_two(group_size(target), target.local_memory // _LOCAL_BYTES)
        strip = _cpu_strip(target, words, axes[0][0]) if target.is_cpu else group
        strips, cells = ceil_div(words, strip), self.connectivity.cells
        centre = len(cells) // 2
        links = sum(cell << bit for bit, cell in enumerate(cells[: centre - 1]))
        geometry = x.size, words, strip, x.shape[-1], cells[centre - 1], *(values or (0, 0)), *sum(axes, ())
        fields: tuple[Field, ...] = ((_ULONG, np.uint64(links)), *((_UINT, each) for each in geometry))

        scratch = [TensorInfo(words * (3 if target.is_cpu else 2), _UINT), TensorInfo(words * _WORD, np.int32)]
        kernels = {"join_strips": strips * group, "join_borders": 1 if target.is_cpu else words}
        if target.is_cpu or values:
            kernels["write_out"] = strips if target.is_cpu else words
        else:
            scratch += [TensorInfo(words * 2, _UINT), TensorInfo(strips, _UINT)]
            kernels |= {"count_roots": strips * group, "add_up_strips": group, "write_out": ceil_div(x.size, 4)}

        defines: Defines = {"SEEDS": bool(values), "AXES": len(axes), "GROUP": group}
        writes = tuple(range(1, 1 + (1 if values else 2) + len(scratch)))
        launches = [
            TableLaunch(self._program(target, kernel, defines), kernel, items, group, (0,), writes, fields)
            for kernel, items in kernels.items()
        ]
        return Routine(tuple(launches), tuple(scratch), trial=self._trial(len(axes)))

    def _outer_axes(self, x: TensorInfo) -> list[tuple[SizeLike, SizeLike]]:
        """The stride and period of each connected axis but the last. The kernels need at least one."""
        axes = self.connectivity.axes[:-1]
        return [(math.prod(x.shape[axis + 1 :]), math.prod(x.shape[axis:])) for axis in axes] or [(1, x.size)]

    def _program(self, target: Target, kernel: str, defines: Defines) -> Program:
        defines = defines | {
            "HAS_BUILTINS": target.is_cpu and "avx2" in target.features,
            "IN_LOCAL_MEMORY": kernel == "join_strips" and not target.is_cpu,
            "PLAIN_LOADS": "ptx" in target.features,  # OpenCL leaves a load beside an atomic undefined; PTX does not
        }
        names = "components", "components_joins", "components_cpu" if target.is_cpu else "components_gpu"
        return load_program(target, *(_FOLDER / f"{name}.cl" for name in names), name=self.label, defines=defines)

    def _trial(self, outer_axes: int) -> Trial:
        """Half of the elements are set, so a sparse structure is needed to leave many components."""
        structure = np.zeros([3] * (outer_axes + 1), bool)
        structure.flat[[0, -1, structure.size // 2 - 1, structure.size // 2 + 1]] = True
        shape = [(401, 173), (5, 67, 59), (3, 5, 23, 59)][outer_axes - 1]
        info = TensorInfo(shape, bool if isinstance(self, Label) else np.uint8)
        return Trial(replace(self, connectivity=Connectivity.of(structure)), (info,), _reference)


@dataclass(frozen=True)
class Label(_Components):
    """Numbers the components of the bytes that are not zero, in the order of their first elements, and counts them."""

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        (x,) = inputs
        _check_size(x, x.size)
        return TensorInfo(x.shape, np.int32), TensorInfo((), np.int64)

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        return self._routine(target, inputs[0], None)


@dataclass(frozen=True)
class Propagate(_Components):
    """Takes what `marked` gives. The components that have a seed become `on`, and all else `off`: bytes of `dtype`."""

    dtype: DType
    off: int = 0
    on: int = 1

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        (x,) = inputs
        _check_size(x, math.prod(size for axis, size in enumerate(x.shape) if self.connectivity.connects(axis)))
        return (TensorInfo(x.shape, self.dtype),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return tuple(Cut((axis,), (axis,)) for axis in range(inputs[0].ndim) if not self.connectivity.connects(axis))

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        return self._routine(target, inputs[0], (self.off, self.on))


def marked(mask: Node, seeds: Node) -> Node:
    """The input of `Propagate`, from two arrays of booleans."""
    bits = nodes.formula("multiply", np.uint8, nodes.cast(seeds, np.uint8), nodes.scalar(np.uint8(_SEED)))
    return nodes.formula("add", np.uint8, nodes.cast(mask, np.uint8), bits)


def _check_size(x: TensorInfo, elements: SizeLike) -> None:
    if elements > _MOST_ELEMENTS:
        raise InvalidJobError(
            f"the array has shape {x.shape}, and its components are found with 32-bit labels, among "
            f"{_MOST_ELEMENTS:,} elements at most; pass it in parts"
        )


def _cpu_strip(target: Target, words: SizeLike, stride: SizeLike) -> SizeLike:
    """In words. A strip's border is about as long as the largest `stride` that the structure connects."""
    wanted = target.compute_units * _CPU_STRIPS_FOR_A_CORE
    return ceil_div(words, least(wanted, words // _CPU_STRIP, words * _WORD // (_CPU_BORDERS * stride)))


def _reference(op: _Components, x: Array) -> tuple[Array, ...]:
    members = x & _MEMBER > 0 if isinstance(op, Propagate) else x != 0
    firsts = _first_elements(members, op.connectivity.structure)
    if isinstance(op, Propagate):
        is_reached = members & np.isin(firsts, firsts[members & (x & _SEED > 0)])
        return (np.where(is_reached, op.on, op.off).astype(op.dtype),)
    counts = np.cumsum(members.ravel() & (firsts.ravel() == np.arange(x.size)))
    return np.where(members, counts[firsts], 0).astype(np.int32), np.asarray(counts[-1], np.int64)


def _first_elements(members: Array, structure: Array) -> Array:
    """The flat index of the first element of each one's component."""
    firsts = np.arange(members.size).reshape(members.shape)
    while True:
        padded = np.pad(np.where(members, firsts, members.size), 1, constant_values=members.size)
        shifts = np.lib.stride_tricks.sliding_window_view(padded, members.shape)
        lowest = functools.reduce(np.minimum, [shifts[tuple(cell)] for cell in np.argwhere(structure)], firsts)
        lowest = np.where(members, firsts.ravel()[lowest], firsts)
        if np.array_equal(lowest, firsts):
            return firsts
        firsts = lowest
