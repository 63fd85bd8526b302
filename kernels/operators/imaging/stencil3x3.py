"""The built-in 3x3 stencils."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from clspool.kernels.authoring.checks import check_dtype, check_inputs
from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType
from clspool.kernels.authoring.job_table import Routine, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Configuration, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.vectorisation import index_dtype, vectorise
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators.imaging.stencil import BORDER_SOURCE, Stencil

_SOURCE = Path(__file__).with_suffix(".cl")
_CPU_SOURCE, _GPU_SOURCE = (_SOURCE.with_stem(f"stencil3x3_{kind}") for kind in ("cpu", "gpu"))
_ROWS = 4
_WIDER = {"uint8": "uint16", "uint16": "uint32", "float32": "float32"}
_SIGNED = {"uint8": "int16", "uint16": "int32", "float32": "float32"}


@dataclass(frozen=True)
class Stencil3x3(Stencil, TableOperator):
    _functions: ClassVar[tuple[str, ...]]  # in stencil3x3.cl, one for each output

    @property
    def _radius(self) -> int:
        return 1

    def _sum_dtype(self, dtype: DType) -> DType:
        return np.dtype(_WIDER[dtype.name])

    def _output_dtype(self, dtype: DType) -> DType:
        return dtype

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "image")
        (image,) = inputs
        check_dtype(self, "the image", image.dtype, _WIDER)
        return (TensorInfo(self._output_shape(image), self._output_dtype(image.dtype)),) * len(self._functions)

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        (image,) = inputs
        sums, output = self._sum_dtype(image.dtype), self._output_dtype(image.dtype)
        # A vector of sums must fit a CPU's register. A GPU has a register for each lane, so only its stores matter.
        vectorisation = vectorise(target, sums if target.is_cpu else output)
        defines: Defines = {
            "IN_T": C_TYPES[image.dtype],
            "SUM_T": C_TYPES[sums],
            "OUT_T": C_TYPES[output],
            "FLOATING": image.dtype.kind == "f",
            "CHANNELS_LAST": bool(self.channels_last),
            "INDEX_T": C_TYPES[index_dtype(target, image)],
            "WORDS": vectorisation.lanes * image.dtype.itemsize // 4,  # in a vector of the input
            "ROWS": _ROWS,
            **vectorisation.defines,
            **dict(zip(("FIRST", "SECOND"), self._functions, strict=False)),
        }
        sources = BORDER_SOURCE, _SOURCE, _CPU_SOURCE if target.is_cpu else _GPU_SOURCE
        program = load_program(target, *sources, name=self.label, defines=defines)
        return self._routine(target, program, "stencil3x3", image, (_ROWS, vectorisation.step), self._trial(image))

    def _trial(self, image: TensorInfo) -> Trial | None:
        if self._functions not in _BUILT_IN:
            return None
        stencil = _BUILT_IN[self._functions](border=self.border, constant=7, channels_last=bool(self.channels_last))
        # On a GPU, rows that are whole vectors take another path.
        shapes = [(11, 53, 3)] if self.channels_last else [(11, 53), (11, 64)]
        return Trial(_OnEach(stencil), tuple(TensorInfo(shape, image.dtype) for shape in shapes), _OnEach.reference)


@dataclass(frozen=True)
class Gaussian3x3(Stencil3x3):
    """Blur with the weights [1 2 1] both ways, over 16. Integers give (sum + 8) >> 4.

    Takes a uint8, uint16 or float32 image of shape (..., H, W), and gives one of the same dtype.

    Parameters
    ----------
    border : {"replicate", "reflect", "constant", "undefined"}
        What lies beyond the edges: the edge pixel, the image mirrored about that pixel, or `constant`. "undefined"
        crops the output to the pixels that have all their neighbours.
    constant : number
        The value beyond the edges, for "constant".
    channels_last : bool, optional
        Whether the shape is (..., H, W, C). Required if there are three or more axes and the last has size 3 or 4.

    Examples
    --------
    >>> engine.run(k.Gaussian3x3(), np.uint8([[0, 0, 100, 0, 0]]))
    array([[ 0, 25, 50, 25,  0]], dtype=uint8)
    """

    _functions = ("gaussian",)


@dataclass(frozen=True)
class Box3x3(Stencil3x3):
    """The mean of each 3 x 3 neighbourhood, rounded to nearest for integers.

    Takes a uint8, uint16 or float32 image of shape (..., H, W), and gives one of the same dtype.

    Parameters
    ----------
    border, constant, channels_last
        What lies beyond the edges, and whether the last axis holds channels. See `Gaussian3x3`.

    Examples
    --------
    >>> engine.run(k.Box3x3(), np.uint8([[0, 0, 90, 0, 0]]))
    array([[ 0, 30, 30, 30,  0]], dtype=uint8)
    """

    _functions = ("box",)


@dataclass(frozen=True)
class Median3x3(Stencil3x3):
    """The median of each 3 x 3 neighbourhood.

    Takes a uint8, uint16 or float32 image of shape (..., H, W), and gives one of the same dtype.

    Parameters
    ----------
    border, constant, channels_last
        What lies beyond the edges, and whether the last axis holds channels. See `Gaussian3x3`.

    Examples
    --------
    >>> engine.run(k.Median3x3(), np.uint8([[1, 1, 99, 2, 2]]))
    array([[1, 1, 2, 2, 2]], dtype=uint8)
    """

    _functions = ("median",)


@dataclass(frozen=True)
class Dilate(Stencil3x3):
    """The maximum of each 3 x 3 neighbourhood.

    Takes a uint8, uint16 or float32 image of shape (..., H, W), and gives one of the same dtype.

    Parameters
    ----------
    border, constant, channels_last
        What lies beyond the edges, and whether the last axis holds channels. See `Gaussian3x3`.

    Examples
    --------
    >>> engine.run(k.Dilate(), np.uint8([[0, 0, 9, 0, 0]]))
    array([[0, 9, 9, 9, 0]], dtype=uint8)
    """

    _functions = ("dilate",)


@dataclass(frozen=True)
class Erode(Stencil3x3):
    """The minimum of each 3 x 3 neighbourhood.

    Takes a uint8, uint16 or float32 image of shape (..., H, W), and gives one of the same dtype.

    Parameters
    ----------
    border, constant, channels_last
        What lies beyond the edges, and whether the last axis holds channels. See `Gaussian3x3`.

    Examples
    --------
    >>> engine.run(k.Erode(), np.uint8([[0, 9, 9, 9, 0]]))
    array([[0, 0, 9, 0, 0]], dtype=uint8)
    """

    _functions = ("erode",)


@dataclass(frozen=True)
class Sobel3x3(Stencil3x3):
    """Sobel's gradients, along the rows and down the columns.

    Takes an image of shape (..., H, W), and gives `(gx, gy)`: int16 from uint8, int32 from uint16, and float32 from
    float32.

    Parameters
    ----------
    border, constant, channels_last
        What lies beyond the edges, and whether the last axis holds channels. See `Gaussian3x3`.

    Examples
    --------
    >>> gx, gy = engine.run(k.Sobel3x3(), np.uint8([[0, 0, 10, 10]]))
    >>> gx
    array([[ 0, 40, 40,  0]], dtype=int16)
    """

    _functions = ("sobel_x", "sobel_y")

    def _sum_dtype(self, dtype: DType) -> DType:
        return np.dtype(_SIGNED[dtype.name])

    def _output_dtype(self, dtype: DType) -> DType:
        return self._sum_dtype(dtype)


_BUILT_IN = {kind._functions: kind for kind in (Gaussian3x3, Box3x3, Median3x3, Dilate, Erode, Sobel3x3)}


@dataclass(frozen=True)
class _OnEach(Operator):
    """A stencil on each of several images, for its trial."""

    stencil: Stencil3x3

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return tuple(output for image in inputs for output in self.stencil.validate(image))

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return Configuration(config_id=self.stencil.label)

    def run(self, window: Window, queue: Recorder) -> None:
        count = len(self.stencil._functions)
        for number, image in enumerate(queue.inputs):
            queue.record(self.stencil, image, outputs=queue.outputs[number * count :][:count])

    def reference(self, *images: Array) -> list[Array]:
        return [output for image in images for output in _reference(self.stencil, image)]


def _reference(op: Stencil3x3, image: Array) -> list[Array]:
    elements = image.astype(np.float64)
    edges = [(1, 1), (1, 1), (0, 0)][: image.ndim]
    if op.border == "constant":
        elements = np.pad(elements, edges, constant_values=op.constant)
    elif op.border != "undefined":
        elements = np.pad(elements, edges, "reflect" if op.border == "reflect" else "edge")
    height, width = elements.shape[:2]
    nine = np.stack([elements[y : height - 2 + y, x : width - 2 + x] for y in range(3) for x in range(3)], axis=-1)
    smooth, slope = np.array([1, 2, 1]), np.array([-1, 0, 1])
    results = {
        "gaussian": nine @ np.kron(smooth, smooth) / 16,
        "box": nine.mean(-1),
        "median": np.sort(nine)[..., 4],
        "dilate": nine.max(-1),
        "erode": nine.min(-1),
        "sobel_x": nine @ np.kron(smooth, slope),
        "sobel_y": nine @ np.kron(slope, smooth),
    }
    return [results[name] if image.dtype.kind == "f" else np.floor(results[name] + 0.5) for name in op._functions]
