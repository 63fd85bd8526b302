"""Operands, and operators whose outputs for them mostly avoid the clamp, which would hide errors."""

import math
import os

import numpy as np
import pytest

from clspool.kernels.operators.gemm import GemmLowp, MatMulInteger, QuantizedMatMul
from clspool.kernels.operators.quantization import Quantization
from tests.kernels.harness import random_array, record
from tests.kernels.operators.gemm import references


def operands(rows, depth, columns, dtypes=("uint8", "uint8"), a_leading=(), b_leading=(), seed=0):
    rng = np.random.default_rng([rows, depth, columns, seed])
    a = random_array(rng, (*a_leading, rows, depth), dtypes[0])
    return a, random_array(rng, (*b_leading, depth, columns), dtypes[1])


def middle(array):
    return 115 if array.dtype == np.uint8 else -3


def spread(depth):
    """About the standard deviation of a sum of centred products."""
    return 7500 * math.sqrt(depth + 1) + 100 * depth


def integer_case(a, b):
    op = MatMulInteger(middle(a) + 20, middle(b) - 9)
    return op, (a, b), references.matmul_integer(op, a, b)


def lowp_case(a, b):
    a, b = a.view(np.uint8), b.view(np.uint8)
    deviation = spread(a.shape[-1])
    op = GemmLowp(-121, -117, int(3 * deviation), int(2**30 * 40 / deviation), 30)
    return op, (a, b), references.gemm_lowp(op, a, b)


def quantized_case(a, b):
    rng = np.random.default_rng(b.shape)
    deviation, columns = spread(a.shape[-1]), b.shape[-1]
    op = QuantizedMatMul(
        Quantization(0.5, middle(a)),
        Quantization(rng.uniform(0.2, 2, columns), middle(b) + 2),
        Quantization(deviation / 80, middle(a) - 4),
    )
    bias = rng.normal(0, deviation / 2, columns).astype(np.int32)
    return op, (a, b, bias), references.quantized_matmul(op, a, b, bias)


CASES = [integer_case, lowp_case, quantized_case]


def forced_variants():
    """Options for `run` that force each variant this device can run, a GPU's portable one included."""
    a, b = operands(1, 1, 1)
    options = {}
    for changes in ({}, {"kind": "gpu"}):
        for name in record(MatMulInteger(), a, b, **changes).configurations[0].variants:
            options.setdefault(name, pytest.param({**changes, "preferred_variants": {name}}, id=name))
    return list(options.values())


def onnx_peer(name, *inputs):
    """The output of one onnxruntime operator."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    tensors = [onnx.numpy_helper.from_array(np.asarray(value), f"x{i}") for i, value in enumerate(inputs)]
    node = onnx.helper.make_node(name, [tensor.name for tensor in tensors], ["y"])
    graph = onnx.helper.make_graph([node], name, [], [onnx.helper.make_empty_tensor_value_info("y")], tensors)
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)])
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {})[0]
