"""`Resampling`: the kernels behind `Resize`. One launch finds each job's weights, and one or two more apply them."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType, bits_type
from clspool.kernels.authoring.job_table import Routine, TableLaunch, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.sizes import SizeLike, computed
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import ceil_div, round_up
from clspool.kernels.operators.numpy_functions.shares import group_size, least, long_fields

_SOURCE = Path(__file__).with_name("resize.cl")
_CPU_WEIGHED, _CPU_PICKED = 512, 4096  # a work-item's rows and columns in `weigh`, and its pixels in `pick`
_CPU_FEWEST_ROWS = 32  # for a work-item, since each repeats some of its neighbour's work
_MOST_32_BIT_ELEMENTS = 2**31

# The width of each method's curve, in pixels.
_WIDTHS = {
    "pillow": {"nearest": 1, "area": 1, "linear": 2, "cubic": 4, "lanczos": 6},
    "opencv": {"nearest": 1, "area": 2, "linear": 2, "cubic": 4, "lanczos": 8},
}
_CUBIC_SLOPES = {"pillow": -0.5, "opencv": -0.75}


class _Axis(NamedTuple):
    """As in resize.cl."""

    length: SizeLike
    start: SizeLike
    used: SizeLike
    size: int
    margin: SizeLike
    scaled: SizeLike
    most_taps: SizeLike


@dataclass(frozen=True)
class Resampling(TableOperator):
    """The arguments are `Resize`'s, checked. An image's rows are along the axis `rows`, and its columns the next."""

    size: tuple[int, int]
    method: str
    like: str
    fit: str
    rows: int

    @property
    def label(self) -> str:
        return "Resize"

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        shape = inputs[0].shape
        return (TensorInfo((*shape[: self.rows], *self.size, *shape[self.rows + 2 :]), inputs[0].dtype),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return tuple(Cut((axis,), (axis,)) for axis in range(inputs[0].ndim) if axis - self.rows not in (0, 1))

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        (image,), (resized,), y, x = inputs, self.validate(*inputs), *self._axes(inputs[0])
        planes, channels = math.prod(image.shape[: self.rows]), math.prod(image.shape[self.rows + 2 :])
        sums = np.dtype(np.float32 if self.method == "nearest" or np.can_cast(image.dtype, np.float32) else np.float64)
        if sums == np.float64 and "fp64" not in target.features:
            raise self.refusal(f"{image.dtype} is added up in float64, which this device lacks; use float32")

        # Either order costs little if what lies between the passes is no larger than the input or the output.
        is_across_first = computed(_grows, y.used, y.size)
        if self._clips_between(image.dtype):
            is_across_first = computed(_pillow_goes_across_first, y.length, x.length, y.scaled, x.scaled)

        weighed, picked = (_CPU_WEIGHED, _CPU_PICKED) if target.is_cpu else (1, 1)
        if self.method == "nearest":
            stem, between, items = "nearest", 1, {"pick": planes * y.size * ceil_div(x.size, picked)}
        elif target.is_cpu:
            items = {"resize": least(target.compute_units, planes * y.size // _CPU_FEWEST_ROWS)}
            line, result = round_up(computed(max, x.length, x.size) * channels, 8), round_up(x.size * channels, 8)
            stem, between = "cpu", items["resize"] * (16 * line + (8 + is_across_first * 2 * y.most_taps) * result)
        else:
            plane = is_across_first * y.length * x.size + (1 - is_across_first) * y.size * x.length
            stem, between = "gpu", planes * plane * channels
            items = {"first_pass": between, "second_pass": resized.size}

        # These channels are computed side by side. A GPU's passes have a work-item for each.
        together = 1 if stem == "gpu" else next((count for count in (2, 3, 4) if channels == count), 1)
        is_narrow = not target.is_cpu and image.size + resized.size < _MOST_32_BIT_ELEMENTS
        defines: Defines = {
            **self._defines(target, image.dtype, sums),
            "INDEX": "uint" if is_narrow and between < _MOST_32_BIT_ELEMENTS else "long",
            "CHANNELS": together,
            "WEIGHED": weighed,
            "PICKED": picked,
        }
        program = load_program(target, _SOURCE, _SOURCE.with_stem(f"resize_{stem}"), name=self.label, defines=defines)
        fields = long_fields(*y, *x, planes, channels, int(self.fit == "crop"), is_across_first)
        launches = [
            TableLaunch(program, kernel, count, group_size(target), (0,), (2, 3, 4, 1), fields)
            for kernel, count in {"weigh": ceil_div(y.size + x.size, weighed), **items}.items()
        ]
        spans, weights = 2 * (y.size + x.size), y.size * y.most_taps + x.size * x.most_taps
        scratch = TensorInfo((spans,), np.int32), TensorInfo((weights,), sums), TensorInfo((between,), sums)
        small = replace(self, size=(9, 13), fit="stretch", rows=0)
        trial = Trial(small, (TensorInfo((23, 37, together), image.dtype),), _reference)
        return Routine(tuple(launches), scratch, f"{self.label}/{image.dtype}", trial)

    def _axes(self, image: TensorInfo) -> tuple[_Axis, _Axis]:
        height, width = image.shape[self.rows : self.rows + 2]
        return self._axis(height, width, *self.size), self._axis(width, height, *self.size[::-1])

    def _axis(self, length: SizeLike, other_length: SizeLike, size: int, other_size: int) -> _Axis:
        used, margin, scaled = length, 0, size
        if self.fit == "pad":
            scaled = computed(_in_proportion, length, other_length, other_size, size)
            margin = computed(_half_to_even, size - scaled)
        elif self.fit == "crop" and self.like == "opencv":  # the kernel does Pillow's, which falls between pixels
            used = least(computed(_in_proportion, size, other_size, other_length, length))
        taps = _WIDTHS[self.like][self.method]
        if self.method == "area" or (self.like == "pillow" and self.method != "nearest"):
            taps = taps * ceil_div(used, least(scaled)) + 2
        return _Axis(length, (length - used) // 2, used, size, margin, scaled, least(taps, used))

    def _clips_between(self, dtype: DType) -> bool:
        """Pillow stores its first pass in the image's dtype. Where that clips an overshoot, the order matters."""
        return (
            self.like == "pillow" and self.method in ("cubic", "lanczos") and dtype.kind != "f" and dtype.itemsize < 4
        )

    def _defines(self, target: Target, dtype: DType, sums: DType) -> Defines:
        is_nearest, is_pillow = self.method == "nearest", self.like == "pillow"
        defines: Defines = {
            self.method.upper(): True,
            "PILLOW": is_pillow,
            "T": bits_type(dtype) if is_nearest else C_TYPES[dtype],
            "SUM": C_TYPES[sums],
            "REAL": "double" if "fp64" in target.features else "float",
            "PI": "M_PI" if sums == np.float64 else "M_PI_F",
            "WIDTH": _WIDTHS[self.like][self.method],
            "SLOPE": f"{_CUBIC_SLOPES[self.like]}f",
            "CLIPS_BETWEEN": self._clips_between(dtype),
            "ADDS_UP_POSITIONS": is_nearest and is_pillow and dtype != np.uint16 and "fp64" in target.features,
        }
        if dtype.kind != "f" and not is_nearest:
            defines |= {"LOWEST": np.iinfo(dtype).min, "HIGHEST": np.iinfo(dtype).max}
        return defines


