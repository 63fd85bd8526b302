"""The OpenCL C types in which an expression's input is stored and computed, and its result is stored."""

from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, DType, bits_type
from clspool.kernels.authoring.loading import Defines

ELEMENT_TYPES_SOURCE = Path(__file__).with_suffix(".cl")


def element_defines(source: DType, result: DType) -> Defines:
    """The defines of element_types.cl, for an input of dtype `source` and an output of dtype `result`."""
    return {
        "IN_T": _stored_type(source),
        "VALUE_T": C_TYPES[value_dtype(source)],
        "OUT_T": _stored_type(result),
        "IN_HALF": source.name == "float16",
        "IN_DOUBLE": source.name == "float64",
        "OUT_HALF": result.name == "float16",
        "OUT_BOOL": result.kind == "b",
        "OUT_FLOATING": result.kind == "f",
    }


def value_dtype(dtype: DType) -> DType:
    """The dtype of `x` in an expression. Small types are promoted to 32 bits, as C's arithmetic would do anyway."""
    if dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.float32 if dtype.kind == "f" else np.int32)


def _stored_type(dtype: DType) -> str:
    return bits_type(dtype) if dtype.name == "float16" else C_TYPES[dtype]
