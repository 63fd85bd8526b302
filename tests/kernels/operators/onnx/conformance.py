"""Runs ONNX's own node cases. `python -m tests.kernels.operators.onnx.conformance` runs all, and counts them."""

import collections
import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import clspool
from clspool import kernels as k


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def arrays_of(case):
    """Its inputs, and the expected outputs."""
    return [
        [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]
        for values in case.data_sets[0]
    ]


def check(engine, case):
    """Raises `InvalidJobError` if it is refused."""
    inputs, expected = arrays_of(case)
    outputs = engine.run(k.load_onnx(case.model), *inputs)
    for got, wanted in zip(outputs.values() if isinstance(outputs, dict) else [outputs], expected, strict=True):
        np.testing.assert_allclose(got, wanted, case.rtol, case.atol, err_msg=case.name, strict=True)


def main():
    counts = collections.Counter()
    with clspool.open_blocking() as engine:
        for case in cases():
            try:
                check(engine, case)
                counts["right"] += 1
            except clspool.InvalidJobError:
                counts["refused"] += 1
            except AssertionError as error:
                counts["wrong"] += 1
                print(error)
    print(dict(counts))


if __name__ == "__main__":
    main()
