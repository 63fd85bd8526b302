"""Gives variable sizes to a pipeline's inputs, and to the outputs of operators that know only plain ones."""

import itertools
from collections.abc import Iterable, Sequence

from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.sizes import SizeLike, example_of, reported, variable, variables_of
from clspool.kernels.authoring.tensor import NumberInfo, TensorInfo, unchecked_info
from clspool.kernels.codegen.loops import SHORT


def sizes_in(infos: Sequence[TensorInfo]) -> list[int]:
    """Every size of each, in order. Those of a graph's inputs are the values of its variables."""
    return [size for info in infos for size in info.shape]


def with_variables(inputs: Sequence[TensorInfo]) -> list[TensorInfo]:
    variables = (variable(f"s{number}") for number in itertools.count())
    return [_settled(info) for info in _with_sizes(inputs, variables)]


def outputs_of(operator: Operator, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
    """What `validate` gives. It is asked again for each new shape, and must give the same ranks and dtypes."""
    sizes = sizes_in(inputs)
    outputs = operator.validate(*_with_sizes(inputs, map(example_of, sizes)))
    if not variables_of(sizes):
        return outputs
    kinds = [(info.ndim, info.dtype) for info in outputs]

    def output_sizes(*values: int) -> list[int] | None:
        try:
            others = operator.validate(*_with_sizes(inputs, values))
        except Exception:  # tracing those inputs will meet it again
            return None
        return sizes_in(others) if [(info.ndim, info.dtype) for info in others] == kinds else None

    return [_settled(info) for info in _with_sizes(outputs, reported(output_sizes, sizes))]


def _with_sizes(infos: Sequence[TensorInfo], sizes: Iterable[SizeLike]) -> list[TensorInfo]:
    sizes = iter(sizes)
    return [
        info if isinstance(info, NumberInfo) else unchecked_info((*itertools.islice(sizes, info.ndim),), info.dtype)
        for info in infos
    ]


def _settled(info: TensorInfo) -> TensorInfo:
    """A size of zero is made a plain one, and so is an image's number of channels, which kernels then unroll."""

    def settled(axis: int, size: SizeLike) -> SizeLike:
        is_plain = size == 0 or (axis == info.ndim - 1 >= 2 and size <= SHORT)
        return example_of(size) if is_plain and size == example_of(size) else size

    return unchecked_info(tuple(itertools.starmap(settled, enumerate(info.shape))), info.dtype) if info.shape else info
