"""ONNX's node cases, and the light models in its wheel. Running every case takes a compile each, so a sample runs."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from clspool import kernels as k
from clspool.engine.dispatch.admission import Admission
from clspool.errors import InvalidJobError
from tests.kernels.operators.onnx.conformance import arrays_of, cases, check

LIGHT = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def taken():
    """The cases that are not refused, each with the outputs that tracing it gives."""
    found = []
    for case in cases():
        try:
            found.append((case, Admission().admit(k.load_onnx(case.model), arrays_of(case)[0]).type.outputs))
        except InvalidJobError:
            continue
    return found


@pytest.mark.timeout(600)
def test_most_cases_are_taken_and_a_sample_of_each_operator_is_right(one_engine, taken):
    assert len(taken) >= min(1300, len(cases()) // 2)
    for case, infos in taken:
        assert infos == tuple(k.TensorInfo(each.shape, each.dtype) for each in arrays_of(case)[1]), case.name
    for case in {
        case.model.graph.node[0].op_type: case for case, _ in taken if len(case.model.graph.node) == 1
    }.values():
        check(one_engine, case)


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_a_light_model(one_engine, path):
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    image = (np.arange(3 * 224 * 224) / (3 * 224 * 224)).astype(np.float32).reshape(1, 3, 224, 224)
    np.testing.assert_allclose(one_engine.run(k.load_onnx(path), image), expected, 2e-3, 1e-7, strict=True)
