"""ONNX's operators, by kind. Importing this enters them in the table."""

from clspool.kernels.operators.onnx.operators import (  # noqa: F401
    convolutions,
    elementwise,
    indexing,
    normalisations,
    pooling,
    products,
    quantised,
    reductions,
    resize,
    shapes,
)
