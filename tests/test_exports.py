"""These names and arguments are a promise: add to them, and never remove or reorder."""

import inspect

import pytest

import clspool
from clspool import kernels as k

OPTIONS = "priority=0, timeout=None, copy=False"
ENGINE = (
    "(devices='auto', *, memory_limit=None, isolate=False, trace=None, max_pending_jobs=None, max_pending_bytes=None)"
)
BORDER = "border='replicate', constant=0, channels_last=None"
RUN = f"(self, op, *inputs, out=None, {OPTIONS})"
MAP = f"(self, op, items, *, ordered=True, {OPTIONS}, load=None)"

# `None` marks a name that users meet but do not call.
LIBRARY = {
    "BlockingEngine": None,
    "BuildError": None,
    "Client": None,
    "Cluster": None,
    "Connection": None,
    "Constant": None,
    "Device": None,
    "DeviceError": None,
    "Engine": None,
    "Error": None,
    "FormatError": None,
    "InvalidJobError": None,
    "Job": f"(op, *inputs, id=None, {OPTIONS})",
    "JobChannel": None,
    "JobTimeoutError": None,
    "Result": "(id, outputs=(), error=None, device=None, names=None)",
    "ResultChannel": None,
    "ServerError": None,
    "Statistics": None,
    "WorkerStatistics": None,
    "connect": "(address, *, token=None)",
    "constant": "(array)",
    "devices": "()",
    "explain": "(op, *inputs, device='auto', source=False)",
    "kernels": None,
    "open_blocking": ENGINE,
    "open_cluster": "(client, devices='auto', *, memory_limit=None, isolate=True, divide_devices=True)",
    "open_connection": "(address, *, token=None)",
    "open_engine": ENGINE,
    "pack": "(array)",
    "read": "(path, *, grey=False, indices=False, axes=None, series=None, decode_limit=4294967296)",
    "unpack": "(data, *, copy=True)",
}
KERNELS = {
    "Activation": "(function='relu', limit=6)",
    "Add": "(*, relu=False)",
    "Border": "(top=0, right=0, bottom=0, left=0)",
    "Box3x3": f"(*, {BORDER})",
    "Canny": "(low, high, *, aperture=3, l2=False, channels_last=None)",
    "Concatenate": "(axis=-1, *, quantization=None, output_quantization=None)",
    "Configuration": None,
    "Conv2d": "(stride=1, padding=0, layout='NCHW', algorithm='auto', relu=False, *, precision='float32')",
    "Convert": "(dtype, *, scale=1, offset=0)",
    "Crop": "(size, *, channels_last=None)",
    "CustomKernel": (
        "(source, name, *, arguments=None, outputs=(), scalars=(), global_size=None, "
        "local_size=None, options=(), batched=False, shared=(), border_size=None)"
    ),
    "Cut": "(inputs, outputs, before=0, after=0)",
    "Dilate": f"(*, {BORDER})",
    "Erode": f"(*, {BORDER})",
    "Gaussian3x3": f"(*, {BORDER})",
    "GemmLowp": (
        "(a_offset=0, b_offset=0, output_offset=0, output_mult_int=1, shift=0, rounding='nearest', reshaped=None)"
    ),
    "Grey": "(*, channels_last=None)",
    "In": "(*, normalized=None)",
    "InOut": "(*, normalized=None)",
    "Interleave4x4": "()",
    "LocalMemory": "(nbytes)",
    "MagnitudePhase": "(magnitude='l2', phase='signed')",
    "MatMul": "(*, relu=False, precision='float32')",
    "MatMulInteger": "(a_zero_point=0, b_zero_point=0)",
    "Median3x3": f"(*, {BORDER})",
    "Operator": None,
    "Otsu": "()",
    "Out": "(info, *, normalized=None)",
    "Pipeline": None,
    "Pool2d": "(mode='max', size=2, stride=None, padding=0, layout='NCHW', *, count_padding=False)",
    "Program": "(source, options=(), name='program', patches=())",
    "Quantization": "(scale, zero_point=0)",
    "QuantizedMatMul": "(a, b, out, *, relu=False)",
    "Recorder": None,
    "RegionProps": "(properties=('label', 'bbox'), *, max_regions=65536)",
    "Resize": "(size, method='linear', *, like='pillow', fit='stretch', channels_last=None)",
    "Sampler": "(normalized=False, addressing='clamp_to_edge', filter='nearest')",
    "Scratch": "(info, *, normalized=None)",
    "SimpleKernel": f"(expression, *, {BORDER}, dtype=None, border_size=0)",
    "Sobel3x3": f"(*, {BORDER})",
    "Symbol": None,
    "TableLookup": "(table)",
    "Target": None,
    "Tensor": None,
    "TensorInfo": "(shape, dtype)",
    "Threshold": "(threshold, value=None, mode='binary')",
    "Transpose1xW": "()",
    "Trial": "(operator, inputs, reference=None)",
    "Window": "(*dimensions)",
    "WinogradFilterTransform": "(info)",
    "WinogradInfo": "(output_tile, kernel_size, input_size, padding=0, layout='NCHW')",
    "WinogradInputTransform": "(info)",
    "WinogradOutputTransform": "(info, *, relu=False)",
    "load_onnx": "(model, *, precision='float32')",
    "load_program": "(target, *sources, name, defines=None, options=())",
    "ndimage": None,
    "pipeline": "(function)",
}
METHODS = {
    clspool.Engine: {
        "run": RUN,
        "map": MAP,
        "prepare": "(self, op, *inputs)",
        "open_channels": "(self, *, packed=False)",
        "empty": "(self, shape, dtype)",
        "statistics": "(self)",
    },
    clspool.BlockingEngine: {
        "run": RUN,
        "submit": RUN,
        "map": MAP,
        "prepare": "(self, op, *inputs)",
        "empty": "(self, shape, dtype)",
        "statistics": "(self)",
        "close": "(self)",
    },
    clspool.Client: {"run": RUN, "submit": RUN, "map": MAP, "statistics": "(self)", "close": "(self)"},
    clspool.Connection: {"run": RUN, "map": MAP, "open_channels": "(self, *, packed=False)", "statistics": "(self)"},
    clspool.Result: {"unwrap": "(self)", "pack": "(self)", "unpack": "(data, *, copy=True)"},
}
METHODS[clspool.Cluster] = {
    **METHODS[clspool.BlockingEngine],
    "map_chunks": "(self, function, items, *, chunk_size, ordered=True)",
}


def arguments(function):
    signature = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(inspect.Signature(parameters))


@pytest.mark.parametrize(("module", "promised"), [(clspool, LIBRARY), (k, KERNELS)], ids=["clspool", "kernels"])
def test_exports(module, promised):
    assert {name: promised.get(name) and arguments(getattr(module, name)) for name in module.__all__} == promised


@pytest.mark.parametrize("kind", METHODS)
def test_methods(kind):
    public = [name for name, _ in inspect.getmembers(kind, callable) if not name.startswith("_")]
    assert {name: arguments(getattr(kind, name)) for name in public} == METHODS[kind]