def _grows(length: int, size: int) -> int:
    return int(size > length)


def _pillow_goes_across_first(height: int, width: int, new_height: int, new_width: int) -> int:
    import PIL

    if (version := tuple(map(int, PIL.__version__.split(".")[:2]))) < (13,):
        return int(version < (12, 2) or height <= max(100 * width, new_height))
    return int(height - new_height <= max(2 * (width - new_width), 0))


def _in_proportion(side: int, other_side: int, new_other_side: int, most: int) -> int:
    return min(round(side / other_side * new_other_side), most)


def _half_to_even(count: int) -> int:
    return round(count / 2)


def _reference(op: Resampling, image: Array) -> Array:
    """For an image of shape (H, W, C) that shrinks along both axes, and that Pillow resizes across first."""
    down, across = (_shrinking_matrix(op, length, size) for length, size in zip(image.shape, op.size, strict=False))
    if op.method == "nearest":
        return np.asarray(image[down.argmax(axis=1)][:, across.argmax(axis=1)])
    limits = (-np.inf, np.inf) if image.dtype.kind == "f" else (np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    between = across @ image.astype(np.float64)
    exact = np.tensordot(down, between.clip(*limits) if op._clips_between(image.dtype) else between, 1).clip(*limits)
    return exact if image.dtype.kind == "f" else np.ma.masked_where(abs(exact % 1 - 0.5) < 0.2, np.rint(exact))


def _shrinking_matrix(op: Resampling, length: int, size: int) -> Array:
    width, slope, scale = _WIDTHS[op.like][op.method], _CUBIC_SLOPES[op.like], length / size
    pixels = np.arange(length) if op.like == "pillow" else np.arange(-width, length + width)
    apart = abs(pixels + 0.5 - (np.arange(size)[:, None] + 0.5) * scale)
    d = apart / scale if op.like == "pillow" else apart
    match op.method, op.like:
        case "nearest", _:
            weights = pixels == (np.arange(size)[:, None] + (op.like == "pillow") / 2) * scale // 1
        case "area", "opencv":
            weights = np.clip((scale + 1) / 2 - apart, 0, 1)
        case "area", _:
            weights = d < 0.5
        case "linear", _:
            weights = np.maximum(1 - d, 0)
        case "cubic", _:
            weights = np.where(d < 1, (d - 1) * ((slope + 2) * d * d - d - 1), slope * (d - 1) * (d - 2) ** 2 * (d < 2))
        case _:
            weights = np.sinc(d) * np.sinc(2 * d / width) * (d < width / 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True) @ np.eye(length)[pixels.clip(0, length - 1)])
