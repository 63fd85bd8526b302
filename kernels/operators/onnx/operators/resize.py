"""`Resize`, one axis at a time. The host works out which elements each result takes, and their weights."""

import math
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.operators.onnx.layout import ChannelsFirst, along, stored_axis
from clspool.kernels.operators.onnx.operators.elementwise import in_float32
from clspool.kernels.operators.onnx.table import operator

_HALF = 0.5 + 1e-6  # a place that misses a half by so little is a tie
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - _HALF),
    "round_prefer_ceil": lambda x: np.floor(x + _HALF),
    "floor": np.floor,
    "ceil": np.ceil,
}


@operator("Upsample", known="scales")
def upsample(x: Any, scales: list[float], *, mode: str) -> Any:
    return resize(x, scales, mode=mode, opset=10)


@operator("Resize", known="roi scales sizes")
@in_float32
def resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    opset: int,
    mode: str,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "",
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Any:
    roi, scales = (None, roi) if opset < 11 else (roi, scales)
    axes = list(np.lib.array_utils.normalize_axis_tuple(axes or range(x.ndim), x.ndim))
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(axes):
        raise InvalidJobError(f"it needs either scales or sizes, with one for each of {len(axes)} axes")
    if mode not in ("nearest", "linear", "cubic") or (mode != "nearest" and x.dtype.kind != "f"):
        raise InvalidJobError(f"mode={mode!r} is not supported for {x.dtype}")
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True)) if is_cropped and roi else [(0, 1)] * len(axes)
    if sizes and keep_aspect_ratio_policy != "stretch":
        ratios = [int(size) / int(x.shape[axis]) for axis, size in zip(axes, sizes, strict=True)]
        scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(ratios)] * len(axes)
        sizes = [math.floor(scales[0] * int(x.shape[axis]) + 0.5) for axis in axes]

    is_stored = isinstance(x, ChannelsFirst)
    result, beyond = x.stored if is_stored else x, np.zeros((), bool)
    for number, axis in enumerate(axes):
        if not is_cropped and (scales[number] == 1 if scales else sizes[number] == x.shape[axis]):
            continue
        have = int(x.shape[axis])
        scale = scales[number] if scales else int(sizes[number]) / have
        want = int(sizes[number]) if sizes else math.floor(np.float32(have) * np.float32(scale))
        # A scale such as 1/3 is meant exactly. Dividing by its float32 in float32, as others do, gives whole places.
        real = np.float32 if mode == "nearest" else np.float64
        places = _places(coordinate_transformation_mode, have, np.arange(want, dtype=real), scale, regions[number])
        own = stored_axis(axis, x.ndim) if is_stored else axis
        if mode == "nearest":
            rounded = _ROUNDINGS[nearest_mode or ("ceil" if scale < 1 else "floor")](places)
            result = np.take(result, rounded.clip(0, have - 1).astype(np.int32), own)
        else:
            taps, weights = _taps(places, mode, cubic_coeff_a, min(scale, 1) if antialias else 1)
            weights = weights * ((taps >= 0) & (taps < have)) if exclude_outside else weights
            weights = (weights / weights.sum(0)).astype(x.dtype)
            terms = [np.take(result, each, own) for each in taps.clip(0, have - 1)]
            result = sum(term * along(weight, own, x.ndim) for term, weight in zip(terms, weights, strict=True))
        if is_cropped:
            beyond = beyond | along((places < 0) | (places > have - 1), own, x.ndim)
    result = np.where(beyond, x.dtype.type(extrapolation_value), result) if beyond.any() else result
    return ChannelsFirst(result) if is_stored else result


def _places(mode: str, have: int, at: Array, scale: float, region: tuple[float, float]) -> Array:
    """Where the result's elements, which are numbered `at`, lie among those of the input."""
    want, (start, end) = len(at), region
    centres = (at + 0.5) / scale - 0.5
    places: dict[str, Array] = {
        "asymmetric": at / scale,
        "half_pixel": centres,
        "half_pixel_symmetric": centres + have / 2 * (1 - want / (scale * have)),
        "pytorch_half_pixel": centres if want > 1 else at,
        "tf_half_pixel_for_nn": centres + 0.5,
        "align_corners": at * (have - 1) / max(want - 1, 1),
        "tf_crop_and_resize": (have - 1) * (start + (end - start) * (at / (want - 1) if want > 1 else at + 0.5)),
    }
    if mode not in places:
        raise InvalidJobError(f"coordinate_transformation_mode={mode!r} is not supported")
    return np.round(places[mode].astype(np.float64), 9)  # one that is meant to be whole must not round the other way


def _taps(places: Array, mode: str, a: float, narrowing: float) -> tuple[Array, Array]:
    """The indices and weights of the elements around each place, with a row for each tap."""
    reach = math.ceil((1 if mode == "linear" else 2) / narrowing)
    taps = np.floor(places).astype(np.int32) + np.arange(1 - reach, reach + 1, dtype=np.int32)[:, None]
    t = abs(taps - places) * narrowing
    if mode == "linear":
        return taps, (1 - t).clip(0)
    return taps, np.where(
        t <= 1, ((a + 2) * t - a - 3) * t * t + 1, np.where(t < 2, a * (((t - 5) * t + 8) * t - 4), 0)
    )
