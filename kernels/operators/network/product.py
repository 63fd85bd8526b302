"""The float32 matrix product behind `MatMul` and both kinds of convolution.

Every variant sums each element in an order that depends on the depth alone, so a job gives the same bits
however it is gathered or cut.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.checks import size_class
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Configuration, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div
from clspool.kernels.operators.network.epilogue import Epilogue, residual_or
from clspool.kernels.operators.network.packing import Pack
from clspool.kernels.operators.network.product_variants import VARIANTS, Precision, variants_for
from clspool.kernels.operators.network.weights import bias_or_zeros

MAX_DEPTH = 2**30  # kernels count the depth in 32 bits


class Axis(NamedTuple):
    """A size, and the strides along it in `a` and in the output."""

    size: int = 1
    a: int = 0
    out: int = 0


@dataclass(frozen=True, kw_only=True)
class Product(Operator):
    """`a @ b + bias` for each of `planes`, with the rows of `a` and of the output found by strides.

    Up to three `rows` axes number the rows, outermost first. A row of `a` is `runs` contiguous runs of
    `run_length` elements, `run_stride` apart. `b` is (planes, depth, columns), or (planes, columns, depth) if
    `transposed`, once `prepare` has run on it. Jobs that share `b` and the bias become further rows.

    The bias is optional, and so is a residual after it.
    """

    output: TensorInfo
    rows: tuple[Axis, ...]
    columns: int
    run_length: int
    runs: int = 1
    run_stride: int = 0
    column_stride: int = 1
    planes: Axis = field(default=Axis())
    prepare: Operator | None = None
    transposed: bool = False
    epilogue: Epilogue = field(default=Epilogue())
    precision: Precision = "float32"

    @property
    def depth(self) -> int:
        return self.runs * self.run_length

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return (self.output,)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        # Variants round differently, so the choice must not depend on the number of rows.
        config_id = f"{self.label}/{self.precision}/{size_class(self.depth)}/{size_class(self.columns)}"
        variants = variants_for(target, self.precision, self.depth, self.columns)
        variant = target.choose(config_id, variants)
        return Configuration(
            config_id=config_id,
            program=VARIANTS[variant].program(target, self.epilogue),
            variant=variant,
            variants=variants,
            trial=_trial(
                variant, self.epilogue.for_trial, is_aligned=self.run_length % 4 == 0, transposed=self.transposed
            ),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        a, b, *others = queue.inputs
        given_bias, residual = others[:1], others[1:]
        (out,) = queue.outputs
        name = queue.configuration.variant
        pack = Pack(name, self.planes.size, self.depth, self.columns, self.transposed, self.prepare)
        (packed,) = queue.record(pack, b)
        bias = bias_or_zeros(queue, given_bias, self.columns)

        stacked = queue.jobs if packed.jobs == bias.jobs == 1 else 1
        rows = _merged([Axis(stacked, a.job_stride, out.job_stride), *self.rows])
        row_count = math.prod(axis.size for axis in rows)
        starts = (a.offset, a.job_stride, self.planes.a, self.run_stride, *(axis.a for axis in self.rows))
        is_aligned = all(elements % 4 == 0 for elements in (self.run_length, *starts))
        variant = VARIANTS[name]
        matrices, across = self.planes.size * queue.jobs // stacked, ceil_div(self.columns, variant.columns)
        height = variant.block_height(row_count, queue.target.compute_units // max(matrices * across, 1))
        down = ceil_div(row_count, height)
        shape = [
            *(row_count, self.columns, self.column_stride),
            *(self.runs, self.run_length, self.run_stride),
            *(*self.planes, is_aligned),
            *(height, down if variant.work_items == 1 and row_count < self.columns else 0),
        ]
        queue.launch(
            "multiply",
            (down * across * variant.work_items, matrices),
            reads=[a, packed, bias, residual_or(queue, residual, bias)],
            writes=[out],
            scalars=[
                *np.array(rows, np.int64).T,
                np.pad(np.array(shape, np.int64), (0, 16 - len(shape))),
                self.epilogue.argument(residual),
            ],
            local_size=(variant.work_items,),
            whole_batch=True,
        )


def matrix_product(planes: int, rows: int, depth: int, columns: int) -> Product:
    """The product of dense stacks of matrices."""
    return Product(
        output=TensorInfo((planes, rows, columns), np.float32),
        planes=Axis(planes, rows * depth, rows * columns),
        rows=(Axis(rows, depth, columns),),
        columns=columns,
        run_length=depth,
    )


def _merged(axes: list[Axis]) -> list[Axis]:
    """Four axes that number the same rows, with as few as can be of more than one."""
    merged: list[Axis] = []
    for axis in (each for each in axes if each.size != 1):
        if merged and merged[-1][1:] == (axis.size * axis.a, axis.size * axis.out):
            merged[-1] = axis._replace(size=merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return [*[Axis()] * (4 - len(merged)), *merged]


@cache
def _trial(variant: str, epilogue: Epilogue, *, is_aligned: bool, transposed: bool) -> Trial:
    # These sizes give whole and partial blocks. For tensor cores, the depth is enough to wrap round the ring buffer.
    planes, rows, columns = (2, 150, 70) if VARIANTS[variant].patches else (1, 131, 70)
    depth = (200 if VARIANTS[variant].patches else 36) + (not is_aligned)
    shapes = (planes, rows, depth), (planes, columns, depth) if transposed else (planes, depth, columns), (columns,)
    product = replace(matrix_product(planes, rows, depth, columns), transposed=transposed, epilogue=epilogue)
    product = replace(product, precision="tf32" if variant.startswith("tf32") else "float32")
    return Trial(product, tuple(TensorInfo(shape, np.float32) for shape in shapes), _reference)


def _reference(op: Product, a: Array, b: Array, bias: Array) -> Array:
    if op.precision == "tf32":
        a, b = (((each.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for each in (a, b))
    return op.epilogue.reference(a.astype(np.float64) @ (b.swapaxes(1, 2) if op.transposed else b) + bias)
