"""Makes small models, and runs them in onnxruntime."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from clspool import kernels as k
from tests.kernels.harness import record

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def model_of(nodes, inputs, outputs="y", opset=19, **constants):
    """`nodes` are in ONNX's text form. `inputs` has an example of each by name, or the text that declares them."""
    text = (
        f'<ir_version: 9, opset_import: ["": {opset}]> net ({inputs if isinstance(inputs, str) else ""}) => (float y)'
    )
    model = onnx.parser.parse_model(f"{text} {{ {nodes} }}")
    for name, array in {} if isinstance(inputs, str) else inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), name) for name, each in constants.items())
    return model


def floats(*shape, seed=None):
    return np.random.default_rng(sum(shape) if seed is None else seed).standard_normal(shape, np.float32)


def reference(model, *jobs):
    """A list of outputs for each job."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # else its sums of bytes may saturate
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return [
        session.run(None, dict(zip([each.name for each in session.get_inputs()], job, strict=True))) for job in jobs
    ]


def assert_agrees(engine, model, *jobs, tolerance=2e-5):
    """`tolerance` is a share of an output's largest element."""
    for result, expected in zip(engine.map(k.load_onnx(model), jobs), reference(model, *jobs), strict=True):
        result.unwrap()
        for got, wanted in zip(result.outputs, expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(got, wanted, 0, tolerance * abs(wanted.astype(float)).max(initial=0))


def kernels_of(model, *inputs, **options):
    """Those that each batch launches."""
    return [launch.kernel for launch in record(k.load_onnx(model), *inputs, **options).plan.launches]


def quantised(path, jobs, folder, **options):
    """By onnxruntime's own tool, with `jobs` to calibrate it."""
    tool = pytest.importorskip("onnxruntime.quantization")
    names = [each.name for each in onnx.load(path).graph.input]
    feeds = (dict(zip(names, job, strict=True)) for job in jobs)

    class Reader(tool.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    tool.quantize_static(path, folder / "quantised.onnx", Reader(), **options)
    return folder / "quantised.onnx"
