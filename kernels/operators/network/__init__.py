"""The float32 operators of neural networks."""

from clspool.kernels.operators.network.add import Add
from clspool.kernels.operators.network.conv2d import Conv2d
from clspool.kernels.operators.network.matmul import MatMul
from clspool.kernels.operators.network.pool2d import Pool2d
from clspool.kernels.operators.network.winograd import (
    WinogradFilterTransform,
    WinogradInfo,
    WinogradInputTransform,
    WinogradOutputTransform,
)

__all__ = [
    "Add",
    "Conv2d",
    "MatMul",
    "Pool2d",
    "WinogradFilterTransform",
    "WinogradInfo",
    "WinogradInputTransform",
    "WinogradOutputTransform",
]
