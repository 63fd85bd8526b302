"""The base of the integer matrix products, and `MatMulInteger`."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_dtype, check_inputs, check_integer
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import Defines
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators.gemm.packing import PackColumns, PackRows, sign_bit
from clspool.kernels.operators.gemm.variants import Sizes, Variant, variants_for
from clspool.kernels.operators.matrices import product_cuts, product_shape

BYTES = ("uint8", "int8")
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


class OutputStage(NamedTuple):
    """The kernel arguments of the step that turns int32 sums into outputs. product.cl says what they mean."""

    values: tuple[int, int, int, int] = (0, 0, 0, 0)
    addend: int = 0
    tensors: Sequence[Tensor] = ()


class IntegerProduct(Operator):
    """The sums over k of `(a + a's offset) * (b + b's offset)`, passed through an output stage."""

    def __post_init__(self) -> None:
        normalise_arguments(self)

    @property
    @abstractmethod
    def _offsets(self) -> tuple[int, int]: ...

    @abstractmethod
    def _stage_defines(self, variant: Variant, a: TensorInfo, b: TensorInfo) -> Defines: ...

    @abstractmethod
    def _stage(self, queue: Recorder) -> OutputStage: ...

    @abstractmethod
    def _trial(self, a: TensorInfo, b: TensorInfo) -> Trial:
        """A trial with this output stage, scaled so that few outputs are clamped: that would hide an error."""

    def _exact_sums(self, a: Array, b: Array) -> Array:
        # Sums that fit int32 are exact in float64, which NumPy multiplies far faster.
        a_offset, b_offset = self._offsets
        sums: Array = (a.astype(np.float64) + a_offset) @ (b.astype(np.float64) + b_offset)
        return sums.astype(np.int64)

    def _matrices(self, inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, TensorInfo]:
        """A and B as plain matrices, whatever form the inputs have."""
        return inputs[0], inputs[1]

    def _operands(self, queue: Recorder) -> tuple[Tensor, Tensor]:
        """The tensors that `_matrices` describes."""
        return queue.inputs[0], queue.inputs[1]

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        a, b = self._matrices(inputs)
        (output,) = self.validate(*inputs)
        sizes = _sizes(a, b)
        # The best tile changes with every doubling of a size, so this is finer than `size_class`.
        config_id = f"{self.label}/{a.dtype}/" + "x".join(f"2^{size.bit_length()}" for size in sizes)
        variants = {variant.name: variant for variant in variants_for(target, sizes)}
        variant = variants[target.choose(config_id, list(variants))]
        return Configuration(
            config_id=config_id,
            window=Window.over(sizes[:3], (1, variant.rows, variant.columns)),
            program=variant.program(target, self.label, a.dtype, output.dtype, self._stage_defines(variant, a, b)),
            variant=variant.name,
            variants=tuple(variants),
            trial=self._trial(*_trial_operands(variant, a, b)),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        if window == queue.configuration.window and _jobs_stack(queue):
            a, *shared = queue.inputs
            queue.record(self, a.stacked(), *shared, outputs=[queue.outputs[0].stacked()])
            return
        a, b = self._operands(queue)
        variants = variants_for(queue.target, _sizes(a.info, b.info))
        variant = next(each for each in variants if each.name == queue.configuration.variant)
        self._launch(variant, window, queue, a, b)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return product_cuts(*inputs)

    def _launch(self, variant: Variant, window: Window, queue: Recorder, a: Tensor, b: Tensor) -> None:
        matrices, rows, columns, depth = _sizes(a.info, b.info)
        output = queue.outputs[0].reshape(matrices, rows, columns)
        flip = variant.flip(a.dtype)
        a_offset, b_offset = self._offsets[0] - flip, self._offsets[1] - sign_bit(b.dtype)
        terms = [a_offset, b_offset, depth * a_offset * b_offset, flip]

        packing = variant.packing(output.dtype)
        a = a.reshape(matrices, rows, depth)
        if variant.packs_rows:
            (a,) = queue.record(PackRows(packing), a)
        b, column_sums = queue.record(PackColumns(packing), b.reshape(matrices, depth, columns))

        stage = self._stage(queue)
        tiles = queue.jobs * math.prod(window.global_size)
        starts = [dimension.start for dimension in window.dimensions]
        queue.launch(
            "product",
            (variant.groups(queue.target, tiles) * variant.work_items,),
            reads=[a, b, column_sums, *stage.tensors],
            writes=[output],
            scalars=[
                np.array([rows, columns, depth, *starts, 0, 0], np.int64),
                np.array([tiles, *window.global_size], np.uint32),
                np.array([term % 2**32 for term in terms], np.uint32),
                np.array(stage.values, np.int32),
                np.int64(stage.addend),
            ],
            local_size=(variant.work_items,),
            whole_batch=True,
        )

    def _check_depth(self, a: TensorInfo, b: TensorInfo) -> None:
        depth = a.shape[-1]
        lowest, highest = self._product_range(a, b)
        if depth * lowest < INT32_MIN or depth * highest > INT32_MAX:
            deepest = min(INT32_MIN // min(lowest, -1), INT32_MAX // max(highest, 1))
            raise self.refusal(
                f"K is {depth}, and products from {lowest} to {highest} could overflow the int32 sum; "
                f"K must be at most {deepest}, so split it and add the parts in a wider type"
            )

    def _product_range(self, a: TensorInfo, b: TensorInfo) -> tuple[int, int]:
        a_ends, b_ends = (
            (np.iinfo(info.dtype).min + offset, np.iinfo(info.dtype).max + offset)
            for info, offset in zip((a, b), self._offsets, strict=True)
        )
        products = [x * y for x in a_ends for y in b_ends]
        return min(products), max(products)


@dataclass(frozen=True)
class MatMulInteger(IntegerProduct):
    """The exact product `(a - a_zero_point) @ (b - b_zero_point)` of 8-bit matrices.

    Takes `a` of shape (..., M, K) and `b` of (K, N) or (..., K, N), uint8 or int8 in any mix, and gives int32 of shape
    (..., M, N). A K at which the sum could overflow is refused.

    Parameters
    ----------
    a_zero_point, b_zero_point : int
        Each must fit its operand's dtype.

    Examples
    --------
    >>> engine.run(k.MatMulInteger(a_zero_point=5), np.uint8([[1, 2]]), np.uint8([[10], [20]]))
    array([[-100]], dtype=int32)
    """

    a_zero_point: int = 0
    b_zero_point: int = 0

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "a", "b")
        a, b = inputs
        for name, info, zero_point in (("a", a, self.a_zero_point), ("b", b, self.b_zero_point)):
            check_dtype(self, name, info.dtype, BYTES)
            limits = np.iinfo(info.dtype)
            check_integer(self, f"{name}_zero_point", zero_point, limits.min, limits.max)
        shape = product_shape(self, a, b)
        self._check_depth(a, b)
        return (TensorInfo(shape, np.int32),)

    @property
    def _offsets(self) -> tuple[int, int]:
        return -self.a_zero_point, -self.b_zero_point

    def _stage_defines(self, variant: Variant, a: TensorInfo, b: TensorInfo) -> Defines:
        return {"STAGE_INT32": True}

    def _stage(self, queue: Recorder) -> OutputStage:
        return OutputStage()

    def _trial(self, a: TensorInfo, b: TensorInfo) -> Trial:
        return Trial(MatMulInteger(3, 5), (a, b), MatMulInteger._exact_sums)


def _sizes(a: TensorInfo, b: TensorInfo) -> Sizes:
    """Matrices that share one B count as one tall matrix."""
    shared = b.ndim - 2
    return Sizes(math.prod(a.shape[:shared]), math.prod(a.shape[shared:-1]), b.shape[-1], a.shape[-1])


def _jobs_stack(queue: Recorder) -> bool:
    """Whether the jobs differ only in the rows of A, and so make one tall product."""
    a, b, *others = queue.inputs
    return (
        a.jobs == queue.jobs > 1
        and a.is_stackable
        and queue.outputs[0].is_stackable
        and b.info.ndim == 2
        and all(tensor.jobs == 1 for tensor in (b, *others))
    )


def _trial_operands(variant: Variant, a: TensorInfo, b: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
    # These sizes give whole and partial tiles. For tensor cores, K is deep enough to wrap round the ring buffer.
    rows, depth, columns = (150, 1328, 296) if variant.uses_tensor_cores else (101, 83, 70)
    return TensorInfo((rows, depth), a.dtype), TensorInfo((depth, columns), b.dtype)
