"""Small jobs that between them use every family of built-in kernels. `clspool doctor` runs them.

None may need float64, since a sound device can lack it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clspool import kernels as k
from clspool.kernels import ndimage
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.operators.network.depthwise import Depthwise
from clspool.kernels.operators.network.rows import Softmax


class SampleJob(NamedTuple):
    family: str
    operator: k.Operator
    inputs: tuple[k.TensorInfo, ...]


@dataclass(frozen=True)
class _AgainstNumPy(k.Operator):
    """A function as a pipeline, whose trial is to give what `reference`, or else it, gives on NumPy's arrays."""

    function: Callable[..., Any]
    reference: Callable[..., Any] | None = None

    def validate(self, *inputs: k.TensorInfo) -> tuple[k.TensorInfo, ...]:
        return k.pipeline(self.function).validate(*inputs)

    def configure(self, target: k.Target, *inputs: k.TensorInfo) -> k.Configuration:
        reference = self.reference or self.function
        trial = k.Trial(k.pipeline(self.function), inputs, lambda _, *arrays: reference(*arrays))
        return k.Configuration(config_id="generated", trial=trial)

    def run(self, window: k.Window, queue: k.Recorder) -> None:
        queue.record(k.pipeline(self.function), *queue.inputs, outputs=queue.outputs)


def _job(family: str, operator: k.Operator, dtype: str, *shapes: tuple[int, ...]) -> SampleJob:
    return SampleJob(family, operator, tuple(k.TensorInfo(shape, dtype) for shape in shapes))


def _filter_job(function: Callable[..., Any], reduction: Callable[..., Any], window: Array, dtype: str) -> SampleJob:
    """`reduction` makes the filter's result from the elements under the window, whose sides are odd."""

    def reference(image: Array) -> Any:
        padded = np.pad(image, [(side // 2,) * 2 for side in window.shape], "symmetric")
        windows = np.lib.stride_tricks.sliding_window_view(padded, window.shape)
        return reduction(windows[..., window], axis=-1).astype(dtype)

    return _job("ndimage's filters", _AgainstNumPy(lambda image: function(image, window), reference), dtype, _ODD)


_IMAGE = (8, 8)
_IMAGES, _FILTERS = (1, 8, 8, 8), (8, 8, 3, 3)
_ODD = (67, 131)
_UNIT = k.Quantization(1)
_BOX, _DISC = np.ones((5, 15), bool), np.hypot(*np.mgrid[-3:4, -3:4]) <= 3

SAMPLE_JOBS = (
    _job("NumPy's slices", _AgainstNumPy(lambda x: x[1:, ::-1] // 3 - x[:-1]), "int16", _ODD),
    _job("NumPy's transposes", _AgainstNumPy(lambda x: x.T), "uint8", _ODD),
    _job("NumPy's reductions", _AgainstNumPy(lambda x: (x.sum(axis=0), x.argmax(axis=1))), "float32", _ODD),
    _job("element-wise operators", k.Threshold(100), "uint8", _IMAGE),
    _job("element-wise operators", k.Convert("uint8", scale=255), "float32", _IMAGE),
    _job("element-wise operators", k.Activation("logistic"), "float32", _IMAGE),
    _job("TableLookup", k.TableLookup(np.zeros(256, np.uint8)), "uint8", _IMAGE),
    _job("SimpleKernel with a border", k.SimpleKernel("at(1, 0)", border_size=1), "uint8", _IMAGE),
    _job("3x3 stencils", k.Gaussian3x3(), "uint8", _IMAGE),
    _job("3x3 stencils", k.Sobel3x3(), "uint8", _IMAGE),
    _job("3x3 stencils", k.Median3x3(channels_last=True), "float32", (*_IMAGE, 3)),
    _filter_job(lambda x, box: ndimage.uniform_filter(x, box.shape), np.mean, _BOX, "float32"),
    _filter_job(ndimage.correlate, np.sum, _DISC, "float32"),
    _filter_job(lambda x, box: ndimage.minimum_filter(x, box.shape), np.min, _BOX, "uint16"),
    _filter_job(lambda x, disc: ndimage.maximum_filter(x, footprint=disc), np.max, _DISC, "uint8"),
    _filter_job(lambda x, disc: ndimage.median_filter(x, footprint=disc), np.median, _DISC, "uint16"),
    _job("Otsu and label", k.pipeline(lambda x: ndimage.label(x > k.Otsu()(x))), "float32", _IMAGE),
    _job("Resize", k.Resize((5, 5), channels_last=True), "uint8", (*_IMAGE, 3)),
    _job("Grey", k.Grey(), "uint8", (*_IMAGE, 3)),
    _job("MagnitudePhase", k.MagnitudePhase(), "int16", _IMAGE, _IMAGE),
    _job("Concatenate", k.Concatenate(), "uint8", _IMAGE, _IMAGE),
    _job("Interleave4x4 and Transpose1xW", k.Interleave4x4(), "uint8", _IMAGE),
    _job("MatMulInteger", k.MatMulInteger(), "uint8", _IMAGE, _IMAGE),
    _job("GemmLowp", k.GemmLowp(), "uint8", _IMAGE, _IMAGE),
    _job("QuantizedMatMul", k.QuantizedMatMul(_UNIT, _UNIT, _UNIT), "uint8", _IMAGE, _IMAGE),
    _job("MatMul", k.MatMul(), "float32", _IMAGE, _IMAGE),
    _job("Conv2d, direct", k.Conv2d(algorithm="direct"), "float32", _IMAGES, _FILTERS),
    _job("Conv2d, Winograd", k.Conv2d(algorithm="winograd4"), "float32", _IMAGES, _FILTERS),
    _job("depthwise convolution", Depthwise((1, 1), (1, 1), (1, 1), (1, 1)), "float32", _IMAGES, (3, 3, 8), (8,)),
    _job("softmax", Softmax(), "float32", _IMAGE),
    _job("Add", k.Add(), "float32", _IMAGE, _IMAGE),
    _job("Pool2d", k.Pool2d(), "float32", _IMAGES),
)
