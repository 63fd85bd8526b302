"""The names of an operator's inputs, for those who are given inputs by name."""

import inspect
from collections.abc import Mapping
from typing import TypeGuard

from clspool.kernels.authoring.operator import Operator
from clspool.kernels.operators.custom.custom_kernel import CustomKernel
from clspool.kernels.tracing.built_in_pipeline import BuiltInPipeline
from clspool.kernels.tracing.pipeline import Pipeline

POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def names_its_inputs(operator: object) -> TypeGuard[Operator]:
    return isinstance(operator, Pipeline) or (isinstance(operator, CustomKernel) and operator.takes_numbers)


def parameters_of(operator: Operator) -> Mapping[str, inspect.Parameter]:
    """For one that `names_its_inputs`. A kernel's or a model's names need not be Python's."""
    if (names := getattr(operator, "input_names", None)) is not None:
        return dict.fromkeys(names, inspect.Parameter("input", inspect.Parameter.POSITIONAL_ONLY))
    return inspect.signature(operator.compute if isinstance(operator, BuiltInPipeline) else operator).parameters
